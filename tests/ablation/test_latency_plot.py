"""The layout of the plot of score against latency."""

import numpy as np
import pytest

from lemonkit.ablation.costs import BackboneCost
from lemonkit.ablation.latency_plot import LABEL_HEIGHT, latency_plot
from lemonkit.ablation.table import AblationRow
from lemonkit.evaluation import Interval


def row_of(name, score, latency):
    cost = BackboneCost(parameters=1, latency=latency, hardware="")
    interval = Interval(value=score, low=None, high=None)
    return AblationRow.model_construct(setting={"backbone": name}, score=interval, is_baseline=False, cost=cost)


def test_points_lie_at_their_ticks_and_labels_do_not_overlap():
    rows = [row_of("fast", 0.5, 10), row_of("twin", 0.5, 10), row_of("slow", 0.6, 100), row_of("undefined", np.nan, 1)]
    plot = latency_plot(rows, ["backbone"])
    slow, fast, twin = plot.points
    assert (slow.label, slow.x, slow.y) == ("slow", plot.x_ticks["100"], plot.y_ticks["0.6"])
    assert (fast.label, fast.x, fast.y) == ("fast", plot.x_ticks["10"], plot.y_ticks["0.5"])
    assert 0 < fast.x < slow.x < plot.width
    assert 0 < slow.y < fast.y < plot.height
    assert twin.label_y - fast.label_y == pytest.approx(LABEL_HEIGHT)
    assert twin.label_y <= plot.height
    assert latency_plot(rows[:2], ["backbone"]) is None
