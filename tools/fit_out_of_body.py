"""Fits the out-of-body classifier, replaces the shipped weights, and cross-validates it by source.

    python tools/fit_out_of_body.py DATA

DATA is the folder that docs/out-of-body.md describes. This takes about five minutes on two cores.
"""

import argparse
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from lemonkit._io.images import resize
from lemonkit.builtin.filters.content.inside import Inside
from lemonkit.builtin.filters.content.out_of_body import EMBEDDER, OutOfBodyClassifier
from lemonkit.builtin.filters.content.storyboard import Storyboard
from lemonkit.curation import Embedder
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import Embeddings, Scores
from out_of_body_examples import LabelledExample, held_out_examples, training_examples

INPUT_SIDE = 224  # the embedder's; images are shrunk to it early, to save memory
INVERSE_PENALTY = 3.0  # scikit-learn's C
# The regression's logits are scaled, and shifted so that DECISION_LOGIT lies at the filters' default threshold.
LOGIT_SCALE = 3.0
DECISION_LOGIT = 0.2

Flags = NDArray[np.bool_]  # one for each example
Fit = Callable[[list[LabelledExample], Embeddings, Flags], OutOfBodyClassifier]


def fit(examples: list[LabelledExample], embeddings: Embeddings, is_used: Flags) -> OutOfBodyClassifier:
    """Fit the classifier on the examples that `is_used` marks."""
    model = fit_regression(examples, embeddings, is_used, INVERSE_PENALTY)
    bias = LOGIT_SCALE * (model.intercept_[0] - DECISION_LOGIT) + logit(Inside().threshold)
    return OutOfBodyClassifier(bias=bias, weights=(LOGIT_SCALE * model.coef_[0]).tolist())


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
    for source in {example.source for example in examples}:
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


def _shrink(example: LabelledExample) -> LabelledExample:
    return replace(example, image=resize(example.image, INPUT_SIDE, INPUT_SIDE))


def main(data: Path) -> None:
    """Fit and write the classifiers of the `inside` and `storyboard` filters, and print the first one's scores."""
    training = [_shrink(example) for example in training_examples(data)]
    held_out = [_shrink(example) for example in held_out_examples(data)]
    examples = training + held_out
    is_training = np.arange(len(examples)) < len(training)
    embedder = Embedder(Backbone.create(EMBEDDER), "cpu")
    embeddings = embedder([example.image for example in examples])

    fit(examples, embeddings, is_training).write(Inside.shipped)
    # The storyboard filter sees frames before they are masked, so an inset must not count against them.
    has_no_inset = np.array([example.inset_source is None for example in examples])
    fit(examples, embeddings, is_training & has_no_inset).write(Storyboard.shipped)
    scores = cross_validate(examples, embeddings, is_training, fit)
    print_pass_rates(examples, scores >= Inside().threshold, _passes_in_time(examples, scores))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit the out-of-body classifier, and replace the shipped weights.")
    parser.add_argument("data", type=Path, help="the folder that docs/out-of-body.md describes")
    main(parser.parse_args().data)
