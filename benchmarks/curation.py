"""Times the whole of `lemon curate` and `lemon export --videos`, beside the last release and a plain script.

    python benchmarks/curation.py [--only test web recorder stills export idle] [--no-peers]

Every command runs at its defaults, in a new process, and its start-up counts. The release is built on first use.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from common import print_header, print_row, real_data
from decoding import make_input
from release import release_command
from usage import LEMON

BASELINE = [sys.executable, Path(__file__).with_name("curation_baseline.py")]
LONG_VIDEO_SECONDS = 600
STILL_COUNT = 2000
EXPORTED_VIDEOS = ("cholec15.mp4", "cholec18.mp4", "cholec25.mp4", "cholec43_a.mp4")
SHORT_VIDEO = "robotic_pillarbox.mp4"
CURATED_INPUTS = ("test", "web", "recorder", "stills")
SCRIPT_INPUTS = ("test", "web")  # that the plain script is timed on

Command = Sequence[str | Path]


def seconds_of(command: Command, exit_status: int = 0) -> float:
    """Run a command, and return how long it took. Stop if it does not end as expected."""
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if result.returncode != exit_status:
        raise SystemExit(f"{command} ended with status {result.returncode}:\n{result.stderr}")
    return seconds


def copied(files: Sequence[Path], folder: Path) -> Path:
    """Return a new folder with copies of some files."""
    folder.mkdir()
    for file in files:
        shutil.copy(file, folder)
    return folder


def input_folder(name: str, scratch: Path) -> Path:
    """Return the folder of one of CURATED_INPUTS."""
    if name == "test":
        return real_data() / "videos"
    if name == "stills":
        return copied(sorted(real_data().glob("m2cai16-tools/**/*.jpg"))[:STILL_COUNT], scratch / name)
    return copied([make_input(name, LONG_VIDEO_SECONDS)], scratch / name)


def endoscopic_videos(names: Sequence[str], folder: Path) -> Path:
    """Return a new folder with some of the test videos."""
    return copied([real_data() / "videos/endoscopic" / name for name in names], folder)


def print_times(title: str, seconds: dict[str, float]) -> None:
    """Print a row with each side's seconds, and how many times as long each peer takes as this checkout."""
    cells = [f"{seconds['today']:.1f}"]
    for peer in "release", "script":
        if peer in seconds:
            cells += [f"{seconds[peer]:.1f}", f"{seconds[peer] / seconds['today']:.1f}x"]
        else:
            cells += ["", ""]
    print_row([title, *cells])


def time_curation(name: str, lemons: dict[str, Command], with_script: bool, scratch: Path) -> None:
    """Print how long each side takes to curate an input."""
    inputs = input_folder(name, scratch)
    seconds = {}
    for side, lemon in lemons.items():
        seconds[side] = seconds_of([*lemon, "curate", inputs, "-o", scratch / f"{name}-{side}/dataset"])
    if with_script:
        seconds["script"] = seconds_of([*BASELINE, inputs, scratch / f"{name}-script"])
    print_times(f"Curate `{name}`", seconds)


def time_export(lemons: dict[str, Command], scratch: Path) -> None:
    """Print how long each side takes to export videos that it has curated."""
    inputs = endoscopic_videos(EXPORTED_VIDEOS, scratch / "export")
    seconds = {}
    for side, lemon in lemons.items():
        dataset = scratch / f"export-{side}"
        seconds_of([*lemon, "curate", inputs, "-o", dataset])
        seconds[side] = seconds_of([*lemon, "export", dataset, "--videos", scratch / f"exported-{side}"])
    print_times("Export videos", seconds)


def time_idle_commands(lemons: dict[str, Command], short_video: Path, scratch: Path) -> None:
    """Print how long each side takes to find that it has nothing to do, and to refuse a recipe."""
    up_to_date = {}
    refused = {}
    for side, lemon in lemons.items():
        curate = [*lemon, "curate", short_video, "-o", scratch / f"short-{side}"]
        up_to_date[side] = seconds_of(curate)
        refused[side] = seconds_of([*curate, "--set", "filter.text.lingr=1"], exit_status=1)
    print_times("Nothing to do", up_to_date)
    print_times("A refused recipe", refused)


def print_size_of_stills(sides: Sequence[str], scratch: Path) -> None:
    """Print the disk space and the number of files that each side stores the stills in, with its private folder."""
    source_bytes = sum(file.stat().st_size for file in (scratch / "stills").iterdir())
    print_header("Stills stored by", "MB on disk", "Times their JPEGs' bytes", "Files")
    for side in sides:
        entries = list((scratch / f"stills-{side}").rglob("*"))
        disk_bytes = sum(512 * entry.stat().st_blocks for entry in entries)
        file_count = sum(entry.is_file() for entry in entries)
        print_row([side, f"{disk_bytes / 1e6:.1f}", f"{disk_bytes / source_bytes:.2f}", file_count])


def main() -> None:
    """Print the tables that the arguments ask for."""
    jobs = [*CURATED_INPUTS, "export", "idle"]
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs, help="the rows to measure")
    parser.add_argument("--no-peers", action="store_true", help="time only this checkout")
    arguments = parser.parse_args()
    lemons: dict[str, Command] = {"today": LEMON}
    if not arguments.no_peers:
        lemons["release"] = release_command()

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        # A first curation downloads the weights and fills the page cache.
        short_video = endoscopic_videos([SHORT_VIDEO], scratch / "short")
        for side, lemon in lemons.items():
            seconds_of([*lemon, "curate", short_video, "-o", scratch / f"short-{side}"])

        print_header("Command", "Seconds", "Release", "Ratio", "Plain script", "Ratio")
        for name in CURATED_INPUTS:
            if name in arguments.only:
                time_curation(name, lemons, name in SCRIPT_INPUTS and not arguments.no_peers, scratch)
        if "export" in arguments.only:
            time_export(lemons, scratch)
        if "idle" in arguments.only:
            time_idle_commands(lemons, short_video, scratch)
        if "stills" in arguments.only:
            print_size_of_stills(list(lemons), scratch)


if __name__ == "__main__":
    main()
