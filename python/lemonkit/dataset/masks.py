"""A video's masks, which mark the pixels to keep. It has one for each field of view, and most videos have one."""

import bisect
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.hashing import key_of


@dataclass(frozen=True)
class VideoMasks:
    """The masks of a video, and when each applies.

    Attributes:
        masks: The different masks, each of the size of a sampled frame.
        starts: The time at which each span of the video begins, in seconds.
        numbers: The index of each span's mask.
    """

    masks: Sequence[NDArray[np.bool_]]
    starts: Sequence[float] = (0.0,)
    numbers: Sequence[int] = (0,)

    @property
    def is_static(self) -> bool:
        """Whether one mask holds for the whole video."""
        return len(self.masks) == 1

    @property
    def union(self) -> NDArray[np.bool_]:
        """The pixels that are kept at any time."""
        return self.masks[0] if self.is_static else np.any(self.masks, axis=0)

    @cached_property
    def key(self) -> str:
        """A key of the masks and their spans."""
        hashes = [hashlib.sha256(mask.tobytes()).hexdigest() for mask in self.masks]
        return hashes[0] if self.is_static else key_of(hashes, self.starts, self.numbers)

    def number_at(self, time: float) -> int:
        """Return the index of the mask at a time."""
        span = max(bisect.bisect_right(self.starts, time) - 1, 0)
        return self.numbers[span]

    def at(self, time: float) -> NDArray[np.bool_]:
        """Return the mask at a time."""
        return self.masks[self.number_at(time)]

    @classmethod
    def joined(cls, pieces: Sequence[Self], starts: Sequence[float]) -> Self:
        """Return the masks of a recording, given those of its pieces and the times at which those begin."""
        masks: list[NDArray[np.bool_]] = []
        span_starts = []
        numbers = []
        for piece, start in zip(pieces, starts, strict=True):
            span_starts += [start, *(start + later for later in piece.starts[1:])]
            numbers += [len(masks) + number for number in piece.numbers]
            masks += piece.masks
        return cls(masks, span_starts, numbers)

    def write(self, path: Path) -> None:
        """Write an .npz file, whose `mask` is the union."""
        if self.is_static:
            np.savez_compressed(path, mask=self.union)
        else:
            np.savez_compressed(path, mask=self.union, masks=self.masks, starts=self.starts, numbers=self.numbers)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file that `write` wrote."""
        with np.load(path) as arrays:
            if "masks" not in arrays:
                return cls([np.asarray(arrays["mask"], bool)])
            return cls(list(arrays["masks"]), arrays["starts"].tolist(), arrays["numbers"].tolist())
