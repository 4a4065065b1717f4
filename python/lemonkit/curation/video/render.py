"""Renders frames: paints out what must not be seen, crops to the field of view, and encodes JPEGs.

Every pixel that curation stores or exports, and every embedding that it stores, has gone through `redact`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import UnusableFileError, explain_full_disk
from lemonkit._io.images import Boxes, RGBImage, as_boxes, bounding_slices, encode_jpeg, paint_boxes_black
from lemonkit.dataset.masks import VideoMasks
from lemonkit.dataset.results import FrameSpec
from lemonkit.dataset.shards import JpegFile, JpegLocation
from lemonkit.plugins.filters import Mask
from lemonkit.plugins.media import MediaFile

MAX_SPOOL_BYTES_IN_MEMORY = 64 << 20

JpegLoader = Callable[[], bytes]


def redact(image: RGBImage, boxes: Boxes, mask: Mask | None = None) -> RGBImage:
    """Return a copy of an image that is black inside the boxes, and outside the mask if there is one."""
    if mask is None:
        return paint_boxes_black(image, boxes)
    is_visible = paint_boxes_black(mask.view(np.uint8), boxes)
    return np.asarray(cv2.copyTo(image, is_visible), np.uint8)


class FrameRenderer:
    """Turns a video's decoded frames into the images and JPEGs that a data set holds.

    `mask` marks the pixels to keep in a whole frame. Images are cropped to its bounding box, in which it is
    `cropped_mask`.
    """

    def __init__(self, mask: Mask, jpeg_quality: int, is_still: bool = False) -> None:
        self.mask = mask
        self._window = bounding_slices(mask)
        self.cropped_mask = mask[self._window]
        self._jpeg_quality = jpeg_quality
        self._is_still = is_still

    def render(self, frame: RGBImage, boxes: Boxes) -> RGBImage:
        """Crop and redact a whole frame. The boxes are in its coordinates."""
        return redact(frame[self._window], self.crop_boxes(boxes), self.cropped_mask)

    def encode(self, image: RGBImage) -> bytes:
        """Encode an image as a JPEG."""
        # A collection of stills is mostly JPEGs already, and should grow little.
        return encode_jpeg(image, self._jpeg_quality, is_compact=self._is_still)

    def repaint(self, stored_image: RGBImage, boxes: Boxes) -> bytes:
        """Paint further boxes on an image that has been rendered before, and encode it. They are in its coordinates."""
        return self.encode(redact(stored_image, boxes))

    def crop_boxes(self, boxes: Boxes) -> Boxes:
        """Move boxes from the coordinates of a whole frame to those of a rendered image."""
        rows, columns = self._window
        origin = np.array([columns.start, rows.start, columns.start, rows.start])
        return as_boxes(boxes - origin)

    def masked_fraction(self, boxes: Boxes) -> float:
        """Return the fraction of the field of view that some boxes of a whole frame cover."""
        if not len(boxes):
            return 0.0
        visible = np.count_nonzero(paint_boxes_black(self.mask.view(np.uint8), boxes))
        return float(1 - visible / np.count_nonzero(self.mask))

    def uncrop(self, image: RGBImage) -> RGBImage:
        """Return a black frame of the whole size, with a rendered image at the place that it was cropped from."""
        frame = np.zeros((*self.mask.shape, 3), np.uint8)
        frame[self._window] = image
        return frame


class VideoRenderer:
    """Has a renderer for each of a video's fields of view."""

    def __init__(self, masks: VideoMasks, jpeg_quality: int, is_still: bool = False) -> None:
        self.masks = masks
        self._renderers = [FrameRenderer(mask, jpeg_quality, is_still) for mask in masks.masks]

    def at(self, time: float) -> FrameRenderer:
        """Return the renderer of the frame at a time."""
        return self._renderers[self.masks.number_at(time)]


class JpegSpool:
    """Holds the JPEGs of a video's sampled frames until it is decided which to keep, to spare a second decoding.

    Some show the outside of the body, so they stay in memory, and beyond a limit in a file that has no name.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(MAX_SPOOL_BYTES_IN_MEMORY)  # noqa: SIM115 (`close` closes it)
        self._jpegs = JpegFile(self._file)
        self._locations: list[JpegLocation] = []

    def __len__(self) -> int:
        return len(self._locations)

    def append(self, jpeg: bytes) -> None:
        """Add the JPEG of the next sampled frame."""
        with explain_full_disk(Path(gettempdir())):
            self._locations.append(self._jpegs.append(jpeg))

    def read(self, number: int) -> bytes:
        """Return the JPEG of a sampled frame."""
        location = self._locations[number]
        return self._jpegs.read(location.offset, location.length)

    def clear(self) -> None:
        """Begin again at the first sampled frame."""
        self._file.truncate(0)
        self._locations.clear()

    def close(self) -> None:
        """Discard the JPEGs."""
        self._file.close()


def masked_fractions(frames: Sequence[FrameSpec], renderer: VideoRenderer) -> NDArray[np.float32]:
    """Return the fraction of each frame's field of view that its boxes cover."""
    return np.array([renderer.at(frame.time).masked_fraction(frame.boxes) for frame in frames], np.float32)


def render_frames(
    frames: Sequence[FrameSpec],
    already_rendered: Mapping[int, JpegLoader],
    video: MediaFile,
    video_renderer: VideoRenderer,
) -> Iterator[bytes]:
    """Yield the JPEG of each frame. Only those whose numbers are not in `already_rendered` are decoded."""
    missing_times = [frame.time for frame in frames if frame.number not in already_rendered]
    decoded_frames = video.frames_at(missing_times) if missing_times else iter(())
    for frame in frames:
        if frame.number in already_rendered:
            yield already_rendered[frame.number]()
            continue
        decoded = next(decoded_frames, None)
        if decoded is None or decoded.time != frame.time:
            raise UnusableFileError("it no longer decodes to the frames that were scored")
        renderer = video_renderer.at(frame.time)
        yield renderer.encode(renderer.render(decoded.pixels, frame.boxes))
