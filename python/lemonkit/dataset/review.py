"""What people have decided about a data set. Curation reads it and never writes it, so it outlives any recipe."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import filelock
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from lemonkit.errors import LemonError
from lemonkit.files import LOCK, content_key, discard, files_in, key_of, read_json, write_json
from lemonkit.images import Boxes, as_boxes
from lemonkit.options import Options

Share = Annotated[float, Field(ge=0, le=1)]


class Verdict(Options):
    """A decision on the frames from `start` to `end` seconds, or with no `span` on a whole video.

    A `box` is in shares of the frame's width and height. `audit` names the settings that a random check was of.
    """

    action: Literal["keep", "reject", "box", "label"]
    span: tuple[float, float] | None = None
    box: tuple[Share, Share, Share, Share] | None = None
    procedures: list[str] | None = None
    robotic: bool | None = None
    audit: str | None = None

    @model_validator(mode="after")
    def _has_its_box(self) -> Self:
        if (self.action == "box") != bool(self.box and self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise ValueError("a box, and only a box, needs a left, top, right and bottom that enclose something")
        return self

    def covers(self, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        start, end = self.span or (-np.inf, np.inf)
        return (start <= times) & (times <= end)


class Verdicts(list[Verdict]):
    """Those on one video, oldest first. A later one wins."""

    def on_video(self) -> str | None:
        """The last word on the video as a whole: "keep", "reject" or None. "keep" lets its frames be judged."""
        words = [verdict.action for verdict in self if verdict.action in ("keep", "reject") and not verdict.span]
        return words[-1] if words else None

    def on_frames(self, times: NDArray[np.float64]) -> NDArray[np.int8]:
        """For each time: 1 to keep, -1 to reject, 0 if it was not judged by itself or in a span."""
        said = np.zeros(len(times), np.int8)
        for verdict in self:
            if verdict.span and verdict.action in ("keep", "reject"):
                said[verdict.covers(times)] = 1 if verdict.action == "keep" else -1
        return said

    def boxes_at(self, time: float, width: int, height: int) -> Boxes:
        """In pixels of a whole frame of that size."""
        drawn = (verdict.box for verdict in self if verdict.box and verdict.covers(np.array(time)))
        return as_boxes(np.multiply(box, [width, height] * 2) for box in drawn)

    def on_labels(self) -> Verdict | None:
        return next((verdict for verdict in reversed(self) if verdict.action == "label"), None)


def _list_in(path: Path) -> list[Any]:
    if not isinstance(entries := read_json(path) if path.exists() else [], list):
        raise LemonError(f"{path}: damaged: it must hold a list")
    return entries


class Review:
    """The folder of verdicts, withdrawn videos, and filters that were fitted to the verdicts."""

    def __init__(self, dataset: Path) -> None:
        self._folder = dataset / "review"
        self._withdrawn = self._folder / "withdrawn.json"

    def key(self) -> str | None:
        """Changes with anything in it. None while it is empty."""
        files = files_in(self._folder) if self._folder.exists() else []
        return key_of([(file.name, content_key(file)) for file in files]) if files else None

    def videos(self) -> list[str]:
        """Those that have verdicts."""
        return sorted(file.stem.removeprefix("verdicts-") for file in self._folder.glob("verdicts-*.json"))

    def verdicts(self, video: str) -> Verdicts:
        path = self._file(video)
        return Verdicts(Verdict.parse(entry, f"{path}: ") for entry in _list_in(path))

    @contextmanager
    def changing(self, video: str) -> Iterator[Verdicts]:
        """The verdicts on a video, which are stored when the block ends."""
        self._folder.mkdir(exist_ok=True)
        with filelock.FileLock(self._folder / LOCK):
            yield (verdicts := self.verdicts(video))
            if verdicts:
                entries = [verdict.model_dump(mode="json", exclude_none=True) for verdict in verdicts]
                write_json(self._file(video), entries)
            elif self._file(video).exists():
                discard(self._file(video))

    def withdrawn(self) -> set[str]:
        return set(map(str, _list_in(self._withdrawn)))

    def withdraw(self, videos: Sequence[str]) -> None:
        write_json(self._withdrawn, sorted({*self.withdrawn(), *videos}))
        for video in videos:
            with self.changing(video) as verdicts:
                verdicts.clear()

    def weights(self, filter_name: str) -> Path:
        """Where a filter that is fitted to the verdicts is kept."""
        return self._folder / f"weights-{filter_name}"

    def fitted(self) -> list[str]:
        return sorted(file.name.removeprefix("weights-") for file in self._folder.glob("weights-*"))

    def _file(self, video: str) -> Path:
        return self._folder / f"verdicts-{video}.json"
