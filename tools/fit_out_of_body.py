"""Fits the out-of-body classifier, replaces the shipped weights, and cross-validates it by source.

    python tools/fit_out_of_body.py DATA

DATA is the folder that docs/out-of-body.md describes. This takes about ten minutes on two cores.
"""

import argparse
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from lemonkit._io.images import resize
from lemonkit.builtin.filters.content.inside import Inside
from lemonkit.builtin.filters.content.out_of_body import SHIPPED_EMBEDDERS, OutOfBodyClassifier
from lemonkit.builtin.filters.content.storyboard import Storyboard
from lemonkit.curation import Embedder
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import Embeddings, Scores
from out_of_body_examples import (
    TRIP_FPS,
    TRIP_SOURCE,
    LabelledExample,
    held_out_examples,
    training_examples,
    trip_examples,
)

INPUT_SIDE = 224  # the largest embedder's; images are shrunk to it early, to save memory
SHORT_CLIP_FRAMES = 8
INVERSE_PENALTY = 3.0  # scikit-learn's C
# The regression's logits are shifted so that this one lies at the filters' default threshold.
DECISION_LOGITS = {"dinov2-fast": -0.2, "dinov2-small": 0.5}
# Without colours, a specimen bag is too like a drape. That embedder gives up the bags, to stay as safe.
SOURCES_LEFT_OUT = {"dinov2-small": "m2cai16"}

Flags = NDArray[np.bool_]  # one for each example
Fit = Callable[[list[LabelledExample], Embeddings, Flags], OutOfBodyClassifier]


def fit(examples: list[LabelledExample], embeddings: Embeddings, is_used: Flags, embedder: str) -> OutOfBodyClassifier:
    """Fit the classifier on the examples that `is_used` marks."""
    is_left_out = np.array([example.source == SOURCES_LEFT_OUT.get(embedder) for example in examples])
    model = fit_regression(examples, embeddings, is_used & ~is_left_out, INVERSE_PENALTY)
    bias = model.intercept_[0] - DECISION_LOGITS[embedder] + logit(Inside().threshold)
    return OutOfBodyClassifier(embedder=embedder, bias=bias, weights=model.coef_[0].tolist())


def fit_regression(
    examples: list[LabelledExample], embeddings: Embeddings, is_used: Flags, inverse_penalty: float
) -> LogisticRegression:
    """Fit a logistic regression, with balanced classes, on the examples that `is_used` marks."""
    used = list(itertools.compress(examples, is_used))
    labels = np.array([example.is_inside for example in used])
    model = LogisticRegression(C=inverse_penalty, max_iter=1000)
    return model.fit(embeddings[is_used], labels, sample_weight=_sample_weights(used, labels))


def _sample_weights(examples: list[LabelledExample], labels: Flags) -> NDArray[np.float64]:
    """Weigh the two classes equally, and each source within a class by the square root of its size."""
    groups = [(example.source, example.is_inside) for example in examples]
    group_sizes = Counter(groups)
    weights = np.array([group_sizes[group] ** -0.5 for group in groups])
    for in_class in (labels, ~labels):
        weights[in_class] *= len(examples) / 2 / weights[in_class].sum()
    return weights


def cross_validate(examples: list[LabelledExample], embeddings: Embeddings, is_training: Flags, fit_on: Fit) -> Scores:
    """Score each example with a classifier that was fitted on nothing from its source."""
    scores = np.zeros(len(examples), np.float32)
    for source in {example.source for example in examples if example.is_real}:
        is_from_source = np.array([example.source == source for example in examples])
        has_inset_from_source = np.array([example.inset_source == source for example in examples])
        classifier = fit_on(examples, embeddings, is_training & ~is_from_source & ~has_inset_from_source)
        scores[is_from_source] = classifier.probabilities(embeddings[is_from_source])
    return scores


def _passes_in_time(examples: list[LabelledExample], scores: Scores) -> Flags:
    """Tell which examples the `inside` filter keeps, with its hysteresis and margin for those from videos."""
    inside_filter = Inside()
    passes = scores >= inside_filter.threshold
    rows_by_video = defaultdict(list)
    for row, example in enumerate(examples):
        if example.video:
            rows_by_video[example.video].append(row)
    for rows in rows_by_video.values():
        rows.sort(key=lambda row: examples[row].time)
        times = np.array([examples[row].time for row in rows])
        passes[rows] = [reason is None for reason in inside_filter.judge(scores[rows], times)]
    return passes


def print_pass_rates(examples: list[LabelledExample], passes_alone: Flags, passes_in_time: Flags) -> None:
    """Print the fraction of the real frames that pass, for each source and class, and then for each class."""
    is_real = np.array([example.is_real for example in examples])
    is_inside = np.array([example.is_inside for example in examples])
    sources = np.array([example.source for example in examples])
    classes = {"outside": is_real & ~is_inside, "inside": is_real & is_inside}

    def print_row(name: str, rows: Flags) -> None:
        print(f"{name:28}{rows.sum():6}{passes_alone[rows].mean():12.1%}{passes_in_time[rows].mean():12.1%}")

    print(f"{'':28}frames  pass alone  pass with the rules in time")
    for class_name, in_class in classes.items():
        for source in np.unique(sources[in_class]):
            print_row(f"{source}, {class_name}", in_class & (sources == source))
    for class_name, in_class in classes.items():
        print_row(f"All, {class_name}", in_class)


def print_trip(trip: list[LabelledExample], scores: Scores) -> None:
    """Print how many files would keep a frame of the trip out of the body, if one began or ended at each moment of it.

    Each file is sampled at 1 fps, and reaches some seconds past the trip's other end.
    """
    inside_filter = Inside()
    times = np.array([example.time for example in trip])
    is_outside = np.array([not example.is_inside for example in trip])
    moments = np.flatnonzero(is_outside)
    beginning = [np.arange(moment, len(trip), TRIP_FPS) for moment in moments]
    ending = [np.arange(moment % TRIP_FPS, moment + 1, TRIP_FPS) for moment in moments]
    files = {
        "begin": beginning,
        "begin, and are short": [rows[:SHORT_CLIP_FRAMES] for rows in beginning],
        "end": ending,
        "end, and are short": [rows[-SHORT_CLIP_FRAMES:] for rows in ending],
        "hold it whole": [np.arange(phase, len(trip), TRIP_FPS) for phase in range(TRIP_FPS)],
    }
    for name, rows_by_file in files.items():
        leaks = 0
        for rows in rows_by_file:
            is_kept = np.array([reason is None for reason in inside_filter.judge(scores[rows], times[rows])])
            leaks += (is_kept & is_outside[rows]).any()
        print(f"  files that {name}: {leaks} of {len(rows_by_file)} keep an outside frame")


def _shrink(example: LabelledExample) -> LabelledExample:
    return replace(example, image=resize(example.image, INPUT_SIDE, INPUT_SIDE))


def main(data: Path, embedder_names: list[str]) -> None:
    """Fit and write the classifiers of the `inside` and `storyboard` filters, and print the first one's scores."""
    training = [_shrink(example) for example in training_examples(data)]
    examples = training + [_shrink(example) for example in held_out_examples(data)]
    trip = list(trip_examples(data))
    is_not_held_out = np.arange(len(examples)) < len(training)
    is_training = is_not_held_out & ~np.array([example.is_unmasked for example in examples])
    # The storyboard filter sees frames before they are masked, so an inset must not count against them.
    has_no_inset = np.array([example.inset_source is None for example in examples])
    is_not_trip_source = np.array([example.source != TRIP_SOURCE for example in examples])

    for name in embedder_names:
        embedder = Embedder(Backbone.create(name), "cpu")
        embeddings = embedder([example.image for example in examples])
        fit_for_embedder = partial(fit, embedder=name)
        shipped = fit_for_embedder(examples, embeddings, is_training)
        shipped.write(Inside.shipped_file(name))
        fit_for_embedder(examples, embeddings, is_not_held_out & has_no_inset).write(Storyboard.shipped_file(name))

        print(f"\n{name}")
        scores = cross_validate(examples, embeddings, is_training, fit_for_embedder)
        print_pass_rates(examples, scores >= Inside().threshold, _passes_in_time(examples, scores))
        trip_embeddings = embedder([example.image for example in trip])
        print(f"The trip, by a classifier that was not fitted on {TRIP_SOURCE}")
        held_out = fit_for_embedder(examples, embeddings, is_training & is_not_trip_source)
        print_trip(trip, held_out.probabilities(trip_embeddings))
        print("The trip, by the classifier that ships")
        print_trip(trip, shipped.probabilities(trip_embeddings))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit the out-of-body classifier, and replace the shipped weights.")
    parser.add_argument("data", type=Path, help="the folder that docs/out-of-body.md describes")
    parser.add_argument("--embedders", nargs="+", choices=SHIPPED_EMBEDDERS, default=SHIPPED_EMBEDDERS)
    arguments = parser.parse_args()
    main(arguments.data, arguments.embedders)
