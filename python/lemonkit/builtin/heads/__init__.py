"""The built-in heads, which learn a benchmark's labels from a backbone's features."""

from lemonkit.plugins import Component

COMPONENTS: list[Component] = [
    Component("knn", "Weighted vote of the nearest training images", f"{__name__}.knn:NearestNeighbours", "1"),
    Component("linear", "Logistic regression, on an image or on each patch", f"{__name__}.linear:LinearProbe", "2"),
    Component("pooled", "Classifies an image by its best-matching patches", f"{__name__}.pooled:PooledPatches", "1"),
    Component("boosted", "Linear segmentation from the last four layers", f"{__name__}.linear:BoostedLinear", "1"),
    Component("dpt", "DPT's segmentation decoder", f"{__name__}.dpt:Dpt", "1"),
    Component("tcn", "Causal multi-stage temporal convolutions, for phases", f"{__name__}.tcn:Tcn", "1"),
]
