"""From scores to a verdict on each frame. A reviewer's word comes last, and overrules the filters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lemonkit.dataset import Verdicts
from lemonkit.plugins.filters import FrameFilter, Reasons, Scores, TimelineFilter

REVIEW = "review"


@dataclass
class Judgement:
    """For each frame, the first reason against it and who gave it. `reason` is against the whole video."""

    reasons: list[str | None]
    rejected_by: list[str | None]
    reason: str | None = None

    def add(self, name: str, reasons: Reasons) -> None:
        for frame, reason in zip(range(len(self.reasons)), reasons, strict=True):
            if reason and not self.reasons[frame]:
                self.reasons[frame], self.rejected_by[frame] = str(reason), name

    def overrule(self, said: NDArray[np.int8]) -> None:
        for frame in np.flatnonzero(said):
            self.reasons[frame] = self.rejected_by[frame] = None if said[frame] > 0 else REVIEW

    @property
    def kept(self) -> NDArray[np.bool_]:
        return np.array([reason is None for reason in self.reasons], bool)


def judge_frames(
    filters: Sequence[FrameFilter], scores: Mapping[str, Scores], times: NDArray[np.float64], verdicts: Verdicts
) -> Judgement:
    judgement = Judgement([None] * len(times), [None] * len(times))
    for part in filters:
        judgement.add(part.name, part.judge(scores[part.name], times))
    judgement.overrule(verdicts.on_frames(times))
    return judgement


def judge_timeline(
    judgement: Judgement, filters: Sequence[TimelineFilter], times: NDArray[np.float64], fps: float, verdicts: Verdicts
) -> None:
    for part in filters:
        judgement.add(part.name, part.trim(judgement.reasons, fps))
        if not judgement.reason and verdicts.on_video() != "keep":
            judgement.reason = part.reject(judgement.reasons, fps)
            judgement.add(part.name, [judgement.reason] * len(times))
    judgement.overrule(verdicts.on_frames(times))
    if verdicts.on_video() == "reject":
        judgement.add(REVIEW, [REVIEW] * len(times))
        judgement.reason = REVIEW
    elif judgement.kept.any():
        judgement.reason = None
