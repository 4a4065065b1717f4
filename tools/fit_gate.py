"""Fits the inside/outside gate, and scores it on footage that it was not fitted on.

    python tools/fit_gate.py DATA

DATA is the folder that docs/gate.md describes. This takes about ten minutes on two cores.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from gate_views import test_card, through_a_scope
from lemonkit.builtin.filters import gate
from lemonkit.builtin.filters.inside import Inside
from lemonkit.curation.footage import Embedder
from lemonkit.images import read_image
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import Embeddings

# Folder, inside or not, every n-th image, extra views of each, and the smallest crop as a share of the area.
SOURCES = [
    ("frames/inside/web", True, 1, 3, 0.25),
    ("Kvasir-SEG/images", True, 5, 2, 0.1),
    ("frames/outside/web", False, 1, 3, 0.25),
    ("frames/outside/flowers", False, 1, 4, 0.05),
    ("frames/outside/grocery", False, 1, 6, 0.05),
]
TEST_CARDS = 60


def fit(groups: list[tuple[Embeddings, bool]]) -> LogisticRegression:
    labels = np.concatenate([np.full(len(embeddings), inside) for embeddings, inside in groups])
    features = np.concatenate([embeddings for embeddings, _ in groups])
    return LogisticRegression(C=100, class_weight="balanced", max_iter=1000).fit(features, labels)


def main(data: Path) -> None:
    embed = Embedder(Backbone.create(gate.EMBEDDER), "cpu")
    rng = np.random.default_rng(0)
    groups, originals = {}, {}
    for folder, inside, step, views, smallest_crop in SOURCES:
        pictures = []
        for picture in map(read_image, sorted((data / folder).glob("*.jpg"))[::step]):
            pictures += [picture, *(through_a_scope(picture, rng, smallest_crop) for _ in range(views))]
        groups[folder] = embed(pictures), inside
        originals[folder] = groups[folder][0][:: views + 1]
    cards = [test_card(rng) for _ in range(TEST_CARDS)]
    groups["test cards"] = embed(cards + [through_a_scope(card, rng, 0.5) for card in cards]), False

    head = fit(list(groups.values()))
    weights = {"bias": round(float(head.intercept_[0]), 4), "weights": [round(float(w), 4) for w in head.coef_[0]]}
    Path(gate.__file__).with_name("gate.json").write_text(json.dumps(weights) + "\n")

    def report(name: str, head: LogisticRegression, embeddings: Embeddings) -> None:
        passed = head.predict_proba(embeddings)[:, 1] >= Inside().threshold
        print(f"{name:28} {passed.sum():5} of {len(passed):5} pass ({passed.mean():.1%})")

    for folder, embeddings in originals.items():
        report(folder, fit([group for name, group in groups.items() if name != folder]), embeddings)
    operations = sorted(data.glob("cholect50-challenge-val/videos/*/*.jpg"))
    report("cholect50-challenge-val", head, embed([read_image(path) for path in operations]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
