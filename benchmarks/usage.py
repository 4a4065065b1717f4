"""Measures the time and memory that processes use."""

import re
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

LEMON = [sys.executable, "-m", "lemonkit"]


@dataclass(frozen=True)
class ResourceUsage:
    """What a command used. Processor time and resident memory are summed over all its processes."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure_lemon(arguments: Sequence[str | Path], **process_options: Any) -> ResourceUsage:
    """Run a `lemon` command to its end, and return what it used. `process_options` go to Popen."""
    peak_bytes = 0
    cpu_seconds_by_pid: dict[int, float] = {}
    start = time.monotonic()
    command = psutil.Popen([*LEMON, *arguments], **process_options)
    while command.poll() is None:
        with suppress(psutil.Error):  # a process may end while it is being read
            processes = [command, *command.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
            for process in processes:
                times = process.cpu_times()
                cpu_seconds_by_pid[process.pid] = times.user + times.system
        time.sleep(0.1)
    assert command.returncode == 0, f"lemon {arguments[0]} failed"
    return ResourceUsage(time.monotonic() - start, sum(cpu_seconds_by_pid.values()), peak_bytes)


def proc_counter(file: str, name: str) -> int:
    """Return one of this process's counters, from a file under Linux's /proc/self. Those of memory are in KiB."""
    match = re.search(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())
    assert match
    return int(match[1])
