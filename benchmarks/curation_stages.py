"""Measures where curation's time goes, and whether its memory grows with the number of videos.

    python benchmarks/curation_stages.py [--inputs test web recorder stills] [--no-memory]

The stages run side by side, so each is timed by its thread's clock. On more than two cores, set OMP_NUM_THREADS=2.
"""

import argparse
import functools
import resource
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import psutil

import lemonkit
from common import print_header, print_row, real_data
from curation import CURATED_INPUTS, SHORT_VIDEO, input_folder
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.plugins.filters import Filter
from usage import measure_lemon

# The classes and the methods that each stage spends its time in.
TIMED_METHODS = {
    "Text": [(type(Filter.create("text")), "find")],
    "Insets": [(type(Filter.create("inset")), "find_by_kind")],
    "Embedding": [(Embedder, "__call__")],
    "Masks": [(type(Filter.create(name)), "narrow") for name in ("picture", "panel", "overlay")],
    "JPEG": [(FrameRenderer, "render"), (FrameRenderer, "encode")],
}


def add_timer(owner: type, method_name: str, stage: str, seconds: defaultdict[str, float]) -> None:
    """Patch a method, so that the processor time of each call is added to `seconds[stage]`."""
    method = getattr(owner, method_name)

    @functools.wraps(method)
    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.thread_time()
        try:
            return method(*arguments, **options)
        finally:
            seconds[stage] += time.thread_time() - start

    setattr(owner, method_name, timed)


def decoder_seconds() -> float:
    """Return the processor time of this process's children so far, both those that have ended and the others."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    running = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return ended.ru_utime + ended.ru_stime + sum(times.user + times.system for times in running)


def measure_stages(names: list[str], scratch: Path) -> None:
    """Curate each input in this process, and print each stage's processor time for a sampled frame."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for stage, methods in TIMED_METHODS.items():
        for owner, method_name in methods:
            add_timer(owner, method_name, stage, seconds)
    lemonkit.curate(real_data() / "videos/endoscopic" / SHORT_VIDEO, scratch / "warm-up")

    print_header("Core-ms a frame", "Decoding video", *TIMED_METHODS, "All else", "Total")
    for name in names:
        inputs = input_folder(name, scratch)
        seconds.clear()
        decoder_start = decoder_seconds()
        start = time.process_time()
        frame_count = len(lemonkit.curate(inputs, scratch / f"{name}-dataset").frames)
        here = time.process_time() - start
        decoding = decoder_seconds() - decoder_start
        stages = [seconds[stage] for stage in TIMED_METHODS]
        cells = [decoding, *stages, here - sum(stages), here + decoding]
        print_row([f"`{name}`", *(f"{1000 * cell / frame_count:.1f}" for cell in cells)])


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
    parser = argparse.ArgumentParser()
    parser.add_argument("--inputs", nargs="+", choices=CURATED_INPUTS, default=CURATED_INPUTS)
    parser.add_argument("--no-memory", action="store_true", help="leave out the table of memory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure_stages(arguments.inputs, Path(scratch))
        if not arguments.no_memory:
            measure_memory(Path(scratch))


if __name__ == "__main__":
    main()
