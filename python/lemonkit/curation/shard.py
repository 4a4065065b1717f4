"""Gathers the JPEGs of a video's kept frames, from wherever each is cheapest to get."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lemonkit.curation.footage import Footage
from lemonkit.curation.probing import GONE, UnusableSourceError
from lemonkit.dataset import StoredFrame
from lemonkit.files import key_of
from lemonkit.images import Boxes, Crop, black_out, decode_image, encode_jpeg

Reader = Callable[[], bytes]


@dataclass(frozen=True)
class Wanted:
    """A sampled frame. `plain` names its pixels as the filters leave them, before a reviewer's `drawn` boxes."""

    number: int
    time: float
    plain: str
    boxes: Boxes
    drawn: Boxes

    @property
    def look(self) -> str:
        return f"{self.plain}+{key_of(self.drawn.tolist())}" if len(self.drawn) else self.plain


def from_footage(
    frames: Sequence[Wanted], ready: Mapping[str, Reader], footage: Callable[[], Footage], crop: Crop, quality: int
) -> Iterator[tuple[int, str, bytes]]:
    """Only frames whose look is not `ready` are decoded."""
    missing = [frame.time for frame in frames if frame.look not in ready]
    decoded = footage().frames_at(missing) if missing else iter(())
    for frame in frames:
        if frame.look in ready:
            yield frame.number, frame.look, ready[frame.look]()
            continue
        if (whole := next(decoded, None)) is None or whole.time != frame.time:
            raise UnusableSourceError("it no longer decodes to the frames that were scored")
        picture = crop(black_out(whole.pixels, np.concatenate([frame.boxes, frame.drawn])))
        yield frame.number, frame.look, encode_jpeg(picture, quality)


class Salvage:
    """For a video whose file has gone: stored frames can still be dropped or painted over."""

    def __init__(self, stored: Sequence[StoredFrame], sampled: Sequence[Wanted], crop: Crop, quality: int) -> None:
        self._stored = {frame.look.partition("+")[0]: frame for frame in stored}
        self._crop, self._quality = crop, quality
        if not self._stored.keys() <= {frame.plain for frame in sampled}:
            raise UnusableSourceError(GONE)  # they were made with other options, and must not be destroyed

    def has(self, frame: Wanted) -> bool:
        return frame.plain in self._stored

    def jpeg(self, frame: Wanted) -> bytes:
        stored = self._stored[frame.plain]
        if stored.look == frame.look:
            return stored.read()
        picture = decode_image(stored.read(), stored.shard)
        return encode_jpeg(black_out(picture, self._crop.moved(frame.drawn)), self._quality)
