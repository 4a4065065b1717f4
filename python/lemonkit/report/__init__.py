"""Writes the HTML report: one file, with no scripts, no network, no file names and no image of a rejected frame."""

import json
from pathlib import Path

from lemonkit._io import pages
from lemonkit.dataset import Dataset
from lemonkit.evaluation import BenchmarkResult, LabelFree
from lemonkit.report import dataset_charts
from lemonkit.report.training_curves import training_curves
from lemonkit.runs import Run

__all__ = ["write_page", "write_report"]


def write_report(
    path: Path,
    dataset: Dataset,
    run: Run,
    label_free: LabelFree | None,
    benchmark: BenchmarkResult | None,
    note: str | None = None,
) -> None:
    """Write the report of a whole run. `note` heads it."""
    write_page(
        path,
        "report.html",
        note=note,
        counts=dataset.counts(),
        footage=sum(dataset.videos["duration"].to_pylist()),
        unreadable=dataset_charts.count_unreadable_files(dataset),
        funnel=dataset_charts.funnel(dataset),
        timelines=dataset_charts.timelines(dataset),
        balance=dataset_charts.balance(dataset),
        curves=training_curves(run.metrics()),
        training=run.recipe,
        best_checkpoint=run.choice,
        label_free=label_free,
        benchmark=benchmark,
        settings=json.dumps({"curate": dataset.recipe, "pretrain": run.recipe}, indent=2),
    )


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill one of this package's templates, with every value escaped, and write it."""
    pages.write_page(path, __name__, template, **values)
