"""Measures where curation's time goes, and whether its memory grows with the number of videos.

python benchmarks/curation.py
"""

import functools
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import onnxruntime

import lemonkit
from common import print_header, print_row, real_data
from lemonkit._io.subprocesses import Subprocess
from lemonkit.plugins.backbones import Encoder
from usage import measure_lemon

# The class and the method that each stage spends its time in.
TIMED_METHODS = {
    "Waiting for the decoder": (Subprocess, "call"),
    "Embedding": (Encoder, "embed"),
    "Text detector": (onnxruntime.InferenceSession, "run"),
}


def add_timer(owner: type, method_name: str, stage: str, seconds: defaultdict[str, float]) -> None:
    """Patch a method, so that the time of each call is added to `seconds[stage]`."""
    method = getattr(owner, method_name)

    @functools.wraps(method)
    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        try:
            return method(*arguments, **options)
        finally:
            seconds[stage] += time.perf_counter() - start

    setattr(owner, method_name, timed)


def measure_stages(scratch: Path) -> None:
    """Curate the test videos in this process, and print each stage's time."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for stage, (owner, method_name) in TIMED_METHODS.items():
        add_timer(owner, method_name, stage, seconds)

    start = time.perf_counter()
    frame_count = len(lemonkit.curate(real_data() / "videos", scratch / "all").frames)
    total = time.perf_counter() - start

    seconds["All else"] = total - sum(seconds.values())
    seconds["Total"] = total
    print_header(f"Curating {frame_count:,} frames", "Seconds", "Fraction")
    for stage, spent in seconds.items():
        print_row([stage, f"{spent:.1f}", f"{spent / total:.1%}"])


def measure_memory(scratch: Path) -> None:
    """Print the peak memory of curating few and many copies of one clip."""
    clip = (real_data() / "videos/endoscopic/hysterectomy_a.mp4").read_bytes()
    print_header("Videos", "Peak memory, MB")
    for count in 4, 40:
        folder = scratch / str(count)
        folder.mkdir()
        for number in range(count):
            padding = bytes(number)  # makes each copy a different video
            (folder / f"{number}.mp4").write_bytes(clip + padding)
        usage = measure_lemon(["curate", folder, "-o", folder / "dataset"], stdout=DEVNULL, stderr=DEVNULL)
        print_row([count, f"{usage.peak_bytes / 1e6:,.0f}"])


def main() -> None:
    """Print both tables."""
    with tempfile.TemporaryDirectory() as scratch:
        measure_memory(Path(scratch))
        measure_stages(Path(scratch))


if __name__ == "__main__":
    main()
