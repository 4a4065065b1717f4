"""Times each command of the labelling loop, on real data of a normal size and of ten times that.

    python benchmarks/labelling.py [--keep DIR]

The archive has images of m2cai16-tools, which get their public labels when they are picked, and test videos, whose
picked frames stay unlabelled.
"""

import argparse
import csv
import shutil
import subprocess
import tempfile
from pathlib import Path

import lemonkit
from common import print_header, print_row, real_data
from usage import measure_lemon

# Each size's step through the images, its videos, the frames to pick in a round, and those to search for.
SIZES = {
    "Normal": (10, "cholec[124][358]*", 30, 3),
    "Ten times": (1, "*", 300, 30),
}
CASE_PATTERN = r"(v\d+)_|(cholec\d+)"
SEARCHED_MOMENT = "cholec18.mp4@10"


def make_archive(folder: Path, image_step: int, video_pattern: str) -> None:
    """Copy some of the real images and videos into a folder."""
    folder.mkdir(parents=True)
    images = sorted(real_data().glob("m2cai16-tools/*/*.jpg"))[::image_step]
    for file in [*images, *real_data().glob(f"videos/endoscopic/{video_pattern}")]:
        shutil.copy(file, folder)


def fill_in_labels(table: Path, dataset: Path) -> None:
    """Give the picked images their public labels."""
    with (real_data() / "m2cai16-tools/tools.csv").open(newline="") as file:
        labels = {Path(row["path"]).name: row["labels"] for row in csv.DictReader(file)}
    name_of_video = {row["video"]: Path(row["path"]).name for row in lemonkit.open_dataset(dataset).sources.to_pylist()}
    with table.open(newline="") as file:
        rows = [
            [row["path"], labels.get(name_of_video[row["video"]], "?"), row["case"]] for row in csv.DictReader(file)
        ]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([["path", "labels", "case"], *rows])


def time_loop(folder: Path, image_step: int, video_pattern: str, picks: int, matches: int) -> dict[str, float]:
    """Run the loop in a new folder, and return each step's seconds."""
    archive, dataset, picked, head, found = (folder / name for name in ("in", "dataset", "picks", "head", "found.csv"))
    make_archive(archive, image_step, video_pattern)
    seconds = {}

    def run(step: str, *arguments: str | Path) -> None:
        seconds[step] = measure_lemon(arguments, stdout=subprocess.DEVNULL).seconds

    run("Curate", "curate", archive, "-o", dataset, "--case-pattern", CASE_PATTERN)
    pick = ("pick", dataset, "-n", str(picks), "-o", picked)
    run("Pick", *pick)
    fill_in_labels(picked / "labels.csv", dataset)
    run("Train a head", "evaluate", "dinov2-small", "--benchmark", "table", "--data", picked, "-o", head)
    run("Pick with the head", *pick, "--head", head / "refitted-heads/table/label-linear")
    search = ("search", dataset, "--like", SEARCHED_MOMENT, "-n", str(matches), "-o", found)
    run("Search, building the index", *search)
    run("Search", *search)
    run("Cut clips", "export", dataset, "--frames", found, "--videos", folder / "clips")
    return seconds


def main() -> None:
    """Print a row for each step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave what the commands wrote")
    kept_folder = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch:
        columns = [time_loop(Path(kept_folder or scratch, name), *size) for name, size in SIZES.items()]
    print_header("Seconds", *SIZES)
    for step in columns[0]:
        print_row([step, *(f"{seconds[step]:.1f}" for seconds in columns)])


if __name__ == "__main__":
    main()
