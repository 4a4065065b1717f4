"""Kills commands at random moments, runs them again, and compares their results with those of an uninterrupted one.

python benchmarks/kills.py [--commands run export withdraw migrate]

It fails if any result differs by a byte.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import lemonkit
from common import print_header, print_row
from release import curate_with_release
from stress_archive import make_archive
from usage import LEMON

VIDEOS = ("hysterectomy_b-2.mov", "polyp_mpeg1-4.avi")
SHORT_TRAINING = (
    "--backbone random:test_convnext --steps 40 --batch-size 4 --set backbone.random.size=48"
    " --set pretrain.checkpoint_minutes=0.01 --set augmentation.multicrop.global_size=48"
)


@dataclass(frozen=True)
class Scenario:
    """A command to kill.

    Attributes:
        arguments: Those of `lemon`. It runs in a copy of the folder that `prepare` fills.
        results: The folders that must end the same.
        kills: The number of trials.
    """

    arguments: str
    results: tuple[str, ...]
    kills: int


SCENARIOS = {
    "run": Scenario(f"run videos -o out {SHORT_TRAINING}", ("out/dataset", "out/last"), kills=20),
    "export": Scenario(
        "export dataset --images frames --videos clips --dataset shared", ("frames", "clips", "shared"), kills=10
    ),
    "withdraw": Scenario(f"withdraw dataset videos/{VIDEOS[0]}", ("dataset",), kills=10),
    "migrate": Scenario("migrate format-2", ("format-2",), kills=10),
}


def prepare(folder: Path) -> None:
    """Fill a folder with two short videos, their data set, and their data set of format 2."""
    (folder / "videos").mkdir(parents=True)
    for name in VIDEOS:
        (folder / "videos" / name).symlink_to(make_archive().resolve() / name)
    lemonkit.curate(folder / "videos", folder / "dataset")
    curate_with_release([folder / "videos"], folder / "format-2")


def restore(prepared: Path, folder: Path) -> None:
    """Put a folder back as it was prepared.

    It keeps its path, which a private folder remembers, and the inode of `dataset`, which an export records.
    """
    for path in [*folder.glob("dataset/*"), *folder.iterdir()]:
        if path.is_file():
            path.unlink()
        elif path.name != "dataset":
            shutil.rmtree(path)
    shutil.copytree(prepared, folder, symlinks=True, dirs_exist_ok=True)


def folder_times(folder: Path) -> dict[Path, int]:
    """Return when the folder, and each one directly in it, last gained or lost a file."""
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.glob("[!.]*/")]}


def time_command(scenario: Scenario, folder: Path, kill_after: float | None = None) -> float | None:
    """Return the seconds that a command takes, or None if it was killed. Both count from its first write."""
    before = folder_times(folder)
    command = [*LEMON, *scenario.arguments.split()]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and folder_times(folder) == before:
        time.sleep(0.001)
    start = time.monotonic()
    try:
        exit_status = process.wait(kill_after)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return None
    assert exit_status == 0
    return time.monotonic() - start


def read_results(scenario: Scenario, folder: Path) -> dict[Path, bytes]:
    """Return the bytes of each file among the results."""
    files = [file for name in scenario.results for file in (folder / name).rglob("*") if file.is_file()]
    return {file.relative_to(folder): file.read_bytes() for file in files}


def count_differences(scenario: Scenario, prepared: Path, folder: Path) -> tuple[int, Counter[Path]]:
    """Kill and repeat a command. Return the number of trials that ended as they should, and the files that differed.

    The command's time is cut into as many intervals as there are trials, and each trial draws its moment from one.
    """
    restore(prepared, folder)
    seconds = time_command(scenario, folder)
    expected = read_results(scenario, folder)
    rng = random.Random(0)
    identical = 0
    differences: Counter[Path] = Counter()
    for trial in range(scenario.kills):
        while True:
            assert seconds is not None
            restore(prepared, folder)
            moment = (trial + rng.random()) / scenario.kills * seconds
            unkilled_seconds = time_command(scenario, folder, kill_after=moment)
            if unkilled_seconds is None:
                break
            seconds = unkilled_seconds  # it ended first, so the machine has become faster
        subprocess.run([*LEMON, *scenario.arguments.split()], cwd=folder, capture_output=True, check=True)
        results = read_results(scenario, folder)
        identical += results == expected
        differences.update(file for file in results | expected if results.get(file) != expected.get(file))
    return identical, differences


def main() -> None:
    """Print a row for each command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "work")
        prepare(folder)
        prepared = shutil.copytree(folder, Path(scratch, "prepared"), symlinks=True)
        print_header("Command", "Kills", "Ended the same", "Files that differed")
        for name in options.commands:
            identical, differences = count_differences(SCENARIOS[name], prepared, folder)
            listed = ", ".join(f"{file} ({count})" for file, count in differences.items())
            print_row([name, SCENARIOS[name].kills, identical, listed])
            has_failed |= bool(differences)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
