"""Trains heads on a benchmark's folds, and scores backbones side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from lemonkit.errors import LemonError
from lemonkit.evaluation.config import Evaluation
from lemonkit.evaluation.features import Extractor
from lemonkit.evaluation.metrics import Metric, Numbers, metrics_for
from lemonkit.files import key_of, read_json, write_json
from lemonkit.images import read_image
from lemonkit.plugins.evaluation import Benchmark, Features, Head, LabelledImages, Rows, Task, Truth
from lemonkit.progress import progress_bar

WEIGHTS_AT_ONCE = 4_000_000


class Estimate(BaseModel):
    """A value and its 95% bootstrap interval, over whole videos or cases."""

    value: float
    low: float
    high: float

    def text(self, sign: str = "") -> str:
        return f"{self.value:{sign}.3f} {self.interval(sign)}"

    def interval(self, sign: str = "") -> str:
        return f"[{self.low:{sign}.3f}, {self.high:{sign}.3f}]"


class Score(BaseModel):
    """`baseline` is the score of guessing without a look at the image.

    With two backbones, `change` is the second less the first, on the same resamples.
    """

    task: str
    head: str
    metric: str
    baseline: float
    backbones: dict[str, Estimate]
    change: Estimate | None

    @property
    def verdict(self) -> str:
        if self.change is None:
            return ""
        return "better" if self.change.low > 0 else "worse" if self.change.high < 0 else "no clear change"


class BenchmarkResult(BaseModel):
    """`groups` counts the videos or cases that the intervals resample."""

    benchmark: str
    protocol: str
    groups: int
    scores: list[Score]

    @property
    def caveat(self) -> str:
        few = " With so few they tend to be too narrow: treat small changes as noise." * (self.groups < 20)
        return f"Brackets are 95% intervals from resampling the {self.groups} test videos or cases.{few}"


def load_benchmark(benchmark: Benchmark, folder: Path) -> LabelledImages:
    if not folder.is_dir():
        raise LemonError(f"{folder}: no such folder")
    return benchmark.load(folder)


def probe(
    extractors: Sequence[Extractor], name: str, data: LabelledImages, evaluation: Evaluation, cache: Path | None
) -> BenchmarkResult:
    images = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in data.paths]
    key = key_of(
        [(extractor.label, extractor.identity) for extractor in extractors],
        [head.record() for head in evaluation.heads],
        labels_key(data),
        [name, data.protocol, images, data.groups.tolist(), evaluation.options.resamples, evaluation.seed],
    )
    if cache and (cache / f"{key}.json").exists():
        return BenchmarkResult.model_validate(read_json(cache / f"{key}.json"))

    features = {e.label: e.features(images, lambda row: read_image(data.paths[row])) for e in extractors}
    scores = []
    with progress_bar("Fitting probes", len(data.tasks) * len(evaluation.heads)) as bar:
        for task in data.tasks:
            for head in evaluation.heads:
                scores += _score(task, head, features, data, evaluation)
                bar.advance()
    groups = len(np.unique(np.concatenate([data.groups[test] for _, test in data.folds])))
    result = BenchmarkResult(benchmark=name, protocol=data.protocol, groups=groups, scores=scores)
    if cache:
        write_json(cache / f"{key}.json", result.model_dump())
    return result


def labels_key(data: LabelledImages) -> str:
    truths = [(task.name, np.packbits(task.truth).tobytes().hex()) for task in data.tasks]
    return key_of(truths, [[rows.tolist() for rows in fold] for fold in data.folds])


def predict(task: Task, head: Head, features: Features, data: LabelledImages) -> tuple[Rows, Numbers]:
    """The rows that the folds test, and the head's scores for them."""
    labelled = np.logical_or(task.truth.any(axis=1), task.multilabel)
    folds = [(train[labelled[train]], test[labelled[test]]) for train, test in data.folds]
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise LemonError(f"the task {task.name!r} has no fold with labels on both sides")
    scores = [head.fit(features[train], task.truth[train], task.multilabel)(features[test]) for train, test in folds]
    return np.concatenate([test for _, test in folds]), np.concatenate(scores)


def _score(
    task: Task, head: Head, features: dict[str, Features], data: LabelledImages, evaluation: Evaluation
) -> list[Score]:
    predictions = {}
    for label, own in features.items():
        tested, predictions[label] = predict(task, head, own, data)
    truth, groups = task.truth[tested], data.groups[tested]
    prevalence = np.broadcast_to(truth.mean(axis=0), truth.shape)

    scores = []
    for name, metric in metrics_for(task.multilabel).items():
        values = {label: _bootstrap(metric, truth, found, groups, evaluation) for label, found in predictions.items()}
        first, *others = values.values()
        scores.append(
            Score(
                task=task.name,
                head=head.name,
                metric=name,
                baseline=metric(truth, prevalence, np.ones((1, len(truth))))[0],
                backbones={label: _estimate(value) for label, value in values.items()},
                change=_estimate(others[0] - first) if len(others) == 1 else None,
            )
        )
    return scores


def _bootstrap(metric: Metric, truth: Truth, scores: Numbers, groups: Rows, evaluation: Evaluation) -> Numbers:
    """The metric on the images as they are, then on each resample. One seed gives every backbone the same ones."""
    distinct, groups = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(evaluation.seed)
    values = [metric(truth, scores, np.ones((1, len(truth))))]
    resamples, at_once = evaluation.options.resamples, max(1, WEIGHTS_AT_ONCE // len(truth))
    for start in range(0, resamples, at_once):
        chances = np.full(len(distinct), 1 / len(distinct))
        draws = rng.multinomial(len(distinct), chances, min(at_once, resamples - start))
        values.append(metric(truth, scores, draws[:, groups].astype(np.float64)))
    return np.concatenate(values)


def _estimate(values: Numbers) -> Estimate:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return Estimate(value=values[0], low=low, high=high)
