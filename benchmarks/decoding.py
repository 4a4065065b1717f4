"""Times lemon_core's reader against its peers, on real surgical footage encoded as the web and as recorders do.

python benchmarks/decoding.py
"""

import argparse
import multiprocessing
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import readers
from common import INPUTS, THREADS, print_header, print_row, real_data

CLIP_SECONDS = 20  # of the two clips that every input repeats
STORYBOARD_FRAMES = 16
# A run is repeated until it has taken this long in all, and its best time counts.
MIN_TOTAL_SECONDS = 3
MAX_REPEATS = 5

Read = Callable[[], int]  # reads a video, and returns the number of frames


@dataclass(frozen=True)
class InputEncoding:
    """The length of an input, and x264's settings for it."""

    seconds: int
    x264_settings: str


@dataclass(frozen=True)
class DecodingJob:
    """Which frames to read.

    Attributes:
        fps: The sampling rate, or None for a storyboard.
        tolerances: lemon_core's tolerance in seconds, by the title of each of the job's rows.
    """

    fps: float | None
    tolerances: dict[str, float]

    def times(self, seconds: int) -> list[float]:
        """Return the times of the frames to read from a video of this length."""
        if self.fps is None:
            return list(np.linspace(0, seconds - 1 / readers.FPS, STORYBOARD_FRAMES).tolist())
        return list((np.arange(seconds * self.fps) / self.fps).tolist())


ENCODINGS = {
    "web": InputEncoding(180, "-s 1280x720 -preset medium -b:v 2500k -g 125"),
    "recorder": InputEncoding(100, "-preset veryfast -b:v 10M -g 15 -bf 0"),
}
JOBS = {
    "1fps": DecodingJob(1, {"1 fps, exact": 0, "1 fps, tolerance 0.5 s": 0.5}),
    "5fps": DecodingJob(5, {"5 fps, exact": 0}),
    "storyboard": DecodingJob(None, {"Storyboard": 0}),
    "all": DecodingJob(readers.FPS, {"Every frame": 0}),
}


def make_input(name: str, seconds: int) -> Path:
    """Return an input video: two clips that are joined and encoded once, then looped without encoding again."""
    encoding = ENCODINGS[name]
    joined = INPUTS / f"{name}-once.mp4"
    if not joined.exists():
        clips = real_data() / "videos/endoscopic"
        joining = "-filter_complex concat=n=2,setpts=N/25/TB -an -r 25"
        settings = f"{joining} -c:v libx264 {encoding.x264_settings} -sc_threshold 0"
        run_ffmpeg(joined, "-i", clips / "hysterectomy_a.mp4", "-i", clips / "hysterectomy_b.mp4", *settings.split())

    looped = INPUTS / f"{name}-{seconds}s.mp4"
    if not looped.exists():
        run_ffmpeg(looped, "-stream_loop", seconds // CLIP_SECONDS - 1, "-i", joined, "-c", "copy")
    return looped


def run_ffmpeg(output: Path, *arguments: object) -> None:
    """Write a video with ffmpeg. It gets its name only once it is complete."""
    output.parent.mkdir(exist_ok=True)
    unfinished = output.with_stem("partial")
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments), unfinished], check=True)
    unfinished.rename(output)


def best_seconds(read: Read, warm_up: Read, frame_count: int, files: int) -> float:
    """Return the best time to read `files` copies of a video at once.

    Each is read in a fresh process, so that no two readers load the same FFmpeg libraries.
    """
    with ProcessPoolExecutor(files, multiprocessing.get_context("spawn")) as pool:

        def run_in_each_process(work: Read) -> list[int]:
            futures = [pool.submit(work) for _ in range(files)]
            return [future.result() for future in futures]

        for _ in range(2):
            run_in_each_process(warm_up)
        durations: list[float] = []
        while sum(durations) < MIN_TOTAL_SECONDS and len(durations) < MAX_REPEATS:
            start = time.perf_counter()
            counts = run_in_each_process(read)
            durations.append(time.perf_counter() - start)
            if any(count != frame_count for count in counts):
                raise SystemExit(f"{read} gave {counts} frames, not {frame_count}")
        return min(durations)


def peer_variants(peer: str, input_name: str, job: DecodingJob) -> list[dict[str, bool]]:
    """Return each set of options that may be a peer's fastest for a job."""
    if peer not in readers.PEERS_WITH_SEEK_OPTION:
        return [{}]
    # Seeking pays only when the frames to read are more than a GOP apart.
    if job.fps is None:
        return [{"seek": True}]
    if input_name == "recorder" and job.fps == 1:
        return [{}, {"seek": True}]
    return [{}]


def compare(input_name: str, job: DecodingJob, peers: Sequence[str], files: int) -> None:
    """Print a job's rows for one input: each reader's speed, in multiples of real time."""
    seconds = ENCODINGS[input_name].seconds
    path = str(make_input(input_name, seconds))
    threads = THREADS // files
    times = job.times(seconds)
    peer_times = None if job.fps == readers.FPS else times

    def speed(read: Read, warm_up: Read) -> float:
        return files * seconds / best_seconds(read, warm_up, len(times), files)

    peer_speeds = []
    for peer in peers:
        read = partial(readers.PEERS[peer], path, threads=threads)
        warm_up = partial(read, [0.0])
        if peer == "ffmpeg":
            warm_up = partial(warm_up, seek=True)  # without seeking, it would read to the end
        variants = [partial(read, peer_times, **options) for options in peer_variants(peer, input_name, job)]
        peer_speeds.append(max(speed(variant, warm_up) for variant in variants))

    storyboard = partial(readers.lemon_storyboard, path, threads)
    for title, tolerance in job.tolerances.items():
        if job.fps is None:
            ours = speed(storyboard, warm_up=storyboard)
        else:
            ours = speed(partial(readers.lemon_sample, path, job.fps, tolerance, threads), warm_up=storyboard)
        cells = [f"{value:.1f}" for value in [*peer_speeds, ours]]
        print_row([input_name, title, *cells, f"**{ours / max(peer_speeds):.2f}x**"])


def main() -> None:
    """Print the table of all jobs and inputs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=ENCODINGS, default=list(ENCODINGS))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--peers", nargs="+", choices=readers.PEERS, default=list(readers.PEERS))
    parser.add_argument("--one-file", action="store_true", help="one file on all threads, not a file a thread")
    options = parser.parse_args()
    files = 1 if options.one_file else THREADS
    print(f"\nDecoding, in multiples of real time: {files} file(s) at once, {THREADS // files} thread(s) each.")
    print_header("Input", "Job", *options.peers, "lemon_core", "To the fastest peer")
    for job_name in options.jobs:
        for input_name in options.inputs:
            compare(input_name, JOBS[job_name], options.peers, files)


if __name__ == "__main__":
    main()
