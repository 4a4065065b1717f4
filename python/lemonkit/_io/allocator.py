"""Tunes how this process manages memory, for commands that make and drop many frames and activations."""

import ctypes
import gc
import platform

# The numbers of glibc's settings, from malloc.h.
_TRIM_THRESHOLD = -1
_TOP_PAD = -2
_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of a frame or a tensor, and Python look less often for cycles among new objects.

    Otherwise each of its pages faults anew, and the collector slows the import of torch.
    """
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_TOP_PAD, 32 << 20)
    libc.mallopt(_TRIM_THRESHOLD, 128 << 20)
