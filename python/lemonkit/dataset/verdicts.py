"""A reviewer's decisions on frames and videos, which override those of the filters."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from lemonkit._io.images import Boxes, as_boxes
from lemonkit._io.options import Options

FrameFraction = Annotated[float, Field(ge=0, le=1)]
VerdictAction = Literal["keep", "reject", "box", "label"]

TIME_TOLERANCE = 1e-4  # seconds; less than any frame lasts
# How far a verdict on the first or the last sampled frame reaches into the unsampled ends of the video, in seconds.
TIME_BEFORE_FIRST_FRAME = -1.0
SECONDS_AFTER_LAST_FRAME = 2


class Verdict(Options):
    """A decision on the frames of a `span`, from its start to its end in seconds, or with no span on a whole video.

    A "keep" covers only the frames of its span that the reviewer saw, whose times are in `shown`. A `box` is in
    fractions of the frame's width and height. `audit` is the key of the random audit in which it was given,
    with its `date` and the id of its `reviewer`.
    """

    action: VerdictAction
    span: tuple[float, float] | None = None
    shown: list[float] | None = None
    box: tuple[FrameFraction, FrameFraction, FrameFraction, FrameFraction] | None = None
    procedures: list[str] | None = None
    robotic: bool | None = None
    audit: str | None = None
    date: str | None = None
    reviewer: str | None = None

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        has_area = False
        if self.box:
            left, top, right, bottom = self.box
            has_area = left < right and top < bottom
        if has_area != (self.action == "box"):
            raise ValueError("a box, and only a box, needs a left, top, right and bottom that enclose something")
        return self

    @property
    def keeps_frames(self) -> bool:
        """Whether this is a "keep" on frames, and not on a whole video."""
        return self.action == "keep" and self.span is not None

    @property
    def lacks_shown_frames(self) -> bool:
        """Whether this is a "keep" on frames that does not say which of them the reviewer saw."""
        return self.keeps_frames and self.shown is None

    def covers(self, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return, for the frame at each time, whether the verdict applies to it."""
        if not self.keeps_frames:
            return self.spans(times)
        shown = np.sort(self.shown or [])
        return np.searchsorted(shown, times - TIME_TOLERANCE) < np.searchsorted(shown, times + TIME_TOLERANCE)

    def spans(self, times: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return, for each time, whether it lies in the span."""
        start, end = self.span or (-np.inf, np.inf)
        return (start <= times) & (times <= end)

    def with_shown_frames(self, times: NDArray[np.float64]) -> Self:
        """Return the verdict with `shown` set to those of the times that it spans, if it lacks them."""
        if not self.lacks_shown_frames:
            return self
        return self.model_copy(update={"shown": times[self.spans(times)].tolist()})


class Verdicts(list[Verdict]):
    """The verdicts on one video, oldest first. A later one wins."""

    def video_action(self) -> Literal["keep", "reject"] | None:
        """Return the latest decision on the video as a whole. After a "keep", its frames are still judged."""
        for verdict in reversed(self):
            if not verdict.span and (verdict.action == "keep" or verdict.action == "reject"):
                return verdict.action
        return None

    def frame_actions(self, times: NDArray[np.float64]) -> NDArray[np.int8]:
        """Return, for the frame at each time, 1 to keep it, -1 to reject it, or 0 if no span's verdict covers it."""
        actions = np.zeros(len(times), np.int8)
        for verdict in self:
            if verdict.span and verdict.action in ("keep", "reject"):
                actions[verdict.covers(times)] = 1 if verdict.action == "keep" else -1
        return actions

    def label_verdict(self) -> Verdict | None:
        """Return the latest verdict on the video's procedure labels."""
        for verdict in reversed(self):
            if verdict.action == "label":
                return verdict
        return None

    def boxes_at(self, time: float, width: int, height: int) -> Boxes:
        """Return the boxes that were drawn on the frame at a time, in pixels of an uncropped frame of that size."""
        boxes = [verdict.box for verdict in self if verdict.box and verdict.covers(np.array(time))]
        return as_boxes(np.multiply(box, [width, height, width, height]) for box in boxes)

    def overrides(self) -> "Verdicts":
        """Return the verdicts that override the filters. A "keep" in an audit only confirms them."""
        return Verdicts(verdict for verdict in self if not (verdict.audit and verdict.action == "keep"))

    def removals(self) -> "Verdicts":
        """Return the verdicts that take frames or pixels away."""
        return Verdicts(verdict for verdict in self if verdict.action in ("reject", "box"))

    def as_json(self) -> list[dict[str, Any]]:
        """Return the verdicts as they are stored, and as they are hashed into keys."""
        return [verdict.model_dump(mode="json", exclude_none=True) for verdict in self]


def verdict_span(times: NDArray[np.float64], first: int, last: int, action: VerdictAction) -> tuple[float, float]:
    """Return the span of a verdict on the sampled frames from `first` to `last`, whose `times` are given.

    A "keep" reaches halfway to the neighbouring sampled frames. A rejection or a box reaches right up to them, so
    that it also holds for all the frames in between.
    """
    previous_time = times[first - 1] if first > 0 else TIME_BEFORE_FIRST_FRAME
    next_time = times[last + 1] if last + 1 < len(times) else times[-1] + SECONDS_AFTER_LAST_FRAME
    reach = 0.5 if action == "keep" else 1.0
    start = times[first] - reach * (times[first] - previous_time) + TIME_TOLERANCE
    end = times[last] + reach * (next_time - times[last]) - TIME_TOLERANCE
    return float(min(start, times[first])), float(max(end, times[last]))
