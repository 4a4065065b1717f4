"""Phase scores by video, as TMRNet's script has them: a phase that a video lacks is left out, even if predicted."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lemonkit.errors import LemonError
from lemonkit.evaluation.tallies import Measure, Numbers, Scored, mean_over_groups, ratio

RELAXED_SECONDS = 10


def forgiven(truth: NDArray[np.intp], predicted: NDArray[np.intp], phases: int, frames: int) -> NDArray[np.bool_]:
    """The frames of one video that count as right under the relaxed protocol, for Cholec80's phases or M2CAI16's.

    It repeats the script's slip, since published figures have it: an early switch is looked for in a run's last
    frames, but forgiven in its first.
    """
    errors = predicted - truth
    for start, end in itertools.pairwise([0, *np.flatnonzero(np.diff(truth)) + 1, len(truth)]):
        run, reach, from_last = errors[start:end], min(frames, end - start), phases - 1 - truth[start]
        run[:reach][np.isin(run[:reach], [-1, -2] if from_last < 2 else [-1])] = 0
        run[:reach][np.isin(run[-reach:], [1, 2] if from_last < 4 else [1])] = 0
    return np.asarray(errors == 0)


def _right(tested: Scored, relaxed: bool) -> NDArray[np.bool_]:
    truth, predicted, phases = tested.truth.argmax(axis=1), tested.scores.argmax(axis=1), tested.truth.shape[1]
    right: NDArray[np.bool_] = truth == predicted
    if relaxed:
        if phases not in (7, 8) or not tested.fps:
            raise LemonError("the relaxed protocol has rules only for the phases of Cholec80 and M2CAI16")
        for video in np.unique(tested.groups):
            own = tested.groups == video
            right[own] = forgiven(truth[own], predicted[own], phases, max(1, round(RELAXED_SECONDS * tested.fps)))
    return right


def by_video(tested: Scored, relaxed: bool) -> dict[str, Numbers]:
    """Videos x phases of each score, and videos x 1 of accuracy."""
    right, either = _right(tested, relaxed)[:, None], tested.truth | tested.predicted
    _, true, predicted = tested.counts()
    hits = tested.by_group(right & either)
    with np.errstate(all="ignore"):
        # Forgiven frames can take a ratio past 1, even to infinity.
        scores = {"precision": hits / predicted, "recall": hits / true, "Jaccard": hits / tested.by_group(either)}
        scores["F1"] = 2 * hits / (true + predicted)
    accuracy = ratio(tested.by_group(right), true.sum(axis=1, keepdims=True))
    return {"accuracy": accuracy} | {name: np.where(true > 0, own.clip(max=1), np.nan) for name, own in scores.items()}


def _metric(name: str, relaxed: bool, tested: Scored) -> Measure:
    return mean_over_groups(by_video(tested, relaxed)[name])


NAMES = ("accuracy", "precision", "recall", "Jaccard")
METRICS: dict[str, Callable[[Scored], Measure]] = {
    **{f"video {name}": partial(_metric, name, False) for name in (*NAMES, "F1")},
    **{f"relaxed {name}": partial(_metric, name, True) for name in NAMES},
}
