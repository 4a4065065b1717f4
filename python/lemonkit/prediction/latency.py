"""Measures how long a model takes on one image, and names the hardware."""

import platform
import re
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from lemonkit._io.progress import format_count

WARM_UP_CALLS = 2
MIN_CALLS = 5
MAX_CALLS = 30
TIME_LIMIT = 2  # seconds, after which a slow model is called no more than MIN_CALLS times


def measure_latency(call: Callable[[], object]) -> float:
    """Return the median time of a call in ms, after a warm-up. The call must wait for its device."""
    for _ in range(WARM_UP_CALLS):
        call()
    seconds: list[float] = []
    while len(seconds) < MIN_CALLS or (len(seconds) < MAX_CALLS and sum(seconds) < TIME_LIMIT):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def describe_hardware(device: str) -> str:
    """Name a GPU, or the processor with the number of threads that PyTorch uses."""
    if device != "cpu":
        return torch.cuda.get_device_name(device)
    return f"{_processor_name()}, {format_count(torch.get_num_threads(), 'thread')}"


def _processor_name() -> str:
    with suppress(OSError):
        match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text("utf-8"), re.MULTILINE)
        if match:
            return match[1].strip()
    return platform.processor() or platform.machine()
