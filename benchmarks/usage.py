"""What a command takes of time and memory."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

LEMON = [sys.executable, "-m", "lemonkit"]


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def usage_of(arguments: list, **streams) -> Usage:
    """Runs `lemon`. Processor time and resident memory are summed over all its processes."""
    start, peak, cpu_seconds = time.monotonic(), 0, dict[int, float]()
    command = psutil.Popen([*LEMON, *arguments], **streams)
    while command.poll() is None:
        with suppress(psutil.Error):
            family = [command, *command.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
            cpu_seconds |= {process.pid: sum(process.cpu_times()[:2]) for process in family}
        time.sleep(0.25)
    assert command.returncode == 0
    return Usage(time.monotonic() - start, sum(cpu_seconds.values()), peak)
