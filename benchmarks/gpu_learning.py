"""Checks that a small ViT learns from random weights under DINOv2, on synthetic images.

Each image is one of a few patterns, in random colours. A random network's features tell the colours, and hardly the
pattern. DINOv2's views of an image differ in colour, so training without labels should bring the pattern out.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

import lemonkit
from lemonkit.recipes import Recipe

BACKBONE = "random:test_vit"
SIDE = 96  # of an image
TRAINING_IMAGES = 256
TEST_IMAGES = 256
PATTERNS = 4
MIN_GAIN = 0.25  # in accuracy, over the random weights
LEARNING_RATE = 2e-4
# Every image is kept as it is, and no network of note runs.
PLAIN_CURATION = {
    "device": "cpu",
    "curate.embedder": "random:test_vit",
    "curate.filters": [],
    "curate.select": {"strategy": "random", "share": 1.0, "duplicate_threshold": 1.0},
    "execution.workers": 1,
    "pretrain.backbone": BACKBONE,
}
SETTINGS = {
    "backbone.random.size": 48,
    "augmentation.multicrop": {"global_size": 48, "local_size": 32, "local_views": 2, "hue": 0.5},
    "objective.dinov2": {"prototypes": 128, "hidden": 128, "bottleneck": 32, "momentum": 0.95, "balancing": "sinkhorn"},
    "pretrain": {
        "backbone": BACKBONE,
        "objective": "dinov2",
        "steps": 400,
        "batch_size": 32,
        "probes": 1,
        "least_rank": 0,  # the last weights are scored, whatever they are like
        "workers": 0,
    },
}


def draw_pattern(pattern: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Draw horizontal stripes, vertical stripes, checks or a plain field, in two colours and with some noise."""
    rows, columns = np.indices((SIDE, SIDE))
    frequency = 2 * np.pi / rng.uniform(14, 20)
    horizontal = np.sin(frequency * rows + rng.uniform(0, 2 * np.pi))
    vertical = np.sin(frequency * columns + rng.uniform(0, 2 * np.pi))
    wave = [horizontal, vertical, 2 * horizontal * vertical, 0 * rows][pattern]
    colour = rng.uniform(50, 205, 3)
    image = colour + 30 * wave[..., None] + rng.normal(0, 5, (SIDE, SIDE, 3))
    return image.clip(0, 255).astype(np.uint8)


def write_patterns(folder: Path, count: int, seed: int) -> None:
    """Write images whose names sort by their number. An image's pattern is its number modulo PATTERNS."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(draw_pattern(number % PATTERNS, rng)).save(folder / f"{number:04}.png")


def knn_accuracy(backbone: str | Path, images: Path, output: Path, recipe: Recipe) -> float:
    """Return how often an image of the second half has the pattern of its nearest neighbours in the first half."""
    features = np.load(lemonkit.embed(backbone, images, output, recipe).path / "features.npy")
    patterns = np.arange(len(features)) % PATTERNS
    half = len(features) // 2
    classifier = KNeighborsClassifier(5, metric="cosine").fit(features[:half], patterns[:half])
    return float(classifier.score(features[half:], patterns[half:]))


def accuracy_before_and_after(folder: Path, device: str, learning_rate: float) -> tuple[float, float]:
    """Train in a new folder, and return the accuracy on other images with the random and with the trained weights."""
    write_patterns(folder / "train", TRAINING_IMAGES, seed=0)
    write_patterns(folder / "test", TEST_IMAGES, seed=1)
    dataset = lemonkit.curate(folder / "train", folder / "dataset", lemonkit.load_recipe("base", PLAIN_CURATION))
    recipe = lemonkit.load_recipe("base", SETTINGS | {"pretrain.learning_rate": learning_rate}, device=device)
    run = lemonkit.pretrain(dataset, folder / "run", recipe)
    before = knn_accuracy(BACKBONE, folder / "test", folder / "before", recipe)
    after = knn_accuracy(run.backbone, folder / "test", folder / "after", recipe)
    return before, after
