"""Turns a run's log into the points of SVG curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MAX_POINTS = 300
# The title and the meaning of what the built-in objectives and the trainer log.
DESCRIPTIONS = {
    "loss": ("Loss", "The sum that training minimises. It should fall, and then level off."),
    "tokens": ("Token loss", "How far the student's features are from the teacher's."),
    "words": ("Word loss", "How badly the student tells which kinds of patch the teacher sees in a frame."),
    "dino": ("DINO loss", "How much two views of one frame disagree. It may rise while the teacher sharpens."),
    "ibot": ("iBOT loss", "How badly the features of masked patches are predicted."),
    "koleo": ("KoLeo loss", "How closely the features of different frames crowd together."),
    "drift": ("Drift", "How far the features have moved from the starting backbone's."),
    "target_entropy": ("Target entropy", "How unsure the teacher is of each frame's prototype."),
    "batch_entropy": (
        "Batch entropy",
        "How many prototypes are in use. It equals the target entropy in a collapse.",
    ),
    "gradient_norm": ("Gradient norm", "The length of the gradient. Sudden peaks warn of an unstable training."),
    "learning_rate": ("Learning rate", "The size of a step. It follows a fixed schedule."),
}


@dataclass(frozen=True)
class Curve:
    """One logged value over the steps. Its `points` lie in a box of 100 by 100, which spans `low` to `high`."""

    title: str
    meaning: str
    points: str
    low: float
    high: float


def training_curves(log: Sequence[dict[str, float]]) -> list[Curve]:
    """Return a curve for each logged value. A long run is averaged over stretches of steps."""
    if not log:
        return []
    return [_curve(name, [entry[name] for entry in log]) for name in log[0] if name != "step"]


def _curve(name: str, values: list[float]) -> Curve:
    stretches = np.array_split(values, min(len(values), MAX_POINTS))
    means = np.array([stretch.mean() for stretch in stretches])
    value_range = np.ptp(means) or 1
    xs = np.linspace(0, 100, len(means))
    ys = 100 - 100 * (means - means.min()) / value_range
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    title, meaning = DESCRIPTIONS.get(name, (name.replace("_", " ").capitalize(), "The objective logs this value."))
    return Curve(title, meaning, points, means.min(), means.max())
