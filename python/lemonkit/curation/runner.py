"""Takes every video through its steps, then commits the data set."""

import time
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import lemon_core as lc
from lemonkit.curation.config import Curation
from lemonkit.curation.footage import Embedder
from lemonkit.curation.inputs import gather_sources
from lemonkit.curation.tables import frame_columns, video_row
from lemonkit.curation.video import CuratedVideo, UnusableSourceError, VideoJob
from lemonkit.dataset import Dataset, DatasetWriter, Source, open_dataset
from lemonkit.errors import LemonError
from lemonkit.files import content_key, key_of, locked
from lemonkit.progress import Bar, notice, progress_bar

SAVE_SOURCES_EVERY = 30  # seconds; ids that are not saved by a kill cost their hashing again


def curate_videos(inputs: Sequence[Path], output: Path, curation: Curation, device: str) -> Dataset:
    """Add the videos under `inputs` to the data set at `output`, doing only what has not been done."""
    sources = gather_sources(inputs, DatasetWriter.known_sources(output), output)
    with locked(output):
        writer = DatasetWriter(output)
        videos = _Pass(writer, curation, Embedder(curation.embedder, device), sources).run()
        if not any(len(video.places) for video in videos):
            raise LemonError(f"no frame was kept from {', '.join(map(str, inputs))}: {_why_nothing(videos)}")

        recipe = curation.record()
        fingerprint = key_of(recipe, [(video.steps.video, video.key) for video in videos])
        if fingerprint == writer.fingerprint:
            notice("The data set is up to date.")
        else:
            frames = frame_columns(videos, curation, output)
            writer.commit(fingerprint, recipe, [video_row(video) for video in videos], frames)
        for video in videos:
            video.steps.remove_unused()
    return open_dataset(output)


class _Pass:
    """One pass over the sources. It fills in their ids and errors, and keeps the sources table current."""

    def __init__(self, writer: DatasetWriter, curation: Curation, embedder: Embedder, sources: list[Source]) -> None:
        self._writer, self._curation, self._embedder, self._sources = writer, curation, embedder, sources
        self._videos: dict[str, CuratedVideo] = {}

    def run(self) -> list[CuratedVideo]:
        """The videos, by id, so that the data set depends on neither names nor order."""
        # Known videos first: they take no time, and would spoil the estimate of what is left.
        order = sorted(range(len(self._sources)), key=lambda number: self._sources[number].video is None)
        seconds = [0 if source.video else max(source.duration, 1) for source in self._sources]
        seconds = seconds if any(seconds) else [max(source.duration, 1) for source in self._sources]
        saved = time.monotonic()
        try:
            with progress_bar("Curating videos", sum(seconds)) as bar, warnings.catch_warnings():
                warnings.simplefilter("ignore", lc.DamagedVideoWarning)  # it is recorded, and reported below
                for number in order:
                    self._visit(number, bar, seconds[number])
                    if time.monotonic() - saved > SAVE_SOURCES_EVERY:
                        self._save()
                        saved = time.monotonic()
        finally:
            self._save()
        return [self._videos[video] for video in sorted(self._videos)]

    def _visit(self, number: int, bar: Bar, seconds: float) -> None:
        source, start = self._sources[number], bar.done
        if not source.video and not source.error:
            try:
                source = self._sources[number] = replace(source, video=content_key(source.path))
            except OSError as error:
                source = replace(source, error=error.strerror)
        if not source.video:
            notice(f"Skipped {source.path}: {source.error}")
        elif source.video not in self._videos:
            job = VideoJob(source, self._writer.video(source.video), self._curation, self._embedder)
            try:
                self._videos[source.video] = video = job.run(lambda time: bar.move_to(start + min(time, seconds)))
                if spans := ", ".join(f"{begin:.1f}-{end:.1f} s" for begin, end in video.analysis.damage):
                    notice(f"Damaged {source.path}: {spans}; what could be saved is used")
            except (lc.VideoError, UnusableSourceError) as error:
                source = replace(source, error=getattr(error, "cause", str(error)))
                notice(f"Skipped {source.path}: {source.error}")
        self._sources[number] = source
        bar.move_to(start + seconds)

    def _save(self) -> None:
        self._writer.write_sources(sorted(self._sources, key=lambda source: (source.path, source.modified_ns)))


def _why_nothing(videos: Sequence[CuratedVideo]) -> str:
    whole = Counter(video.screened.reason for video in videos if video.screened.reason)
    frames = Counter(reason for video in videos for reason in video.reasons)
    causes = [f"{count} video{'s' * (count > 1)} rejected as {reason}" for reason, count in whole.items()]
    causes += [f"{count} frame{'s' * (count > 1)} rejected as {reason}" for reason, count in frames.items()]
    return ", ".join(causes) or "no video could be read"
