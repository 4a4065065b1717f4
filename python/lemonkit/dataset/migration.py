"""Brings a data set of format 1 or 2 to format 3, with neither its videos nor a model.

First files are only added, so the data set stays intact in its old format. Then the manifest changes. Last, what now
belongs in the private folder is deleted. Each stage can be repeated, so a migration that is killed resumes.
"""

import shutil
import tarfile
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lemon_core import VideoInfo
from lemonkit._io.files import PARTIAL_SUFFIX, atomic, copy_folder, discard, locked, read_json
from lemonkit._io.hashing import checksum, write_checksums
from lemonkit._io.progress import format_count, notice, progress_bar
from lemonkit.dataset.cases import case_columns, named_cases
from lemonkit.dataset.integrity import DamagedFileError
from lemonkit.dataset.manifest import load_manifest
from lemonkit.dataset.procedure_labels import deidentify_labels
from lemonkit.dataset.restoring import frames_before_selection, result_from_row, stored_frames_of, video_info_of
from lemonkit.dataset.results import EMBEDDINGS, MASK, SHARD, CurationReason, StepKind, VideoResult
from lemonkit.dataset.review import NOT_APPLIED
from lemonkit.dataset.run_records import copy_run_records_to_private_folder
from lemonkit.dataset.schema import (
    FORMAT,
    FRAMES_SCHEMA,
    REVIEW_FOLDER,
    RUN_RECORDS_FOLDER,
    SOURCES_FILE,
    VIDEOS_FOLDER,
    VideoRow,
    add_missing_columns,
)
from lemonkit.dataset.shards import StoredFrame, read_jpeg
from lemonkit.dataset.sources import Catalogue, Source, read_sources
from lemonkit.dataset.steps import INDEX, SCORES_FILE, SCREENING_FILE, StepCache, write_shard_index
from lemonkit.dataset.store import stored_videos
from lemonkit.dataset.verdicts import TIME_TOLERANCE, Verdict, verdict_span
from lemonkit.dataset.writer import DatasetWriter

# Files that formats 1 and 2 have beside a shard.
OLD_SHARD_INDEX = "index.npy"
OLD_PIXEL_HASHES = "looks.json"

# What format 3 does not have in the data set's folder, with the partial files of commands that were killed.
OBSOLETE_PATTERNS = (
    RUN_RECORDS_FOLDER,
    f".{RUN_RECORDS_FOLDER}.*",
    f".*{SOURCES_FILE}*",
    f"{VIDEOS_FOLDER}/.*",
    f"{VIDEOS_FOLDER}/*/.*",
    f"{VIDEOS_FOLDER}/*/*/.*",
    f"{REVIEW_FOLDER}/.*{PARTIAL_SUFFIX}",
    f"{VIDEOS_FOLDER}/*/{StepKind.FRAMES}-*/{OLD_SHARD_INDEX}",
    f"{VIDEOS_FOLDER}/*/{StepKind.FRAMES}-*/{OLD_PIXEL_HASHES}",
)


def migrate_dataset(path: Path) -> None:
    """Migrate a data set, or finish its migration. One of the current format stays as it is."""
    manifest = load_manifest(path)
    if manifest["format"] < FORMAT or "migrating" in manifest or (path / SOURCES_FILE).exists():
        with locked(path):
            _migrate(DatasetWriter(path))


def _migrate(writer: DatasetWriter) -> None:
    """Run the stages of a migration.

    Until it ends, the manifest's entry `migrating` says whether the verdicts are applied, since their key changes.
    """
    sources, catalogue = _move_sources_to_private_folder(writer)
    if writer.manifest["format"] < FORMAT:
        _migrate_videos_and_tables(writer, sources, catalogue)
    elif "migrating" not in writer.manifest:
        # It was copied over an older copy, whose private files are still in it.
        writer.update_manifest(migrating={"is_current": writer.review.is_applied(writer.manifest)})
    _migrate_review(writer, catalogue)
    _delete_private_data(writer)

    review_key = writer.review.key() if writer.review.is_applied(writer.manifest) else NOT_APPLIED
    writer.update_manifest(review=review_key, without=["migrating", "settled"])
    notice(f"{writer.path} now has format {FORMAT}. All that names or shows someone is in {writer.private}.")


def _move_sources_to_private_folder(writer: DatasetWriter) -> tuple[list[Source], Catalogue]:
    sources, catalogue = read_sources(writer.path)
    writer.write_sources(sources, catalogue)
    if (writer.path / SOURCES_FILE).exists():
        discard(writer.path / SOURCES_FILE)
    return sources, catalogue


def _migrate_videos_and_tables(writer: DatasetWriter, sources: list[Source], catalogue: Catalogue) -> None:
    """Give each video its checksums and its result, and then commit the tables and the manifest of format 3."""
    entries: dict[str, Any] = {"migrating": {"is_current": writer.review.is_applied(writer.manifest)}}
    if "settings" in writer.manifest:
        entries["settings"] = writer.manifest["settings"]  # setting them again takes the paths out
    withdrawn = writer.review.withdrawn_videos()
    stored = stored_videos(writer.path) - withdrawn

    has_tables = writer.tables.exists("videos") and writer.tables.exists("frames")
    if not (writer.manifest.get("recipe") and has_tables):
        for video in stored:
            _migrate_unlisted_video(writer.steps(video), None)
        writer.update_manifest(**entries, fingerprint=None)
        return

    old_rows, old_frames = _read_old_tables(writer)
    frames_of = _split_by_video(old_frames)
    listed = {row["video"]: row for row in old_rows if row["video"] not in withdrawn}
    rows = list(listed.values())
    if not writer.fingerprint:  # a kill may have left one table newer than the other
        rows = [row for row in rows if _tables_agree(writer.path, row, frames_of)]
    for video in stored - {row["video"] for row in rows}:
        _migrate_unlisted_video(writer.steps(video), listed.get(video))

    cases = case_columns(named_cases(sources, rows, catalogue), [row["video"] for row in rows], with_footage=())
    chunks = [old_frames.slice(0, 0)]
    with progress_bar("Migrating videos", len(rows)) as bar:
        for row in rows:
            frames = frames_of.get(row["video"]) if row["shard"] else None
            result = _migrate_video(writer.steps(row["video"]), row, frames, writer.manifest["recipe"])
            row.update(result.row())
            row["named_cases"] = cases[row["video"]]["named_cases"]
            row["procedures"] = deidentify_labels(row["procedures"] or [], catalogue)
            if frames is not None:
                index = frames.column_names.index("checksum")
                chunks.append(frames.set_column(index, "checksum", result.frame_rows()["checksum"]))
            bar.advance()

    new_frames = pa.concat_tables(chunks)
    if len(new_frames) != len(old_frames):
        entries["migrating"]["is_current"] = False  # a withdrawal was unfinished, and the row numbers have moved
    writer.commit(rows, {name: new_frames[name] for name in new_frames.column_names}, **entries)


def _read_old_tables(writer: DatasetWriter) -> tuple[list[VideoRow], pa.Table]:
    try:
        return writer.video_rows(), writer.tables.read("frames")
    except DamagedFileError as error:
        raise DamagedFileError(error.fault, "restore it from a copy, or else delete it and curate again") from None


def _split_by_video(frames: pa.Table) -> dict[str, pa.Table]:
    """Cut the frames table, which is ordered by video, into each video's rows."""
    counts = frames.group_by("video", use_threads=False).aggregate([("video", "count")])
    frames_of = {}
    start = 0
    for row in counts.to_pylist():
        frames_of[row["video"]] = frames.slice(start, row["video_count"])
        start += row["video_count"]
    return frames_of


def _tables_agree(dataset: Path, row: VideoRow, frames_of: dict[str, pa.Table]) -> bool:
    """Return whether the frames table points at the JPEGs of the shard that a video's row names."""
    if not row["shard"]:
        return True
    if row["video"] not in frames_of:
        return False
    try:
        in_shard = np.load((dataset / row["shard"]).with_name(OLD_SHARD_INDEX)).tolist()
    except (OSError, ValueError):
        return False
    locations = frames_of[row["video"]].select(["offset", "length"]).drop_null().to_pylist()
    in_table = [[location["offset"], location["length"]] for location in locations]
    return bool(in_shard == in_table)


def _migrate_video(steps: StepCache, row: VideoRow, frames: pa.Table | None, recipe: dict[str, Any]) -> VideoResult:
    """Give a video's steps their checksums, and write its result. What is already damaged gets none that holds."""
    step_names: dict[str, str] = {StepKind.SCREENING: _screening_step_of(steps, row)}
    info = _migrate_screening(steps.path_of(step_names[StepKind.SCREENING])) or video_info_of(row)
    if frames is not None:
        step_names[StepKind.ANALYSIS] = Path(row["embeddings"]).parent.name
        step_names[StepKind.FRAMES] = Path(row["shard"]).parent.name
        embeddings = _migrate_analysis(steps, step_names[StepKind.ANALYSIS], len(frames))
        stored = _migrate_shard(steps.path_of(step_names[StepKind.FRAMES]), frames, embeddings)
        frames = frames_before_selection(frames, stored)
    result = result_from_row(row, info, step_names, frames, recipe["filters"], recipe["embedder"])
    steps.write_result(result)
    return result


def _screening_step_of(steps: StepCache, row: VideoRow) -> str:
    """Return the name of a video's screening step, which the tables of format 1 do not have."""
    if row["mask"]:
        return Path(row["mask"]).parent.name
    mask = next(steps.folder.glob(f"{StepKind.SCREENING}-*/{MASK}"), None)
    return mask.parent.name if mask else f"{StepKind.SCREENING}-lost"


def _migrate_unlisted_video(steps: StepCache, row: VideoRow | None) -> None:
    """Write a result for a video that an earlier release left out of its tables, so that the next curation keeps it.

    Nothing records what made its steps, so it counts as seen by no filter. It gets no result if its steps are damaged,
    or if it has several of a kind and no `row` that says which are in use.
    """
    if row and row["mask"]:
        folders = [steps.folder / Path(row[column]).parent.name for column in ("mask", "embeddings", "shard")]
    else:
        kinds = (StepKind.SCREENING, StepKind.ANALYSIS, StepKind.FRAMES)
        candidates = [list(steps.folder.glob(f"{kind}-*")) for kind in kinds]
        if any(len(of_kind) != 1 for of_kind in candidates):
            return
        folders = [of_kind[0] for of_kind in candidates]
    screening_folder, analysis_folder, shard_folder = folders

    try:
        frames = _frames_from_steps(analysis_folder / SCORES_FILE, shard_folder / SHARD)
    except (pa.ArrowException, OSError, tarfile.TarError, ValueError):
        return
    info = _migrate_screening(screening_folder)
    if not info:
        return
    row = {
        "video": steps.video,
        **vars(info),
        "reason": None,
        "damage": [],
        "mask": screening_folder / MASK,
        "embeddings": analysis_folder / EMBEDDINGS,
        "shard": shard_folder / SHARD,
    }
    _migrate_video(steps, row, frames, recipe={"filters": [], "embedder": {}})


def _frames_from_steps(scores_file: Path, shard: Path) -> pa.Table:
    """Return a video's rows of the frames table, from its stored scores and the members of its shard."""
    scores = pq.read_table(scores_file)
    offsets = {}
    lengths = {}
    with tarfile.open(shard) as archive:
        for member in archive:
            number = int(Path(member.name).stem.rpartition("_")[2])  # from ID_NUMBER.jpg
            offsets[number] = member.offset_data
            lengths[number] = member.size

    numbers = range(len(scores))
    reasons = [None if number in offsets else CurationReason.SOURCE_GONE for number in numbers]
    columns = {
        "offset": pa.array([offsets.get(number) for number in numbers], pa.int64()),
        "length": pa.array([lengths.get(number) for number in numbers], pa.int32()),
        "reason": pa.array(reasons, pa.string()),
    }
    columns.update({name: scores[name] for name in scores.column_names})
    return add_missing_columns(pa.table(columns), FRAMES_SCHEMA)


def _migrate_screening(step: Path) -> VideoInfo | None:
    """Give a screening step its checksums and return the video's media info, or None if it is damaged."""
    try:
        info = VideoInfo(**read_json(step / SCREENING_FILE)["info"])
        with np.load(step / MASK) as arrays:
            arrays["mask"]  # reading it compares the zip file's checksum
        write_checksums(step)
    except Exception:  # JSON, NumPy and zip each raise different ones
        return None
    return info


def _migrate_analysis(steps: StepCache, name: str, sampled_count: int) -> NDArray[np.float16] | None:
    """Copy an analysis step into the private folder and return its embeddings, or None if they are damaged."""
    old_folder = steps.folder / name
    try:
        embeddings: NDArray[np.float16] = np.load(old_folder / EMBEDDINGS)
    except (FileNotFoundError, ValueError, EOFError, SyntaxError, TokenError):
        return None
    if embeddings.ndim != 2 or len(embeddings) != sampled_count:
        return None
    norms = np.linalg.norm(embeddings.astype(np.float32), axis=1)
    if not np.allclose(norms, 1, atol=2e-3):
        return None
    with atomic(steps.path_of(name)) as partial:
        shutil.copytree(old_folder, partial)
        write_checksums(partial)
    return embeddings


def _migrate_shard(step: Path, frames: pa.Table, embeddings: NDArray[np.float16] | None) -> list[StoredFrame]:
    """Take the checksum of each JPEG, and give the shard its index and the embeddings of its frames."""
    stored = []
    for frame in stored_frames_of(frames, step / SHARD):
        try:
            jpeg = read_jpeg(frame.shard, frame.offset, frame.length)
        except DamagedFileError as error:
            notice(f"{error.fault}.")
            jpeg = b"no JPEG has this checksum"
        stored.append(replace(frame, checksum=checksum(jpeg)))

    if step.exists() and embeddings is not None:
        write_shard_index(step, stored, embeddings)
        write_checksums(step, SHARD, INDEX, EMBEDDINGS)
    return stored


def _migrate_review(writer: DatasetWriter, catalogue: Catalogue) -> None:
    """Give the review's files their checksums, de-identify its labels, and limit each "keep" to the frames shown."""
    review = writer.review
    voided_count = 0
    for video in review.reviewed_videos():
        times = review.sampled_times(video)
        with review.edit(video) as verdicts:
            for index, verdict in enumerate(verdicts):
                if verdict.procedures:
                    labels = deidentify_labels(verdict.procedures, catalogue)
                    verdicts[index] = verdict.model_copy(update={"procedures": labels})
                elif verdict.lacks_shown_frames and not _matches_sampling(verdict, times):
                    verdicts[index] = verdict.model_copy(update={"shown": []})
                    voided_count += 1
                    writer.update_manifest(migrating={"is_current": False})
    if voided_count:
        notice(
            f'{format_count(voided_count, "verdict")} of "keep" no longer keep any frame. The sampling has changed '
            "since they were given, so it is not known which frames were shown."
        )
    if review.withdrawn_videos():
        review.withdraw([])  # this writes the list again, with a checksum
    for name in review.fitted_filters():
        review.write_weights_checksum(name)


def _matches_sampling(verdict: Verdict, times: NDArray[np.float64] | None) -> bool:
    """Return whether the review page would give a "keep" this span for the frames that are sampled now."""
    if times is None or verdict.span is None:
        return False
    spanned = np.flatnonzero(verdict.spans(times))
    if not len(spanned):
        return False
    span = verdict_span(times, spanned[0], spanned[-1], "keep")
    return bool(np.allclose(span, verdict.span, rtol=0, atol=10 * TIME_TOLERANCE))


def _delete_private_data(writer: DatasetWriter) -> None:
    """Take out of the data set's folder all that may name or show someone."""
    copy_run_records_to_private_folder(writer.path)
    for video in writer.review.withdrawn_videos() & stored_videos(writer.path):
        writer.steps(video).erase()
    for step in list(writer.path.glob(f"{VIDEOS_FOLDER}/*/{StepKind.ANALYSIS}-*")):
        private_step = writer.private / step.relative_to(writer.path)
        if not private_step.exists():
            copy_folder(step, private_step)
        discard(step)
    for pattern in OBSOLETE_PATTERNS:
        for path in list(writer.path.glob(pattern)):
            discard(path)
