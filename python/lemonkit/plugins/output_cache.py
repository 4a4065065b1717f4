"""Keeps what frozen networks make of each view, so that a training computes it once."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor

from lemonkit._io.checked_files import read_checked, write_array
from lemonkit._io.hashing import key_of
from lemonkit._io.progress import notice

_MAX_HALF = torch.finfo(torch.half).max


class OutputCache:
    """Stores a file for each network and view, which is named by a hash of the view's pixels.

    So an entry is never stale, any training may use it, and a killed one loses none. Without a `folder`, or once
    `free_bytes` are spent, outputs are computed each time. They are rounded to half precision either way, so the
    cache does not change a training's result.
    """

    def __init__(self, folder: Path | None = None, free_bytes: int = 0) -> None:
        self._folder = folder
        self._free_bytes = free_bytes
        self._is_full = False

    @property
    def stores(self) -> bool:
        """Whether it has a folder. If not, `get` ignores its key."""
        return self._folder is not None

    def get(self, network: str, pixels: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `compute(pixels)` for B x 3 x H x W bytes, in single precision and without gradients.

        `network` is a key that changes with all that `compute` depends on. Each view's output must not depend on the
        others in its batch.
        """
        if self._folder is None:
            return _in_half_precision(compute, pixels).float()

        folder = self._folder / key_of(network, pixels.shape[1:], torch.is_autocast_enabled(pixels.device.type))
        files = [folder / f"{xxhash.xxh3_128_hexdigest(view.tobytes())}.npy" for view in pixels.cpu().numpy()]
        outputs = {}
        missing_rows = {}
        for row, file in enumerate(files):
            content = read_checked(file)
            if content is None:
                missing_rows[file] = row
            else:
                outputs[file] = torch.from_numpy(np.load(io.BytesIO(content)))

        if missing_rows:
            computed = _in_half_precision(compute, pixels[list(missing_rows.values())]).cpu()
            for file, output in zip(missing_rows, computed, strict=True):
                outputs[file] = output
                self._store(file, output)
        # Under bf16 autocast, a CPU refuses to stack tensors of half precision.
        return torch.stack([outputs[file].float() for file in files]).to(pixels.device)

    def _store(self, file: Path, output: Tensor) -> None:
        if self._is_full:
            return
        if not file.parents[1].exists():  # a withdrawal may have deleted it, and this frame may be of that case
            self._stop_storing("it has been deleted")
            return
        if output.nbytes > self._free_bytes:
            self._stop_storing("it has reached pretrain.cache_gigabytes, or half of the free disk space")
            return
        try:
            write_array(file, output.numpy())
        except FileNotFoundError:
            return  # another rank is writing the same view
        except OSError as error:
            self._stop_storing(str(error.strerror))
        self._free_bytes -= output.nbytes

    def _stop_storing(self, cause: str) -> None:
        self._is_full = True
        notice(f"{self._folder}: the cache takes no more frames ({cause}), so the others are computed each time.")


@torch.no_grad()
def _in_half_precision(compute: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    # In bf16, the limit itself would round up, to beyond the range of half precision.
    return compute(pixels).float().clamp(-_MAX_HALF, _MAX_HALF).half().contiguous()
