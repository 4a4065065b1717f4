"""Times a resume with nothing to do, and the start of training, on SYNTHETIC records of up to EndoDINO's size.

python benchmarks/bookkeeping.py [VIDEOS...]

One clip of 77 frames is curated. Every video then gets a file, rows in the tables, and a link to that clip's steps.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from common import print_header, print_row
from lemonkit._io.hashing import key_of
from lemonkit.curation.ingest.cuts import Comparison
from lemonkit.curation.ingest.labels import LabelGuesser
from lemonkit.curation.video.process import step_keys
from lemonkit.dataset import DatasetWriter, Verdicts, read_sources, stored_settings
from lemonkit.plugins.filters import LabelFilter
from lemonkit.recipes import load_recipe
from lemonkit.runs.layout import INDEX_FOLDER, METRICS_FILE, TRAININGS_FOLDER
from usage import LEMON

CURATION_OPTIONS = [
    "--set=curate.embedder=random:test_vit",
    '--set=curate.filters=["titles", "blank"]',
    "--set=curate.select.share=1",
    "--set=curate.select.duplicate_threshold=1",
]
TRAINING_OPTIONS = ["--backbone=random:test_vit", "--steps=100000", "--batch-size=4", "--set=backbone.random.size=64"]
FRAMES_PER_VIDEO = 77
MAX_VIDEOS_TO_RESELECT = 13_000  # one more video is timed only up to this size


@dataclass(frozen=True)
class CommandCost:
    """The time that a command took, the peak memory of its main process, and what it printed."""

    seconds: float
    peak_bytes: int
    output: str

    def cell(self) -> str:
        """Return the time and the memory as one cell of the table."""
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def make_clip(pattern: str, path: Path) -> None:
    """Write a clip of one of FFmpeg's test patterns."""
    command = f"ffmpeg -v error -f lavfi -i {pattern}=s=96x64:r=1:d={FRAMES_PER_VIDEO} -pix_fmt yuv420p"
    subprocess.run([*command.split(), path], check=True)


def synthesise_dataset(folder: Path, video_count: int) -> None:
    """Write `folder/videos`, and a `folder/dataset` that is up to date with them."""
    videos = folder / "videos"
    dataset = folder / "dataset"
    videos.mkdir(parents=True)
    make_clip("testsrc2", videos / "clip.mp4")
    subprocess.run([*LEMON, "curate", videos, "-o", dataset, *CURATION_OPTIONS], check=True, capture_output=True)

    writer = DatasetWriter(dataset)
    video_ids = sorted(key_of(number) for number in range(video_count))
    replicate_sources(writer, video_ids, folder)
    replicate_tables(writer, video_ids)
    writer.write_cuts(dict.fromkeys(itertools.pairwise(video_ids), Comparison.SAME_FORMAT))  # the files are numbered

    keys = step_keys(load_recipe(settings=stored_settings(dataset)).curation())
    state = writer.store.state(video_ids[0], keys, Verdicts().as_json(), has_file=True)
    writer.write_verified_state(keys.tables(writer.manifest, None), dict.fromkeys(video_ids, state))


def replicate_sources(writer: DatasetWriter, video_ids: Sequence[str], folder: Path) -> None:
    """Replace the data set's one clip by an empty file for each video, whose steps are links to the clip's."""
    [clip], catalogue = read_sources(writer.path)
    assert clip.video
    clip_steps = writer.steps(clip.video)
    steps_folder = clip_steps.folder.rename(folder / "steps")
    private_steps_folder = clip_steps.private_folder.rename(folder / "private steps")
    clip.path.unlink()

    guesser = LabelGuesser([LabelFilter.create("titles")])
    sources = []
    for number, video in enumerate(video_ids):
        path = folder / f"videos/case-{number // 100}/{number}.mp4"
        path.parent.mkdir(exist_ok=True)
        path.touch()
        writer.steps(video).folder.symlink_to(steps_folder)
        writer.steps(video).private_folder.symlink_to(private_steps_folder)
        source = replace(clip, path=path, size=0, modified_ns=path.stat().st_mtime_ns, video=video)
        sources.append(guesser.with_guess(source))
    writer.write_sources(sources, catalogue)


def replicate_tables(writer: DatasetWriter, video_ids: Sequence[str]) -> None:
    """Replace the clip's rows in both tables by a copy for each video."""
    [clip_row] = writer.video_rows()
    clip_id = clip_row["video"]
    columns_with_id = [column for column, value in clip_row.items() if clip_id in str(value)]
    rows = []
    for video in video_ids:
        renamed = {column: clip_row[column].replace(clip_id, video) for column in columns_with_id}
        rows.append(clip_row | renamed)

    frames = writer.tables.read("frames").take(np.tile(np.arange(FRAMES_PER_VIDEO), len(video_ids)))
    video_of_frame = np.arange(len(video_ids)).repeat(FRAMES_PER_VIDEO)
    frames = frames.set_column(0, "video", pa.array(video_ids).take(video_of_frame))
    writer.commit(rows, {name: frames[name] for name in frames.column_names})


def private_memory(process: psutil.Process) -> int:
    """Return a process's resident bytes without mapped files, which the system can drop."""
    memory = process.memory_info()
    return int(memory.rss - memory.shared)


def measure_command(arguments: Sequence[str | Path], until: Callable[[], bool] = lambda: False) -> CommandCost:
    """Run a `lemon` command to its end, or kill it once `until` returns true."""
    peak_bytes = 0
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([*LEMON, *arguments], stdout=log, stderr=log)
        while process.poll() is None and not until():
            peak_bytes = max(peak_bytes, private_memory(process))
            time.sleep(0.02)
        seconds = time.monotonic() - start
        exit_status = process.poll()
        if exit_status is None:
            process.kill()
        log.seek(0)
        output = log.read()
    assert not exit_status, output
    return CommandCost(seconds, peak_bytes, output)


def measure_one_more_video(folder: Path, curate: Sequence[str | Path]) -> CommandCost:
    """Add a clip, with near-duplicates set aside so that there is a selection to make."""
    make_clip("testsrc", folder / "videos/one-more.mp4")
    return measure_command([*curate, "--set=curate.select.duplicate_threshold=0.99"])


def measure_size(folder: Path, video_count: int) -> None:
    """Print the row for a data set of this many videos."""
    synthesise_dataset(folder, video_count)
    frame_count = video_count * FRAMES_PER_VIDEO
    curate: list[str | Path] = ["curate", folder / "videos", "-o", folder / "dataset", *CURATION_OPTIONS]
    resume = measure_command(curate)
    assert "up to date" in resume.output
    assert f"{frame_count:,} selected" in resume.output

    run = folder / "run"

    def has_taken_a_step() -> bool:
        return any(log.stat().st_size for log in run.glob(f"{TRAININGS_FOLDER}/*/{METRICS_FILE}"))

    first_step = measure_command(["pretrain", folder / "dataset", "-o", run, *TRAINING_OPTIONS], has_taken_a_step)
    index_bytes = sum(file.stat().st_size for file in run.glob(f"{TRAININGS_FOLDER}/*/{INDEX_FOLDER}/*"))

    cells = [f"{video_count:,}", f"{frame_count:,}", resume.cell(), first_step.cell(), f"{index_bytes / 1e9:.2f} GB"]
    if video_count <= MAX_VIDEOS_TO_RESELECT:
        cells.append(measure_one_more_video(folder, curate).cell())
    print_row(cells)


def main() -> None:
    """Print a row for each number of videos."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="*", type=int, default=[1, 13_000, 130_000])
    video_counts = parser.parse_args().videos
    print_header("Videos", "Frames", "Resume", "To the first training step", "Mapped index", "One more video")
    for video_count in video_counts:
        with tempfile.TemporaryDirectory() as scratch:
            measure_size(Path(scratch).resolve(), video_count)


if __name__ == "__main__":
    main()
