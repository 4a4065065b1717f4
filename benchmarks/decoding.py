"""lemon_core's reader beside its peers, on real surgical footage encoded as the web and as recorders do."""

import argparse
import multiprocessing
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import readers
from common import INPUTS, THREADS, print_header, print_row, real_data

# Seconds, and x264's settings.
ENCODINGS = {
    "web": (180, "-s 1280x720 -preset medium -b:v 2500k -g 125"),
    "recorder": (100, "-preset veryfast -b:v 10M -g 15 -bf 0"),
}
# Frames a second (None for a storyboard), and our rows for that job with their tolerances.
JOBS: dict[str, tuple[float | None, dict[str, float]]] = {
    "1fps": (1, {"1 fps, exact": 0, "1 fps, tolerance 0.5 s": 0.5}),
    "5fps": (5, {"5 fps, exact": 0}),
    "storyboard": (None, {"Storyboard": 0}),
    "all": (readers.FPS, {"Every frame": 0}),
}
SHORT_RUN = 3  # seconds; a shorter run is repeated, and its best time counts
Read = Callable[[], int]


def make_input(name: str, times_the_length: int = 1) -> Path:
    """Two clips joined and encoded once, then looped without encoding again."""
    seconds, settings = ENCODINGS[name]
    once, looped = INPUTS / f"{name}-once.mp4", INPUTS / f"{name}-{seconds * times_the_length}s.mp4"
    if not once.exists():
        clips = [part for clip in "ab" for part in ("-i", real_data() / f"videos/endoscopic/hysterectomy_{clip}.mp4")]
        encoding = f"-filter_complex concat=n=2,setpts=N/25/TB -an -r 25 -c:v libx264 {settings} -sc_threshold 0"
        _ffmpeg(once, *clips, *encoding.split())
    if not looped.exists():
        _ffmpeg(looped, "-stream_loop", seconds * times_the_length // 20 - 1, "-i", once, "-c", "copy")
    return looped


def _ffmpeg(output: Path, *arguments: object) -> None:
    INPUTS.mkdir(exist_ok=True)
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments), INPUTS / "partial.mp4"], check=True)
    (INPUTS / "partial.mp4").rename(output)


def seconds_for(read: Read, warm_up: Read, frames: int, files: int) -> float:
    """Read `files` copies at once, each in a fresh process, so that no two readers share FFmpeg libraries."""
    with ProcessPoolExecutor(files, multiprocessing.get_context("spawn")) as pool:

        def run(work: Read) -> list[int]:
            return [future.result() for future in [pool.submit(work) for _ in range(files)]]

        run(warm_up), run(warm_up)
        durations: list[float] = []
        while sum(durations) < SHORT_RUN and len(durations) < 5:
            start = time.perf_counter()
            counts = run(read)
            durations.append(time.perf_counter() - start)
            if counts != [frames] * files:
                raise SystemExit(f"{read} gave {counts} frames, not {frames}")
        return min(durations)


def compare(name: str, job: str, peers: list[str], files: int) -> None:
    path, length, threads = str(make_input(name)), ENCODINGS[name][0], THREADS // files
    fps, rows = JOBS[job]
    times = np.arange(length * fps) / fps if fps else np.linspace(0, length - 1 / readers.FPS, 16)
    wanted = None if fps == readers.FPS else times.tolist()

    def speed(read: Read, warm_up: Read) -> float:
        return files * length / seconds_for(read, warm_up, len(times), files)

    speeds = {}
    for peer in peers:
        variants: list[dict[str, bool]] = [{}]
        if peer in readers.CAN_CHOOSE_TO_SEEK:
            # Seeking pays only when wanted frames are more than a GOP apart.
            variants = [{"seek": True}] if not fps else [{}, {"seek": True}] if (name, fps) == ("recorder", 1) else [{}]
        reader = partial(readers.PEERS[peer], path, threads=threads)
        warm_up = partial(readers.PEERS[peer], path, [0.0], threads, **({"seek": True} if peer == "ffmpeg" else {}))
        speeds[peer] = max(speed(partial(reader, wanted, **variant), warm_up) for variant in variants)
    for title, tolerance in rows.items():
        storyboard = partial(readers.lemon_storyboard, path, threads)
        ours = speed(partial(readers.lemon_sample, path, fps, tolerance, threads) if fps else storyboard, storyboard)
        ratio = f"**{ours / max(speeds.values()):.2f}x**"
        print_row([name, title, *(f"{value:.1f}" for value in [*speeds.values(), ours]), ratio])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=ENCODINGS, default=list(ENCODINGS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peers", nargs="+", choices=readers.PEERS, default=list(readers.PEERS))
    parser.add_argument("--one-file", action="store_true", help="one file on all threads, not a file a thread")
    options = parser.parse_args()
    files = 1 if options.one_file else THREADS
    print(f"\nDecoding, in multiples of real time: {files} file(s) at once, {THREADS // files} thread(s) each.")
    print_header("Input", "Job", *options.peers, "lemon_core", "To the fastest peer")
    for job in options.jobs:
        for name in options.inputs:
            compare(name, job, options.peers, files)


if __name__ == "__main__":
    main()
