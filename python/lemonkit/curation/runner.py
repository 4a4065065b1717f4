"""Takes every video through its steps, then commits the data set."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lemonkit.curation.cases import case_ids, catalogued
from lemonkit.curation.config import Curation
from lemonkit.curation.executors import ExecutionOptions, Executor, local_executor
from lemonkit.curation.inputs import gather_sources
from lemonkit.curation.labelling import labels_of
from lemonkit.curation.on_ray import RayExecutor
from lemonkit.curation.tables import frame_columns, video_row
from lemonkit.curation.video import SOURCE_GONE, CuratedVideo
from lemonkit.curation.visits import WITHDRAWN, Visits
from lemonkit.dataset import (
    Dataset,
    DatasetWriter,
    Review,
    Source,
    Verdicts,
    VideoSteps,
    open_as_stored,
    read_sources,
    settled_videos,
)
from lemonkit.errors import LemonError
from lemonkit.files import key_of, locked
from lemonkit.progress import counted, notice

Facts = dict[str, dict[str, Any]]  # by video: the columns of its row that do not come from its pixels


def curate_videos(
    inputs: Sequence[Path],
    output: Path,
    curation: Curation,
    device: str,
    execution: ExecutionOptions,
    table: Path | None = None,
    case_pattern: str | None = None,
) -> Dataset:
    """Add the videos under `inputs` to the data set at `output`, doing only what has not been done."""
    known, earlier = read_sources(output)
    sources, catalogue = catalogued(gather_sources(inputs, known, output), earlier, table, case_pattern)
    with locked(output):
        if read_sources(output) != (known, earlier):
            raise LemonError(f"{output}: another command has just changed it; run this one again")
        writer, review = DatasetWriter(output), Review(output)
        curation.announce_changes_to(output)
        reviewed, curation = review.key(), curation.taught_by(review)
        rules = curation.rules(review)
        if not (settled := settled_videos(output, rules)):
            writer.settle(None)
        with closing(_executor(execution, curation, device, sources)) as executor:
            visits = Visits(writer, curation, executor, sources, catalogue)
            visits.visit_all(but=settled)
            if settled and not visits.videos and _facts(visits.skipped, sources, review) == settled:
                notice("The data set is up to date.")
                writer.describe(settings=curation.settings)
                return open_as_stored(output)
            visits.visit_skipped()

        if writer.manifest.get("review") != reviewed:
            _obey_verdicts_on(writer.listed_videos() - visits.videos.keys(), output, review)
        # In order of id, so that the data set depends on neither names nor timing.
        videos = [video for _, video in sorted(visits.videos.items())]
        # Verdicts must take effect even if they leave nothing.
        if not any(video.kept.any() for video in videos) and not (reviewed and any(video.frames for video in videos)):
            where = ", ".join(map(str, inputs or [output]))
            raise LemonError(f"no frame was kept from {where}: {_why(videos, sources)}")
        facts = _facts(visits.videos, sources, review)
        rows = [video_row(video, facts[video.steps.video]) for video in videos]
        description = {"recipe": curation.record(), "settings": curation.settings, "review": reviewed}
        _commit(writer, videos, rows, curation, description)
        if outdated := sum(video.is_outdated for video in videos):
            notice(f"An earlier release's masks stay on {counted(outdated, 'video')}, until the files come back.")
        # A file that comes back may give frames that could not be had without it.
        lacking = (pc.any(pc.equal(video.frames["reason"], SOURCE_GONE)).as_py() for video in videos if video.frames)
        if not (outdated or any(lacking)):
            writer.settle(rules)
    return open_as_stored(output)


def _executor(options: ExecutionOptions, curation: Curation, device: str, sources: Sequence[Source]) -> Executor:
    if options.executor == "ray":
        return RayExecutor(options, curation)
    # A few new videos get all the cores between them.
    return local_executor(
        options, curation, device, sum(not (own.video or own.error) for own in sources) or len(sources)
    )


def _obey_verdicts_on(set_aside: Collection[str], output: Path, review: Review) -> None:
    """Their shards could not be made again, and may show what a reviewer has just rejected."""
    for video in set_aside:
        if any(verdict.action in ("reject", "box") for verdict in review.verdicts(video)):
            VideoSteps(output, video).discard_shards()


def _commit(
    writer: DatasetWriter,
    videos: Sequence[CuratedVideo],
    rows: list[dict[str, Any]],
    curation: Curation,
    description: dict[str, Any],
) -> None:
    fingerprint = key_of(description["recipe"], [video.key for video in videos], rows)
    # A shard that was made again may differ in its bytes.
    places = [video.frames.select(["offset", "length"]) for video in videos if video.frames]
    if fingerprint == writer.manifest.get("fingerprint") and writer.has_places(pa.concat_tables(places)):
        notice("The data set is up to date.")
        writer.describe(**description)
    else:
        columns = frame_columns(videos, curation.options.select, curation.seed, writer.path)
        writer.commit(rows, columns, fingerprint=fingerprint, **description)
    for video in videos:
        video.steps.remove_unused()


def _facts(videos: Collection[str], sources: Sequence[Source], review: Review) -> Facts:
    cases, copies, judged = case_ids(sources), defaultdict(list), set(review.videos())
    for source in sources:
        copies[source.video].append(source)
    facts = {}
    for video in videos:
        verdicts = review.verdicts(video) if video in judged else Verdicts()
        labels = labels_of(sorted(copies[video], key=lambda source: source.path), verdicts)
        facts[video] = {"case": cases[video], "procedures": list(labels.procedures), "robotic": labels.robotic}
    return facts


def _why(videos: Sequence[CuratedVideo], sources: Sequence[Source]) -> str:
    whole = Counter(video.reason for video in videos if video.reason)
    tables = [video.frames for video in videos if video.frames and not video.reason]
    frames = Counter(reason for table in tables for reason in table["reason"].to_pylist())
    causes = [f"{counted(count, 'video')} rejected as {reason}" for reason, count in whole.items()]
    causes += [f"{counted(count, 'frame')} rejected as {reason}" for reason, count in frames.items()]
    if withdrawn := sum(source.error == WITHDRAWN for source in sources):
        causes.append(f"{counted(withdrawn, 'file')} withdrawn")
    return ", ".join(causes) or "no video could be read"
