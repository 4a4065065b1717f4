"""Measures what length and container cost lemon_core's reader: memory at 1080p, and a storyboard's time and bytes.

python benchmarks/long_videos.py    (Linux only)
"""

import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

import lemon_core as lc
from common import THREADS, print_header, print_row
from decoding import make_input, run_ffmpeg
from usage import proc_counter

STALL_SECONDS = 10


def peak_resident_bytes() -> int:
    """Return this process's peak resident memory."""
    return 1024 * proc_counter("status", "VmHWM")


def read_to_end(path: Path) -> int:
    """Sample a whole video at 1 fps, and return the peak memory."""
    for _ in lc.sample_frames(path, tolerance=0.5, threads=THREADS):
        pass
    return peak_resident_bytes()


def read_one_frame_and_stall(path: Path) -> int:
    """Take one frame, leave the reader to run ahead, and return the peak memory."""
    frames = lc.sample_frames(path, fps=25, threads=THREADS)
    next(frames)
    time.sleep(STALL_SECONDS)
    return peak_resident_bytes()


def measure_memory(read: Callable[[Path], int], path: Path) -> str:
    """Read a video in a fresh process, and return its peak memory as a cell of the table."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return f"{pool.apply(read, [path]) / 1e6:.0f} MB"


def measure_storyboard(path: Path) -> None:
    """Print the time of a video's storyboard, and the fraction of the file that is read for it."""
    start = time.perf_counter()
    bytes_before = proc_counter("io", "rchar")
    lc.storyboard(path, threads=THREADS)
    seconds = time.perf_counter() - start
    bytes_read = proc_counter("io", "rchar") - bytes_before
    print_row([path.suffix, f"{seconds:.2f}", f"{bytes_read / path.stat().st_size:.1%}"])


def main() -> None:
    """Print both tables."""
    print_header("Peak memory of the process, full-size frames", "1 fps to the end", "Stalled after a frame")
    for seconds in 100, 1000:
        path = make_input("recorder", seconds)
        cells = [measure_memory(read, path) for read in (read_to_end, read_one_frame_and_stall)]
        print_row([f"recorder, {lc.probe(path).duration:.0f} s", *cells])

    print_header("Storyboard of web, two hours", "Seconds", "Fraction of the file that is read")
    mp4 = make_input("web", seconds=7200)
    mkv = mp4.with_suffix(".mkv")
    if not mkv.exists():
        run_ffmpeg(mkv, "-i", mp4, "-c", "copy")
    measure_storyboard(mp4)
    measure_storyboard(mkv)


if __name__ == "__main__":
    main()
