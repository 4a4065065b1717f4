"""Training curves, as points for SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MOST_POINTS = 300


@dataclass(frozen=True)
class Curve:
    """`points` lie in a box of 100 by 100."""

    title: str
    points: str
    low: float
    high: float


def curves(metrics: Sequence[dict[str, float]]) -> list[Curve]:
    """One for each logged value. A long run is averaged over stretches of steps."""
    names = [name for name in metrics[0] if name != "step"] if metrics else []
    return [_curve(name, [entry[name] for entry in metrics]) for name in names]


def _curve(name: str, values: list[float]) -> Curve:
    means = np.array([stretch.mean() for stretch in np.array_split(values, min(len(values), MOST_POINTS))])
    heights = 100 - 100 * (means - means.min()) / (np.ptp(means) or 1)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, len(means)), heights, strict=True))
    return Curve(name.replace("_", " ").capitalize(), points, means.min(), means.max())
