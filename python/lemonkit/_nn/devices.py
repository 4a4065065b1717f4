"""Chooses a torch device, and the precision and batch size that suit it.

torch takes seconds to import, so each function imports it only if it has to.
"""

import os
import sys
import warnings
from typing import TYPE_CHECKING, Literal

from lemonkit._nn.gpu_diagnosis import has_gpu_driver, why_cuda_is_unavailable, why_gpu_has_no_kernels
from lemonkit.errors import LemonError

if TYPE_CHECKING:
    import torch

Precision = Literal["auto", "bf16", "fp32"]
_FIRST_CAPABILITY_WITH_BF16 = 8


def choose_device(name: str) -> str:
    """Return the name of the device to use, or raise LemonError if there is none of that name that works.

    "auto" is CUDA where the job has an NVIDIA GPU, and the CPU elsewhere. It is never the CPU because a GPU fails.
    """
    if name == "cpu":
        return name
    gpu_count = _count_gpus()
    if not gpu_count:
        _refuse_unusable_gpu(why_cuda_is_unavailable())
        if name == "auto":
            return "cpu"
    gpus = ["cuda", *(f"cuda:{index}" for index in range(gpu_count))] if gpu_count else []
    if name == "auto":
        name = "cuda"
    if name not in gpus:
        raise LemonError(f"no device {name!r} here; choose from {', '.join(['auto', 'cpu', *gpus])}")
    _refuse_unusable_gpu(why_gpu_has_no_kernels(int(name.partition(":")[2] or 0)))
    return name


def _count_gpus() -> int:
    if "torch" not in sys.modules and not has_gpu_driver():
        return 0
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch only warns of an old driver
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _refuse_unusable_gpu(cause: str | None) -> None:
    if cause:
        raise LemonError(f'{cause}. To use the CPU, give --device cpu, or set CUDA_VISIBLE_DEVICES=""')


def has_fast_bf16(device: "torch.device") -> bool:
    """Tell whether the device computes in bf16 natively. Elsewhere bf16 is emulated, and slower than fp32."""
    import torch

    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return bool(major >= _FIRST_CAPABILITY_WITH_BF16)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def fast_precision(device: str) -> "torch.autocast":
    """Return a context in which networks run in bf16, if the device is faster so."""
    import torch

    torch_device = torch.device(device)
    return torch.autocast(torch_device.type, torch.bfloat16, enabled=has_fast_bf16(torch_device))


def trains_in_bf16(precision: Precision, device: "torch.device") -> bool:
    """Tell whether a training runs in bf16. "auto" does wherever that is faster."""
    if precision == "auto":
        return has_fast_bf16(device)
    return precision == "bf16"


def infers_in_bf16(precision: Precision, device: str) -> bool:
    """Tell whether a frozen backbone runs in bf16. "auto" keeps a CPU in fp32, so that all CPUs give one score."""
    import torch

    if precision == "auto":
        return device != "cpu" and has_fast_bf16(torch.device(device))
    return precision == "bf16"


def world_size() -> int:
    """Return the number of ranks that a launcher such as torchrun has started, or 1."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def inference_batch_size(device: str) -> int:
    """Return how many images to pass through a network at once when no gradients are needed."""
    return 8 if device == "cpu" else 128
