"""Writes the HTML report: one file, with no scripts, no network, no file names and no image of a rejected frame."""

import datetime
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lemonkit._io import pages
from lemonkit.dataset import Dataset
from lemonkit.evaluation import BenchmarkResult, LabelFree
from lemonkit.report import dataset_charts, frame_figures
from lemonkit.report.answer import NO_BENCHMARK, Answer
from lemonkit.report.prediction_figures import PredictionFigure
from lemonkit.report.training_curves import training_curves
from lemonkit.runs import Run

__all__ = ["Comparison", "write_page", "write_report"]


@dataclass(frozen=True)
class Comparison:
    """All that compares a run's starting and trained backbone. The last three need a benchmark."""

    patches: Sequence[frame_figures.PatchFigure]
    label_free: LabelFree | None
    benchmark: BenchmarkResult | None = None
    answer: Answer = Answer(NO_BENCHMARK)  # noqa: RUF009 (it is frozen)
    predictions: Sequence[PredictionFigure] = ()


def write_report(path: Path, dataset: Dataset, run: Run, comparison: Comparison, note: str | None = None) -> None:
    """Write the report of a whole run. `note` heads it."""
    write_page(
        path,
        "report.html",
        note=note,
        date=datetime.date.today().isoformat(),
        answer=comparison.answer,
        benchmark=comparison.benchmark.anonymous() if comparison.benchmark else None,
        predictions=comparison.predictions,
        label_free=comparison.label_free,
        patches=comparison.patches,
        counts=dataset.counts(),
        cases=len(dataset.videos["case"].unique()),
        files=dataset.describe_files(),
        hours=sum(dataset.videos["duration"].to_pylist()) / 3600,
        masked_frame=frame_figures.masked_frame(dataset),
        unreadable=dataset_charts.count_unreadable_files(dataset),
        funnel=dataset_charts.funnel(dataset),
        timelines=dataset_charts.timelines(dataset),
        balance=dataset_charts.balance(dataset),
        curves=training_curves(run.metrics()),
        training=run.recipe,
        best_checkpoint=run.choice,
        settings=json.dumps({"curate": dataset.recipe, "pretrain": run.recipe}, indent=2),
    )


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill one of this package's templates, with every value escaped, and write it."""
    pages.write_page(path, __name__, template, **values)
