"""Lays out the plot of score against latency, which `report/ablation.html` draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lemonkit.ablation.grid import NOT_APPLICABLE
from lemonkit.ablation.table import AblationRow

# The sizes of the plotting area are in pixels.
WIDTH = 440
MIN_HEIGHT = 240
LABEL_HEIGHT = 17
LATENCY_PADDING = 1.1  # a factor, since the axis is logarithmic
SCORE_PADDING = 0.08  # a fraction of the scores' range
MAX_SCORE_TICKS = 7
ROUND_DIGITS = (1, 2, 5)


@dataclass(frozen=True)
class Point:
    """A row's place in the plot, with the ends of its interval, and the height at which its label stands."""

    x: float
    y: float
    y_low: float
    y_high: float
    label: str
    label_y: float
    is_baseline: bool


@dataclass(frozen=True)
class LatencyPlot:
    """The points of a plot, and the places of its ticks by their texts."""

    height: int
    points: list[Point]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    width: int = WIDTH


def latency_plot(rows: Sequence[AblationRow], axes: Sequence[str]) -> LatencyPlot | None:
    """Lay out the rows of one task and metric, or return None unless they have several latencies."""
    plotted = [(row, row.cost.latency) for row in rows if row.cost and math.isfinite(row.score.value)]
    plotted.sort(key=lambda row_and_latency: -row_and_latency[0].score.value)
    latencies = {latency for _, latency in plotted}
    if len(latencies) < 2:
        return None

    height = max(MIN_HEIGHT, LABEL_HEIGHT * len(plotted))
    low = min(latencies) / LATENCY_PADDING
    high = max(latencies) * LATENCY_PADDING
    fastest = _round_numbers(low / 10, low)[-1]
    slowest = _round_numbers(high, 10 * high)[0]
    scores = [score for row, _ in plotted for score in _score_and_ends(row)]
    padding = max(SCORE_PADDING * (max(scores) - min(scores)), 0.001)
    lowest = min(scores) - padding
    highest = max(scores) + padding

    def x_of(latency: float) -> float:
        return round(WIDTH * math.log(latency / fastest) / math.log(slowest / fastest), 1)

    def y_of(score: float) -> float:
        return round(height * (highest - score) / (highest - lowest), 1)

    label_ys = _spread_apart([y_of(row.score.value) for row, _ in plotted], height)
    points = []
    for (row, latency), label_y in zip(plotted, label_ys, strict=True):
        y, y_low, y_high = map(y_of, _score_and_ends(row))
        label = ", ".join(str(row.setting[axis]) for axis in axes if row.setting[axis] != NOT_APPLICABLE)
        points.append(Point(x_of(latency), y, y_low, y_high, label, label_y, row.is_baseline))

    x_ticks = {f"{latency:g}": x_of(latency) for latency in _round_numbers(fastest, slowest)}
    y_ticks = {f"{score:g}": y_of(score) for score in _even_ticks(lowest, highest)}
    return LatencyPlot(height, points, x_ticks, y_ticks)


def _score_and_ends(row: AblationRow) -> tuple[float, float, float]:
    """Return a row's score and the ends of its interval, which are the score itself if it has none."""
    score = row.score
    if score.low is None or score.high is None:
        return score.value, score.value, score.value
    return score.value, score.low, score.high


def _spread_apart(ascending: Sequence[float], height: int) -> list[float]:
    """Move heights until a label fits between each two. They keep their order, and stay within the plot."""
    spread: list[float] = []
    for index, y in enumerate(ascending):
        min_y = spread[-1] + LABEL_HEIGHT if spread else 0
        max_y = height - LABEL_HEIGHT * (len(ascending) - 1 - index)
        spread.append(round(min(max(y, min_y), max_y), 1))
    return spread


def _round_numbers(low: float, high: float) -> list[float]:
    """Return the numbers such as 0.5, 1, 2, 5 and 10 that lie within a positive range."""
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    numbers = [digit * 10.0**exponent for exponent in exponents for digit in ROUND_DIGITS]
    return [number for number in numbers if low <= number <= high]


def _even_ticks(low: float, high: float) -> list[float]:
    """Return the multiples of a round step that lie within a range."""
    step = _round_numbers((high - low) / MAX_SCORE_TICKS, high - low)[0]
    return [step * multiple for multiple in range(math.ceil(low / step), math.floor(high / step) + 1)]
