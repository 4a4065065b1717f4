"""Takes every video through its steps, then commits the data set."""

import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import lemon_core as lc
from lemonkit.curation.cases import case_ids, catalogued
from lemonkit.curation.config import Curation
from lemonkit.curation.footage import Embedder
from lemonkit.curation.inputs import GONE, UNREADABLE, gather_sources
from lemonkit.curation.labelling import labels_of, with_guess
from lemonkit.curation.tables import frame_columns, video_row
from lemonkit.curation.video import CuratedVideo, VideoJob
from lemonkit.dataset import Catalogue, Dataset, DatasetWriter, Review, Source, open_as_stored, read_sources
from lemonkit.errors import LemonError
from lemonkit.files import content_key, key_of, locked
from lemonkit.plugins.filters import LabelFilter
from lemonkit.progress import Bar, notice, progress_bar
from lemonkit.tabular import folded

SAVE_SOURCES_EVERY = 30  # seconds; ids that are not saved by a kill cost their hashing again
WITHDRAWN = "withdrawn"


def curate_videos(
    inputs: Sequence[Path],
    output: Path,
    curation: Curation,
    device: str,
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
        reviewed, curation = review.key(), curation.taught_by(review)
        videos = _Pass(writer, review, curation, device, sources, catalogue).run()
        # Verdicts must take effect even if they leave nothing.
        if not any(video.kept.any() for video in videos) and not (reviewed and any(video.frames for video in videos)):
            raise LemonError(f"no frame was kept from {', '.join(map(str, inputs or [output]))}: {_why(videos)}")

        recipe, rows = curation.record(), _video_rows(videos, sources, review)
        fingerprint = key_of(recipe, [video.key for video in videos], rows)
        description = {"fingerprint": fingerprint, "recipe": recipe, "settings": curation.settings, "review": reviewed}
        if fingerprint == writer.manifest["fingerprint"]:
            notice("The data set is up to date.")
            writer.describe(**description)
        else:
            writer.commit(rows, frame_columns(videos, curation.options.select, curation.seed, output), **description)
        for video in videos:
            video.steps.remove_unused()
    return open_as_stored(output)


def _video_rows(videos: Sequence[CuratedVideo], sources: Sequence[Source], review: Review) -> list[dict[str, Any]]:
    cases, copies = case_ids(sources), defaultdict(list)
    for source in sorted(sources, key=lambda source: source.path):
        copies[source.video].append(source)
    ids = (video.steps.video for video in videos)
    return [
        video_row(video, cases[name], labels_of(copies[name], review.verdicts(name)))
        for video, name in zip(videos, ids, strict=True)
    ]


class _Pass:
    """One pass over the sources. It fills in their ids, labels and errors, and keeps the sources table current."""

    def __init__(
        self,
        writer: DatasetWriter,
        review: Review,
        curation: Curation,
        device: str,
        sources: list[Source],
        catalogue: Catalogue,
    ) -> None:
        self._writer, self._review, self._curation = writer, review, curation
        self._embedder, self._sources, self._catalogue = Embedder(curation.embedder, device), sources, catalogue
        self._withdrawn_videos, self._withdrawn_cases = review.withdrawn(), set(map(folded, catalogue.withdrawn_cases))
        self._videos: dict[str, CuratedVideo] = {}

    def run(self) -> list[CuratedVideo]:
        """The videos, by id, so that the data set depends on neither names nor order."""
        # Known videos first: they take no time, and would spoil the estimate of what is left.
        # Lost files last: one may turn up under another name.
        ranks = [(source.error == GONE, source.video is None) for source in self._sources]
        order = sorted(range(len(ranks)), key=ranks.__getitem__)
        seconds = [0 if source.video else max(source.duration, 1) for source in self._sources]
        seconds = seconds if any(seconds) else [max(source.duration, 1) for source in self._sources]
        saved = time.monotonic()
        try:
            with progress_bar("Curating videos", sum(seconds)) as bar, warnings.catch_warnings():
                warnings.simplefilter("ignore", lc.DamagedVideoWarning)  # it is recorded, and reported below
                for number in order:
                    start = bar.done
                    self._sources[number] = self._visit(self._identified(self._sources[number]), bar, seconds[number])
                    bar.move_to(start + seconds[number])
                    if time.monotonic() - saved > SAVE_SOURCES_EVERY:
                        self._save()
                        saved = time.monotonic()
            self._drop_withdrawn_cases()
        finally:
            self._save()
        return [self._videos[video] for video in sorted(self._videos)]

    def _identified(self, source: Source) -> Source:
        try:
            return source if source.video or source.error else replace(source, video=content_key(source.path))
        except OSError as error:
            return replace(source, error=error.strerror)

    def _visit(self, source: Source, bar: Bar, seconds: float) -> Source:
        if not source.video:
            notice(f"Skipped {source.path}: {source.error}")
            return source
        if source.video in self._withdrawn_videos or folded(source.case or "") in self._withdrawn_cases:
            return replace(source, error=WITHDRAWN)
        source = with_guess(source, self._curation.of_kind(LabelFilter))
        assert source.video
        if source.video in self._videos:
            return source
        steps, verdicts, start = self._writer.video(source.video), self._review.verdicts(source.video), bar.done
        try:
            job = VideoJob(source, steps, verdicts, self._curation, self._embedder)
            self._videos[source.video] = video = job.run(lambda time: bar.move_to(start + min(time, seconds)))
        except UNREADABLE as error:
            notice(f"Skipped {source.path}: {error.cause}")
            return replace(source, error=error.cause)
        if spans := ", ".join(f"{begin:.1f}-{end:.1f} s" for begin, end in video.damage):
            notice(f"Damaged {source.path}: {spans}; what could be saved is used")
        return source

    def _drop_withdrawn_cases(self) -> None:
        """Only now is it known which files share a case with a withdrawn one."""
        cases = case_ids(self._sources)
        withdrawn = {cases[source.video] for source in self._sources if source.video and source.error == WITHDRAWN}
        for number, source in enumerate(self._sources):
            if source.video and cases[source.video] in withdrawn:
                self._sources[number] = replace(source, error=WITHDRAWN)
                self._videos.pop(source.video, None)
                self._writer.erase(source.video)

    def _save(self) -> None:
        self._writer.write_sources(self._sources, self._catalogue)


def _why(videos: Sequence[CuratedVideo]) -> str:
    whole = Counter(video.reason for video in videos if video.reason)
    tables = [video.frames for video in videos if video.frames and not video.reason]
    frames = Counter(reason for table in tables for reason in table["reason"].to_pylist())
    causes = [f"{count} video{'s' * (count > 1)} rejected as {reason}" for reason, count in whole.items()]
    causes += [f"{count} frame{'s' * (count > 1)} rejected as {reason}" for reason, count in frames.items()]
    return ", ".join(causes) or "no video could be read"
