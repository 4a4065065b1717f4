"""The demo's synthetic tissue, on which the shipped models are trained too, so that they treat it as tissue."""

from collections.abc import Iterable

import numpy as np

from lemonkit._io.images import RGBImage
from lemonkit.demo.instruments import INSTRUMENTS
from lemonkit.demo.tissue import ORGANS, Tissue

PATIENTS = range(1000, 1010)  # none of the demo's


def demo_tissue_views(organs: Iterable[str] = ORGANS) -> list[RGBImage]:
    """Return two views of each organ of some patients."""
    rng = np.random.default_rng(0)
    views = []
    for organ in organs:
        for patient in PATIENTS:
            tissue = Tissue(ORGANS[organ], patient)
            views.append(tissue.view(rng.uniform(0, 1000)))
            views.append(tissue.view(rng.uniform(0, 1000), rng.choice(list(INSTRUMENTS))))
    return [view.clip(0, 255).astype(np.uint8) for view in views]
