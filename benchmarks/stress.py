"""Times every command on a small and a large input, and measures its peak memory.

python benchmarks/stress.py [--sizes small large] [--keep DIR]

The videos are those of stress_archive.py, on which nothing was tuned. Training takes ten steps at both sizes, and the
commands that take a backbone get a small ConvNet, so that a network's time does not hide the rest.
"""

import argparse
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import lemonkit
from common import print_header, print_row, real_data
from release import curate_with_release
from stress_archive import make_archive
from usage import ResourceUsage, measure_lemon

BACKBONE = "timm:convnext_atto.d2_in1k"
TRAINING = "--objective dino --steps 10"
GRID = f"""
benchmarks = {{ table = "labelled/tools.csv" }}
baseline = {{ head = "knn" }}
grid = {{ backbone = "{BACKBONE}", head = ["knn", "linear"], label_fraction = [0.5, 1] }}
"""


@dataclass(frozen=True)
class Size:
    """How much of each input the commands get.

    Attributes:
        stride: They get every so many of the videos, the labelled images and the files of phases.
        count: The number of frames to find and to pick.
        fps: The rate at which one video is predicted on.
    """

    stride: int
    count: int
    fps: int


# The small stride shares no factor with the archive's ten formats or its eleven steps of damage.
SIZES = {"small": Size(stride=13, count=3, fps=1), "large": Size(stride=1, count=30, fps=25)}


def link_files(files: list[Path], source: Path, destination: Path) -> None:
    """Link files that lie under `source` to the same places under `destination`."""
    for file in files:
        link = destination / file.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.resolve())


def lay_out_inputs(folder: Path, size: Size) -> None:
    """Put the inputs of one size into a folder, under the names that `commands` uses."""
    data = real_data()
    sources = {
        "videos": make_archive(),
        "examples/inside": data / "frames/inside",
        "examples/outside": data / "frames/outside",
        "phases/truth": data / "annotations/cholec80-tmrnet/truth",
        "phases/predicted": data / "annotations/cholec80-tmrnet/predicted",
    }
    for name, source in sources.items():
        files = sorted(file for file in source.rglob("*") if file.is_file())
        link_files(files[:: size.stride], source, folder / name)

    tools = data / "m2cai16-tools"
    link_files(list(tools.glob("*/*.jpg")), tools, folder / "labelled")
    header, *rows = (tools / "tools.csv").read_text().splitlines()
    (folder / "labelled/tools.csv").write_text("\n".join([header, *rows[:: size.stride]]))
    (folder / "grid.toml").write_text(GRID)
    (folder / "case.mp4").symlink_to(make_archive().resolve() / "cholec18-0.mp4")
    curate_with_release([folder / "videos"], folder / "format-2")


def commands(folder: Path, size: Size) -> Iterator[tuple[str, str]]:
    """Yield each row's title and command. A command may need the results of those before it."""
    yield "`inspect`", "inspect videos"
    yield "`curate`", "curate videos -o out/dataset"
    yield "`curate`, with nothing to do", "curate videos -o out/dataset"
    yield "`pretrain`", f"pretrain out/dataset -o out {TRAINING}"
    yield "`run`, after those two", f"run videos -o out {TRAINING}"
    yield "`review --apply`", "review out/dataset --apply"

    dataset = lemonkit.open_dataset(folder / "out/dataset")
    [frame] = dataset.frames.take(dataset.rows("selected")[:1]).to_pylist()
    yield "`search`", f"search out/dataset --like {frame['video']}@{frame['time']} -n {size.count} -o found.csv"
    yield "`pick`", f"pick out/dataset -n {10 * size.count} -o to-label"
    yield "`export --images`", "export out/dataset --images frames"
    yield "`export --dataset`", "export out/dataset --dataset shared"
    yield "`export --videos`, of the frames found", "export out/dataset --videos clips --frames found.csv"
    yield "`embed`", f"embed {BACKBONE} out/dataset -o features"
    yield "`withdraw`", f"withdraw out/dataset {frame['video']}"
    yield "`migrate`", "migrate format-2"
    yield "`fit`", "fit examples -o inside.json"

    head = "scores/refitted-heads/table/label-linear"
    yield "`evaluate`", f"evaluate {BACKBONE} --benchmark table --data labelled/tools.csv -o scores"
    yield "`ablate`", "ablate grid.toml -o ablation"
    yield "`predict`", f"predict {BACKBONE} case.mp4 --head {head} --fps {size.fps} -o predicted"
    yield "`onnx`", f"onnx {BACKBONE} --head {head} -o exported"
    yield "`score phase`", "score phase --truth phases/truth --predicted phases/predicted"
    yield "`recipe show`", "recipe show adapt"
    yield "`plugins`", "plugins"


def describe(usage: ResourceUsage) -> str:
    """Return the time and the peak memory of a command as text."""
    return f"{usage.seconds:.1f} s, {usage.peak_bytes / 1e9:.1f} GB"


def measure_size(folder: Path, size: Size) -> dict[str, ResourceUsage]:
    """Run all commands in a new folder, and return what each used. Their output goes to its file `log`."""
    lay_out_inputs(folder, size)
    usages = {}
    with (folder / "log").open("w") as log:
        for title, command in commands(folder, size):
            usages[title] = measure_lemon(shlex.split(command), cwd=folder, stdout=log, stderr=subprocess.STDOUT)
            print(f"{folder.name}: {title}: {describe(usages[title])}", flush=True)
    return usages


def main() -> None:
    """Print the table of all commands."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this folder, and leave the outputs there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        columns = [measure_size(root / name, SIZES[name]) for name in options.sizes]

    print_header("Command", *options.sizes)
    for title in columns[0]:
        usages = [column[title] for column in columns]
        print_row([title, *map(describe, usages)])


if __name__ == "__main__":
    main()
