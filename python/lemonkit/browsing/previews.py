"""The review page's images. Rejected frames are not stored, so these are decoded from the sources and never saved."""

from functools import cached_property

import numpy as np

from lemonkit._io.files import UnusableFileError
from lemonkit._io.images import RGBImage, encode_jpeg
from lemonkit._io.progress import escape_unprintable
from lemonkit.curation.ingest.sources import is_unchanged, open_source
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.curation.video.stereo import one_eye_of
from lemonkit.dataset import Dataset, SourceStatus, previous_settings, read_sources
from lemonkit.errors import LemonError
from lemonkit.plugins.media import MediaFile, installed_readers
from lemonkit.plugins.readers import Reader

JPEG_QUALITY = 90
MASK_TINT = np.array([40, 90, 200], np.uint8)  # blended over what the mask removes


class Previews:
    """Makes the titles and images of a data set's videos, which go by their numbers. They are not de-identified."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        sources, _ = read_sources(dataset.path)
        # Of several copies of a video, one whose file is still there comes last and wins.
        by_video = {source.video: source for source in sorted(sources, key=is_unchanged)}
        self._sources = [by_video.get(video) for video in dataset.videos["video"].to_pylist()]

    def title(self, video: int) -> str:
        """Return a video's title, or else its file's name. It is empty without the private folder."""
        source = self._sources[video]
        if source is None:
            return ""
        return escape_unprintable(source.title or source.path.name)

    def path(self, video: int) -> str:
        """Return the path of a video's file. It is empty without the private folder."""
        source = self._sources[video]
        return "" if source is None else str(source.path)

    def case(self, video: int) -> str:
        """Return the name of a video's case, or an empty text if it has none."""
        source = self._sources[video]
        return escape_unprintable(source.case) if source and source.case else ""

    def frame(self, video: int, row: int) -> bytes:
        """Return the JPEG of a whole frame, tinted outside the video's mask. Without its file, a kept one is shown."""
        time = self._dataset.frames["time"][row].as_py()
        renderer = FrameRenderer(self._dataset.mask(video, time), JPEG_QUALITY)
        image = self._decode(video, time)
        if image is None:
            if not self._dataset.frames["kept"][row].as_py():
                raise LemonError(SourceStatus.GONE)
            image = renderer.uncrop(self._dataset.images([row])[0])
        tinted = image // 2 + MASK_TINT // 2
        return renderer.encode(np.where(renderer.mask[..., None], image, tinted))

    def storyboard(self, video: int) -> bytes:
        """Return the JPEG of a video's storyboard."""
        try:
            image = self._open(video).storyboard_image()
        except UnusableFileError as error:
            raise LemonError(error.cause) from None
        return encode_jpeg(image, JPEG_QUALITY)

    def _decode(self, video: int, time: float) -> RGBImage | None:
        """Return the frame at a time, or None if the video's file cannot give it."""
        try:
            frame = next(self._open(video).frames_at([time]), None)
        except LemonError:
            return None
        return None if frame is None else frame.pixels

    def _open(self, video: int) -> MediaFile:
        source = self._sources[video]
        if source is None:
            raise UnusableFileError(SourceStatus.GONE)
        file = open_source(source, self._readers, self._dataset.recipe["short_side"])
        return one_eye_of(file, self._dataset.videos["stereo"][video].as_py())

    @cached_property
    def _readers(self) -> list[Reader]:
        return installed_readers(previous_settings(self._dataset.path).get("reader"))
