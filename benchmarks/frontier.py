"""Time against inertia, for the settings of each k-means. It redraws docs/frontier.svg."""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

import clusterers
from clusterers import measure
from common import THREADS, print_header, print_row
from embeddings import patch_tokens

ROWS, K = 130_000, 4096
# The method, the setting that is varied, and its values.
SERIES = {
    "lemon_core": (clusterers.lemon, "iterations", [2, 3, 5, 10, 25]),
    "SuperKMeans, two-level": (partial(clusterers.superkmeans, hierarchical=True), "iters_refinement", [0, 1, 2, 5]),
    "SuperKMeans, flat": (clusterers.superkmeans, "iters", [3, 10, 25]),
    "faiss": (clusterers.faiss, "iterations", [3, 10]),
}


def main() -> None:
    x = patch_tokens(ROWS)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7.5, 4.5), layout="constrained")
    points = {}
    print_header("Method", "Setting", "Seconds", "Mean squared distance")
    for name, (cluster, setting, values) in SERIES.items():
        points[name] = [measure(cluster, x, K, **{setting: value}) for value in values]
        axes.plot([p.seconds for p in points[name]], [p.inertia for p in points[name]], "o-", label=name)
        for value, point in zip(values, points[name], strict=True):
            print_row([name, f"{setting} = {value}", f"{point.seconds:.2f}", f"{point.inertia:.4f}"])
            axes.annotate(value, (point.seconds, point.inertia), xytext=(4, 4), textcoords="offset points", size=8)
    axes.set(xscale="log", xlabel=f"Seconds on {THREADS} threads", ylabel="Mean squared distance")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.set_title(f"{ROWS:,} x {x.shape[1]}, k = {K:,}; numbers are iterations or refinements", size=10)
    axes.legend()
    figure.savefig(Path(__file__).parents[1] / "docs/frontier.svg", metadata={"Date": None, "Creator": None})

    ours = points.pop("lemon_core")
    theirs = [point for series in points.values() for point in series]
    beaten = sum(any(p.seconds < own.seconds and p.inertia < own.inertia for p in theirs) for own in ours)
    print(f"\n{beaten} of lemon_core's {len(ours)} points are beaten on both counts by a peer's.")


if __name__ == "__main__":
    main()
