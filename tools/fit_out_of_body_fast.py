"""Fits the classifier of the `inside-fast` filter, replaces the shipped weights, and scores it as `predict` uses it.

    python tools/fit_out_of_body_fast.py DATA

DATA is the folder that docs/out-of-body.md describes. This takes about two minutes on one core.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fit_out_of_body import Flags, cross_validate, fit_regression, print_pass_rates
from lemonkit._io.batching import batched
from lemonkit._io.images import resize
from lemonkit.builtin.filters.content.inside_fast import INPUT_SIDE, InsideFast
from lemonkit.builtin.filters.content.out_of_body import OutOfBodyClassifier
from lemonkit.plugins.filters import Embeddings, Scores
from lemonkit.prediction.out_of_body import CausalJudge
from out_of_body_examples import (
    BLACK_LEVEL,
    FileGroup,
    LabelledExample,
    held_out_examples,
    real_examples,
    training_examples,
)
from out_of_body_synthetic import processor_screen

BATCH_SIZE = 16
EVERY_FRAME = 1 / 25
INVERSE_PENALTY = 30.0  # scikit-learn's C
# These are scored too, each by a classifier that was not fitted on its source.
SCORED_GROUPS = [
    FileGroup("Cholec80", "videos/endoscopic/cholec01_part2.mp4", is_inside=False, step=EVERY_FRAME, augmentations=0),
    FileGroup("Kvasir-SEG", "Kvasir-SEG/images/*.jpg", is_inside=True, step=1, augmentations=0),
    FileGroup("Endoscapes", "endoscapes/images/*.jpg", is_inside=True, step=2, augmentations=0),
    FileGroup("m2cai16 v02, 04, 07", "m2cai16-tools/*/v0[247]_*.jpg", is_inside=True, step=1, augmentations=0),
    FileGroup("m2cai16 v08, 09", "m2cai16-tools/*/v0[89]_*.jpg", is_inside=True, step=1, augmentations=0),
]


def fit(examples: list[LabelledExample], embeddings: Embeddings, is_used: Flags) -> OutOfBodyClassifier:
    """Fit the classifier on the examples that `is_used` marks."""
    model = fit_regression(examples, embeddings, is_used, INVERSE_PENALTY)
    return OutOfBodyClassifier(embedder="mobilenet", bias=model.intercept_[0], weights=model.coef_[0].tolist())


def _training_examples(data: Path) -> Iterator[LabelledExample]:
    """Yield uncropped examples, and each real one also as a whole screen."""
    rng = np.random.default_rng(1)
    for example in training_examples(data, cropped=False):
        if example.inset_source:  # nothing is masked first, so an inset must not count against a frame
            continue
        yield replace(example, is_real=example.is_real and not _is_scored_apart(example))
        if example.is_real:
            yield LabelledExample(processor_screen(example.image, rng), example.source, example.is_inside)


def _is_scored_apart(example: LabelledExample) -> bool:
    """Tell whether one of SCORED_GROUPS holds this example again, with more frames of its kind."""
    return any((group.source, group.is_inside) == (example.source, example.is_inside) for group in SCORED_GROUPS)


def _scored_examples(data: Path) -> Iterator[LabelledExample]:
    yield from held_out_examples(data)
    for group in SCORED_GROUPS:
        examples = real_examples(data, group, cropped=False)
        yield from (example for example in examples if example.image.mean() > BLACK_LEVEL)


def _shrunk(examples: Iterable[LabelledExample]) -> list[LabelledExample]:
    return [replace(example, image=resize(example.image, INPUT_SIDE, INPUT_SIDE)) for example in examples]


def _passes_causally(examples: Sequence[LabelledExample], scores: Scores, inside_filter: InsideFast) -> Flags:
    """Tell which examples `predict` would predict on. Those of each video and class must be in the order of time."""
    passes = scores >= inside_filter.threshold
    judges: dict[tuple[str, bool], CausalJudge] = defaultdict(lambda: CausalJudge(inside_filter))
    for row, example in enumerate(examples):
        if example.video and example.is_real:
            passes[row] = not judges[example.video, example.is_inside].is_outside(scores[row], example.time)
    return passes


def main(data: Path) -> None:
    """Fit and write the classifier, and print each source's scores by a classifier that was fitted on the others."""
    training = _shrunk(_training_examples(data))
    examples = training + _shrunk(_scored_examples(data))
    is_training = np.arange(len(examples)) < len(training)
    inside_filter = InsideFast()
    batches = batched((example.image for example in examples), BATCH_SIZE)
    embeddings = np.concatenate([inside_filter.embed(batch) for batch in batches])

    fit(examples, embeddings, is_training).write(InsideFast.shipped)
    scores = cross_validate(examples, embeddings, is_training, fit)
    print_pass_rates(examples, scores >= inside_filter.threshold, _passes_causally(examples, scores, inside_filter))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit the fast out-of-body classifier, and replace its weights.")
    parser.add_argument("data", type=Path, help="the folder that docs/out-of-body.md describes")
    main(parser.parse_args().data)
