"""Exports whole videos, in the layout of LEMON's curation (Che et al., 2025), or clips around chosen frames."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lemonkit._io.files import UnusableFileError, atomic, write_json
from lemonkit._io.hashing import key_of
from lemonkit._io.images import RGBImage
from lemonkit._io.video_encoding import encode_video, require_ffmpeg
from lemonkit.curation.config import Curation
from lemonkit.curation.export.folder import Exporter, ExportItem, name_of
from lemonkit.curation.export.footage import Footage, OutputFrame, Piece, Span
from lemonkit.curation.export.manifest import ManifestEntry
from lemonkit.curation.export.subset import Subset
from lemonkit.curation.ingest.sources import is_unchanged, open_source
from lemonkit.curation.video.embedder import Embedder
from lemonkit.curation.video.stereo import one_eye_of
from lemonkit.dataset import Dataset, VideoRow, read_sources
from lemonkit.plugins.filters import FrameFilter, RegionFilter

MAX_FPS = 120
NOTHING_PASSES = "no frame passes once those between the samples are checked"


class VideoExporter(Exporter):
    """Writes each video from its file, with a JSON file of its frames. The pieces of a recording become one video."""

    kind = "videos"
    suffixes: ClassVar[Sequence[str]] = (".mp4", ".json")
    table_file = "videos.csv"
    table_header = ("file", "video", "case", "start", "end")

    def __init__(self, dataset: Dataset, subset: Subset, curation: Curation, device: str, every: int) -> None:
        require_ffmpeg()
        super().__init__(dataset, subset)
        self.checked_every: int = every
        self._curation = curation.with_fitted_weights(dataset.review)
        self._embedder = Embedder(curation.embedder, device)
        sources, _ = read_sources(dataset.path)
        self._sources = {source.video: source for source in sources if is_unchanged(source)}
        self._starts = {number: start for starts in dataset.recordings for number, start in starts.items()}

    def items(self, rows: Mapping[int, VideoRow]) -> list[ExportItem]:
        """Join consecutive pieces that have one size, and leave out images, which have no frame rate."""

        def format_of(number: int) -> tuple[object, ...] | None:
            row = rows.get(number)
            if row is None or not row["fps"] or not row["shard"]:
                return None
            return row["width"], row["height"], self.has_input(row)

        whole_videos = [[number] for number in rows if number not in self._starts]
        items: list[ExportItem] = []
        for pieces in [*whole_videos, *map(list, self.dataset.recordings)]:
            for piece_format, numbers in itertools.groupby(pieces, format_of):
                if piece_format:
                    items.append({number: rows[number] for number in numbers})
        return [item for item in items if any(row["video"] in self.subset.videos for row in item.values())]

    def has_input(self, row: VideoRow) -> bool:
        """Tell whether the video's file is there, unchanged."""
        return row["video"] in self._sources

    def key(self, item: ExportItem) -> str:
        """Return a key of the videos' shards, the filters that check them, and the reviewer's verdicts."""
        shards = [row["shard"] for row in item.values()]
        verdicts = [self.dataset.review.verdicts(row["video"]).overrides().as_json() for row in item.values()]
        return key_of(*shards, self._curation.records(FrameFilter, RegionFilter), self.checked_every, *verdicts)

    def write(self, item: ExportItem, folder: Path) -> ManifestEntry:
        """Write one video. Its count of frames includes black ones."""
        footage = self._open(item)
        written = _write_video(footage.frames(), footage, folder, name_of(item))
        if written is None:
            raise UnusableFileError(NOTHING_PASSES)
        return {"frames": written.pop("frames"), "files": [written]}

    def table_rows(self, item: ExportItem, entry: ManifestEntry) -> Iterator[Sequence[object]]:
        """Yield each file, with its first video, its case, and its span from the start of that video."""
        first = next(iter(item.values()))
        for file in entry.get("files", [{"file": f"{name_of(item)}.mp4"}]):  # earlier releases noted no span
            yield file["file"], first["video"], first["case"], file.get("start"), file.get("end")

    def _open(self, item: ExportItem) -> Footage:
        pieces = []
        for (number, row), start in zip(item.items(), self._starts_within(item), strict=True):
            file = open_source(self._sources[row["video"]], self._curation.readers, self._curation.options.short_side)
            verdicts = self.dataset.review.verdicts(row["video"]).overrides()
            pieces.append(Piece(number, one_eye_of(file, row["stereo"]), start, verdicts))
        fps = min(next(iter(item.values()))["fps"], MAX_FPS)
        return Footage(self.dataset, pieces, fps, self.checked_every, self._curation, self._embedder)

    def _starts_within(self, item: ExportItem) -> list[float]:
        """Return the time at which each of an item's videos begins, from the start of the first."""
        starts = [self._starts.get(number, 0.0) for number in item]
        return [start - starts[0] for start in starts]


class ClipExporter(VideoExporter):
    """Writes a folder for each video, with clips that reach `seconds` before and after each chosen frame."""

    kind = "clips"
    suffixes = ("",)

    def __init__(
        self, dataset: Dataset, subset: Subset, curation: Curation, device: str, every: int, seconds: float
    ) -> None:
        super().__init__(dataset, subset, curation, device, every)
        self._seconds = seconds
        self._times = dataset.column("time").to_numpy()

    def is_complete(self, path: Path, entry: ManifestEntry) -> bool:
        """Tell whether a video's folder has all its clips."""
        return len(list(path.glob("*.mp4"))) == len(entry["files"])

    def key(self, item: ExportItem) -> str:
        """Return a key that also has the clips' length."""
        return key_of(super().key(item), self._seconds)

    def write(self, item: ExportItem, folder: Path) -> ManifestEntry:
        """Write one video's clips, each named by the millisecond at which its span begins."""
        footage = self._open(item)
        name = name_of(item)
        files = []
        with atomic(folder / name) as partial:
            partial.mkdir()
            for span in self._spans(item):
                written = _write_video(footage.frames(span), footage, partial, f"{name}_{round(1000 * span[0]):09d}")
                if written:
                    files.append(written | {"file": f"{name}/{written['file']}"})
            if not files:
                raise UnusableFileError(NOTHING_PASSES)
        return {"frames": sum(file.pop("frames") for file in files), "files": files}

    def _spans(self, item: ExportItem) -> list[Span]:
        """Return the spans around an item's chosen frames. Those that overlap are joined."""
        spans: list[Span] = []
        for number, start in zip(item, self._starts_within(item), strict=True):
            rows = self.dataset.rows_of(number)
            for time in (start + self._times[rows][self.subset.frames[rows]]).tolist():
                first = max(time - self._seconds, 0)
                if spans and first <= spans[-1][1]:
                    first, _ = spans.pop()
                spans.append((first, time + self._seconds))
        return spans


def _write_video(frames: Iterator[OutputFrame], footage: Footage, folder: Path, name: str) -> dict[str, Any] | None:
    """Write frames as NAME.mp4 and NAME.json, and return the file's name, span and length, if there are any."""
    first = next(frames, None)
    if first is None:
        return None
    width, height = footage.size
    black = np.zeros((height, width, 3), np.uint8)
    annotations = {}
    times = []

    def images() -> Iterator[RGBImage]:
        for number, frame in enumerate(itertools.chain([first], frames)):
            annotations[f"{name}-{number}"] = frame.annotation()
            times.append(round(frame.time, 3))
            yield black if frame.image is None else frame.image

    with atomic(folder / f"{name}.mp4") as partial:
        encode_video(images(), footage.size, footage.fps, partial)
    write_json(folder / f"{name}.json", annotations)
    return {"file": f"{name}.mp4", "start": times[0], "end": times[-1], "frames": len(times)}
