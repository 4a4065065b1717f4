"""Exports a video's chosen frames as JPEG files."""

import itertools
import struct
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import lemon_core as lc
from lemonkit._io.files import atomic
from lemonkit._io.hashing import key_of
from lemonkit.curation.export.folder import Exporter, ExportItem
from lemonkit.curation.export.manifest import ManifestEntry
from lemonkit.curation.export.subset import Subset
from lemonkit.curation.video.regions import find_boxes
from lemonkit.curation.video.render import VideoRenderer
from lemonkit.dataset import Dataset, VideoRow
from lemonkit.dataset.shards import frame_name
from lemonkit.plugins.filters import RegionFilter

BATCH_SIZE = 8

# JPEG markers. A segment is a marker, a big-endian length that counts itself, and the content.
START_OF_IMAGE = b"\xff\xd8"
JFIF_HEADER = b"\xff\xe0"
COMMENT = b"\xff\xfe"
SEGMENT_LENGTH = struct.Struct(">H")


class ImageExporter(Exporter):
    """Copies the stored JPEGs into a folder for each video.

    Frames that one of the `region_filters` has not seen in its present version go through it on their way out.
    `unavailable_filters` names the data set's filters that cannot be created here, and so cannot do that.
    """

    kind = "images"
    suffixes = ("",)
    table_file = "frames.csv"
    table_header = ("file", "video", "case", "time")

    def __init__(
        self,
        dataset: Dataset,
        subset: Subset,
        region_filters: Sequence[RegionFilter],
        unavailable_filters: Collection[str] = (),
    ) -> None:
        super().__init__(dataset, subset)
        self._region_filters = region_filters
        self._unavailable_filters = unavailable_filters
        self._counts = dataset.counts_by_video()
        self._times = dataset.column("time").to_numpy()
        self._chosen_rows = np.flatnonzero(subset.frames)
        self._images = dataset.images(self._chosen_rows)

    def unapplied_filters(self, row: VideoRow) -> list[str]:
        """Return the filters that never saw a video, and the outdated ones that cannot be run again here."""
        outdated = row["outdated_filters"] or []
        return super().unapplied_filters(row) + [name for name in outdated if name in self._unavailable_filters]

    def is_complete(self, path: Path, entry: ManifestEntry) -> bool:
        """Tell whether a video's folder has as many images as were written."""
        return bool(len(list(path.glob("*.jpg"))) == entry["frames"])

    def key(self, item: ExportItem) -> str:
        """Return a key of a video's shard, its case, and the filters that its frames go through."""
        [row] = item.values()
        filter_records = [region_filter.record() for region_filter in self.filters_to_run(row)]
        return key_of(row["shard"], row["case"], self._counts[row["video"]]["kept"], filter_records)

    def write(self, item: ExportItem, folder: Path) -> ManifestEntry:
        """Write one video's chosen frames."""
        [(video_number, row)] = item.items()
        names = self._file_names(video_number, row)
        with atomic(folder / row["video"]) as partial:
            partial.mkdir()
            for name, jpeg in zip(names, self.jpegs(video_number, row), strict=True):
                (partial / name).write_bytes(with_case_comment(jpeg, row["case"]))
        return {"frames": len(names)}

    def table_rows(self, item: ExportItem, entry: ManifestEntry) -> Iterator[Sequence[object]]:
        """Yield each image's path, its video and case, and its time in that video."""
        [(video_number, row)] = item.items()
        times = self._times[self._chosen_rows[self._chosen_of(video_number)]]
        for name, time in zip(self._file_names(video_number, row), times, strict=True):
            yield f"{row['video']}/{name}", row["video"], row["case"], f"{time:.3f}"

    def filters_to_run(self, row: VideoRow) -> list[RegionFilter]:
        """Return the region filters that have changed since they saw a video, or that never did."""
        not_applied = {*(row["outdated_filters"] or []), *(row["missing_filters"] or [])}
        recorded_versions = {(record["name"], record["version"]) for record in self.dataset.recipe["filters"]}
        filters = []
        for region_filter in self._region_filters:
            version = (region_filter.name, region_filter.record()["version"])
            if region_filter.name in not_applied or version not in recorded_versions:
                filters.append(region_filter)
        return filters

    def jpegs(self, video_number: int, row: VideoRow, frame_rows: NDArray[np.intp] | None = None) -> Iterator[bytes]:
        """Yield the JPEGs of a video's chosen frames, or of some of them. Only new findings are encoded again."""
        chosen = self._chosen_of(video_number) if frame_rows is None else self._chosen_rows.searchsorted(frame_rows)
        images = self._images.subset(chosen)
        region_filters = self.filters_to_run(row)
        if not region_filters:
            yield from map(images.jpeg, range(len(images)))
            return

        times = self._times[self._chosen_rows[chosen]]
        video_renderer = VideoRenderer(self.dataset.masks(video_number), self.dataset.recipe["jpeg_quality"])
        for renderer, in_view in itertools.groupby(range(len(images)), lambda index: video_renderer.at(times[index])):
            indices = list(in_view)
            frames = (lc.Frame(images[index], times[index]) for index in indices)
            found = find_boxes(frames, renderer.cropped_mask, region_filters, BATCH_SIZE)
            for index, (frame, boxes, _) in zip(indices, found, strict=True):
                yield renderer.repaint(frame.pixels, boxes) if len(boxes) else images.jpeg(index)

    def _chosen_of(self, video_number: int) -> slice:
        """Return the slice of the chosen rows that are a video's."""
        rows = self.dataset.rows_of(video_number)
        return slice(*np.searchsorted(self._chosen_rows, [rows.start, rows.stop]))

    def _file_names(self, video_number: int, row: VideoRow) -> list[str]:
        frame_numbers = self._chosen_rows[self._chosen_of(video_number)] - self.dataset.rows_of(video_number).start
        return [frame_name(row["video"], number) for number in frame_numbers.tolist()]


def with_case_comment(jpeg: bytes, case: str) -> bytes:
    """Add a comment with the case's id, which tells the file's patient in whatever folder it is put."""
    text = f"lemonkit case {case}".encode()
    segment = COMMENT + SEGMENT_LENGTH.pack(SEGMENT_LENGTH.size + len(text)) + text
    offset = len(START_OF_IMAGE)
    if jpeg.startswith(JFIF_HEADER, offset):  # that segment must stay first
        offset += len(JFIF_HEADER)
        [header_length] = SEGMENT_LENGTH.unpack_from(jpeg, offset)
        offset += header_length
    return jpeg[:offset] + segment + jpeg[offset:]
