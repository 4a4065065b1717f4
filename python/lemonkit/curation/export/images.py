"""Exports a video's kept frames as JPEG files."""

import struct
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

import lemon_core as lc
from lemonkit._io.files import atomic
from lemonkit._io.hashing import key_of
from lemonkit.curation.export.folder import Exporter
from lemonkit.curation.video.regions import find_boxes
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.dataset import Dataset, VideoRow
from lemonkit.dataset.shards import FrameImages, frame_name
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

    def __init__(
        self, dataset: Dataset, region_filters: Sequence[RegionFilter], unavailable_filters: Collection[str] = ()
    ) -> None:
        self._dataset = dataset
        self._region_filters = region_filters
        self._unavailable_filters = unavailable_filters
        self._counts = dataset.counts_by_video()
        self._kept_rows = dataset.rows("kept")
        self._images = dataset.images(self._kept_rows)

    def unapplied_filters(self, row: VideoRow) -> list[str]:
        """Return the filters that never saw a video, and the outdated ones that cannot be run again here."""
        outdated = row["outdated_filters"] or []
        return super().unapplied_filters(row) + [name for name in outdated if name in self._unavailable_filters]

    def key(self, row: VideoRow) -> str:
        """Return a key of a video's shard, its case, and the filters that its frames go through."""
        filter_records = [region_filter.record() for region_filter in self._filters_to_run(row)]
        return key_of(row["shard"], row["case"], self._counts[row["video"]]["kept"], filter_records)

    def write(self, video_number: int, row: VideoRow, folder: Path) -> int:
        """Write one video's kept frames, and return how many there are."""
        video_rows = self._dataset.rows_of(video_number)
        start, stop = np.searchsorted(self._kept_rows, [video_rows.start, video_rows.stop])
        images = self._images.subset(slice(start, stop))
        frame_numbers = self._kept_rows[start:stop] - video_rows.start
        with atomic(folder / row["video"]) as partial:
            partial.mkdir()
            for number, jpeg in zip(frame_numbers, self._jpegs(video_number, row, images), strict=True):
                path = partial / frame_name(row["video"], number)
                path.write_bytes(_with_case_comment(jpeg, row["case"]))
        return len(images)

    def _filters_to_run(self, row: VideoRow) -> list[RegionFilter]:
        """Return the region filters that have changed since they saw a video, or that never did."""
        not_applied = {*(row["outdated_filters"] or []), *(row["missing_filters"] or [])}
        recorded_versions = {(record["name"], record["version"]) for record in self._dataset.recipe["filters"]}
        filters = []
        for region_filter in self._region_filters:
            version = (region_filter.name, region_filter.record()["version"])
            if region_filter.name in not_applied or version not in recorded_versions:
                filters.append(region_filter)
        return filters

    def _jpegs(self, video_number: int, row: VideoRow, images: FrameImages) -> Iterator[bytes]:
        """Yield a video's JPEGs. Only those in which a filter finds something are encoded again."""
        region_filters = self._filters_to_run(row)
        if not region_filters:
            for index in range(len(images)):
                yield images.jpeg(index)
            return

        renderer = FrameRenderer(self._dataset.mask(video_number), self._dataset.recipe["jpeg_quality"])
        frames = (lc.Frame(images[index], float(index)) for index in range(len(images)))
        for index, (frame, boxes) in enumerate(find_boxes(frames, renderer.cropped_mask, region_filters, BATCH_SIZE)):
            if len(boxes):
                yield renderer.repaint(frame.pixels, boxes)
            else:
                yield images.jpeg(index)


def _with_case_comment(jpeg: bytes, case: str) -> bytes:
    """Add a comment with the case's id, which tells the file's patient in whatever folder it is put."""
    text = f"lemonkit case {case}".encode()
    segment = COMMENT + SEGMENT_LENGTH.pack(SEGMENT_LENGTH.size + len(text)) + text
    offset = len(START_OF_IMAGE)
    if jpeg.startswith(JFIF_HEADER, offset):  # that segment must stay first
        offset += len(JFIF_HEADER)
        [header_length] = SEGMENT_LENGTH.unpack_from(jpeg, offset)
        offset += header_length
    return jpeg[:offset] + segment + jpeg[offset:]
