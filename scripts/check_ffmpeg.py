"""Builds lemon_core against another FFmpeg, runs the video tests on it, and compares its frames with this build's.

python scripts/check_ffmpeg.py PREFIX [VIDEO]...

PREFIX holds that FFmpeg's lib/pkgconfig, and perhaps a bin/ffmpeg, which the tests then use.
The installed build is left as it is.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import lemon_core as lc

ROOT = Path(__file__).resolve().parents[1]
SIZES = [None, (320, 180)]  # with a size, the reader takes another path through FFmpeg
FRAMES = 8
MAX_MEAN_DIFFERENCE = 1.0  # in levels of 255, for any frame: releases round differently as they convert to RGB
READ_WITH_OTHER_BUILD = """
import pickle, sys, check_ffmpeg
pickle.dump(check_ffmpeg.read(sys.argv[1]), sys.stdout.buffer)
"""


def build(prefix: Path, folder: Path) -> dict[str, str]:
    """Put a lemon_core that is built against `prefix` into `folder`, and return the environment that imports it."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target" / f"ffmpeg-{prefix.name}"))
    search_path = [str(folder), str(ROOT / "scripts"), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "CARGO_TARGET_DIR": str(target),
        "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
        "PYO3_PYTHON": sys.executable,
        "PYO3_BUILD_EXTENSION_MODULE": "1",
    }
    run(["cargo", "build", "--locked", "--release", "--package", "lemon_core"], environment)
    shutil.copytree(ROOT / "python/lemon_core", folder / "lemon_core", ignore=shutil.ignore_patterns("*.so"))
    library = shutil.copy(target / "release/lib_native.so", folder / "lemon_core/_native.abi3.so")

    environment |= {"LD_LIBRARY_PATH": str(prefix / "lib"), "PYTHONPATH": os.pathsep.join(search_path)}
    if (prefix / "bin/ffmpeg").exists():
        (folder / "ffmpeg").symlink_to(prefix / "bin/ffmpeg")
    environment["PATH"] = os.pathsep.join([str(folder), environment["PATH"]])
    if f"{prefix}/lib/libavcodec" not in subprocess.check_output(["ldd", library], env=environment, text=True):
        sys.exit(f"The build does not use the FFmpeg in {prefix}.")
    return environment


def run(command: list[str], environment: dict[str, str]) -> None:
    """Run a command in the clone, and stop if it fails."""
    subprocess.run(command, env=environment, cwd=ROOT, check=True)


def read(video: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return the facts about a video that must be equal in two builds, and some of its frames."""
    warnings.simplefilter("ignore", lc.DamagedVideoWarning)
    try:
        info = lc.probe(video)
        contents = lc.scan(video)
        frames: list[lc.Frame] = []
        for size in SIZES:
            frames.extend(lc.sample_frames(video, FRAMES / contents.duration, size))
    except lc.VideoError as error:
        return {"error": error.cause}, []
    facts = {
        "header": (info.width, info.height, info.codec, info.interlaced),
        "packets": (contents.frames, contents.keyframes, round(contents.duration, 3)),
        "damage": np.round(contents.damage, 3).tolist(),
        "times": [round(frame.time, 3) for frame in frames],
    }
    return facts, [frame.pixels for frame in frames]


def is_read_alike(video: str, environment: dict[str, str]) -> bool:
    """Read a video with both builds, and print how they differ."""
    facts, frames = read(video)
    answer = subprocess.check_output([sys.executable, "-c", READ_WITH_OTHER_BUILD, video], env=environment)
    other_facts, other_frames = pickle.loads(answer)
    if facts != other_facts:
        print(f"{video}: DIFFERS\n  this build:  {facts}\n  other build: {other_facts}")
        return False
    if "error" in facts:
        print(f"{video}: NOT READ by either build: {facts['error']}")
        return False
    differences = [np.abs(ours.astype(np.int16) - theirs) for ours, theirs in zip(frames, other_frames, strict=True)]
    mean = max(difference.mean() for difference in differences)
    largest = max(difference.max() for difference in differences)
    verdict = "alike" if mean <= MAX_MEAN_DIFFERENCE else "DIFFERS"
    print(f"{video}: {verdict}; the worst frame is off by {mean:.2f} levels on average, the worst value by {largest}")
    return bool(mean <= MAX_MEAN_DIFFERENCE)


def main() -> None:
    """Build, test and compare."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("videos", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        environment = build(arguments.prefix.resolve(), Path(folder))
        run(["cargo", "test", "--locked", "--release", "--package", "lemon-video"], environment)
        video_tests = [str(file) for file in ROOT.glob("tests/core/test_video_*.py")]
        run([sys.executable, "-m", "pytest", "--quiet", *video_tests], environment)
        alike = [is_read_alike(video, environment) for video in arguments.videos]
    if not all(alike):
        sys.exit(f"{alike.count(False)} of {len(alike)} videos differ.")


if __name__ == "__main__":
    main()
