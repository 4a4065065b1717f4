"""What length and container cost lemon_core's reader: memory at 1080p, and the bytes and time of a storyboard."""

import multiprocessing
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import lemon_core as lc
from common import INPUTS, THREADS, print_header, print_row
from decoding import make_input

STALL = 10  # seconds


def counter(file: str, name: str) -> int:
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


def sample(path: Path) -> int:
    for _ in lc.sample_frames(path, tolerance=0.5, threads=THREADS):
        pass
    return counter("status", "VmHWM")


def stall(path: Path) -> int:
    frames = lc.sample_frames(path, fps=25, threads=THREADS)
    next(frames)
    time.sleep(STALL)
    return counter("status", "VmHWM")


def peak_memory(read: Callable[[Path], int], path: Path) -> str:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return f"{pool.apply(read, [path]) * 1024 / 1e6:.0f} MB"


def main() -> None:
    print_header("Peak memory of the process, full-size frames", "1 fps to the end", "Stalled after a frame")
    for times in 1, 10:
        path = make_input("recorder", times)
        print_row([f"recorder, {lc.probe(path).duration:.0f} s", peak_memory(sample, path), peak_memory(stall, path)])

    print_header("Storyboard of web, two hours", "Seconds", "Share of the file that is read")
    mp4, mkv = make_input("web", 40), INPUTS / "web-7200s.mkv"
    if not mkv.exists():
        subprocess.run(["ffmpeg", "-v", "error", "-i", mp4, "-c", "copy", mkv], check=True)
    for path in mp4, mkv:
        start, before = time.perf_counter(), counter("io", "rchar")
        lc.storyboard(path, threads=THREADS)
        seconds, share = time.perf_counter() - start, (counter("io", "rchar") - before) / path.stat().st_size
        print_row([path.suffix, f"{seconds:.2f}", f"{share:.1%}"])


if __name__ == "__main__":
    main()
