"""Chooses a torch device, and the precision and batch size that suit it."""

import warnings
from typing import Literal

import torch

from lemonkit._nn.gpu_diagnosis import why_cuda_is_unavailable, why_gpu_has_no_kernels
from lemonkit.errors import LemonError

Precision = Literal["auto", "bf16", "fp32"]
_FIRST_CAPABILITY_WITH_BF16 = 8


def choose_device(name: str) -> str:
    """Return the name of the device to use, or raise LemonError if there is none of that name that works.

    "auto" is CUDA where the job has an NVIDIA GPU, and the CPU elsewhere. It is never the CPU because a GPU fails.
    """
    if name == "cpu":
        return name
    with warnings.catch_warnings(action="ignore"):  # torch only warns of an old driver
        gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not gpu_count:
        _refuse_unusable_gpu(why_cuda_is_unavailable())
        if name == "auto":
            return "cpu"
    gpus = ["cuda", *(f"cuda:{index}" for index in range(gpu_count))] if gpu_count else []
    if name == "auto":
        name = "cuda"
    if name not in gpus:
        raise LemonError(f"no device {name!r} here; choose from {', '.join(['auto', 'cpu', *gpus])}")
    _refuse_unusable_gpu(why_gpu_has_no_kernels(torch.device(name).index or 0))
    return name


def _refuse_unusable_gpu(cause: str | None) -> None:
    if cause:
        raise LemonError(f'{cause}. To use the CPU, give --device cpu, or set CUDA_VISIBLE_DEVICES=""')


def has_fast_bf16(device: torch.device) -> bool:
    """Tell whether the device computes in bf16 natively. Elsewhere bf16 is emulated, and slower than fp32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return bool(major >= _FIRST_CAPABILITY_WITH_BF16)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def trains_in_bf16(precision: Precision, device: torch.device) -> bool:
    """Tell whether a training runs in bf16. "auto" does wherever that is faster."""
    if precision == "auto":
        return has_fast_bf16(device)
    return precision == "bf16"


def infers_in_bf16(precision: Precision, device: str) -> bool:
    """Tell whether a frozen backbone runs in bf16. "auto" keeps a CPU in fp32, so that all CPUs give one score."""
    if precision == "auto":
        return device != "cpu" and has_fast_bf16(torch.device(device))
    return precision == "bf16"


def inference_batch_size(device: str) -> int:
    """Return how many images to pass through a network at once when no gradients are needed."""
    return 8 if device == "cpu" else 128
