"""Makes one table of all the cells: seeds are averaged, and each setting is paired with its baseline."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

from lemonkit._io.progress import format_count
from lemonkit.ablation.costs import BackboneCost
from lemonkit.ablation.grid import NOT_APPLICABLE, Cell, Comparison
from lemonkit.evaluation import BenchmarkResult, Interval, Score, ScoreEstimate
from lemonkit.plugins.evaluation import Published
from lemonkit.plugins.metrics import FloatArray

# One setting's scores on one task and metric, for each seed, with the results that hold them.
SeedScores = list[tuple[BenchmarkResult, Score]]


class AblationHead(BaseModel):
    """A trained head, and the backbone to give `lemon predict` with it.

    Attributes:
        setting: The value on each axis.
        folder: The head's folder, relative to the output.
        backbone_folder: The folder, relative to the output, of a backbone that the ablation trained. If this is None,
            the backbone is the one that `setting` names.
    """

    comparison: str
    setting: dict[str, Any]
    seed: int
    folder: str
    backbone_folder: str | None


@dataclass(frozen=True)
class CellOutcome:
    """A cell's result on each of its benchmarks, its backbone's cost, and its saved heads."""

    results: list[BenchmarkResult]
    cost: BackboneCost
    heads: list[AblationHead]


class AblationRow(BaseModel):
    """One setting's score on one task and metric, averaged over seeds.

    Attributes:
        setting: The value on each axis.
        change: The score less that of its baseline, on the same resamples.
        change_over_seeds: The same change, with a 95% interval over the seeds instead of the test data. It is None
            with one seed.
        seed_spread: The score's standard deviation over seeds.
        near_duplicates: How many test images are in the pretraining set, where that is known.
        cost: The backbone's parameters and latency. Tables of earlier releases have none.
    """

    comparison: str
    benchmark: str
    task: str
    metric: str
    setting: dict[str, Any]
    score: Interval
    change: Interval | None
    change_over_seeds: Interval | None = None
    is_baseline: bool
    seed_spread: float | None
    near_duplicates: int | None
    published: list[Published]
    cost: BackboneCost | None = None

    @property
    def verdict(self) -> str:
        """What the row says of its setting. It is better or worse only if neither test data nor seeds explain that."""
        if self.change is None:
            return "baseline" if self.is_baseline else ""
        is_clear_on_test_data = self.change.verdict in ("better", "worse")
        if is_clear_on_test_data and self.change_over_seeds and self.change_over_seeds.verdict == "no clear change":
            return "within seed noise"
        return self.change.verdict


class Ablation(BaseModel):
    """The table of results that `ablate` returns.

    Attributes:
        axes: The names of the settings that take several values in the grid.
        rows: The scores of each combination of settings, with their changes from the baseline.
        notes: Sentences that say how the scores were computed.
        backbone_ids: Maps each backbone that was given as a path to the id that replaces it in the stored tables.
        heads: The trained heads that were saved, each with its settings.
    """

    axes: list[str]
    rows: list[AblationRow]
    notes: list[str]
    backbone_ids: dict[str, str] = {}
    heads: list[AblationHead] = []

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Join the tables of several comparisons."""
        joined = cls(axes=[], rows=[], notes=[])
        for table in tables:
            joined.axes += [axis for axis in table.axes if axis not in joined.axes]
            joined.rows += table.rows
            joined.heads += table.heads
            joined.notes += [note for note in table.notes if note not in joined.notes]
            joined.backbone_ids |= table.backbone_ids
        return joined

    def anonymous(self) -> Self:
        """Return a copy for storing, with ids in place of the backbones' paths."""
        table = self.model_copy(update={"backbone_ids": {}}, deep=True)
        for setting in [row.setting for row in table.rows] + [head.setting for head in table.heads]:
            setting["backbone"] = self.backbone_ids.get(setting["backbone"], setting["backbone"])
        for name, opaque_id in self.backbone_ids.items():
            name_as_baseline = re.compile(rf"(?<=backbone = ){re.escape(name)}(?=, |\) )")
            table.notes = [name_as_baseline.sub(opaque_id, note) for note in table.notes]
        return table

    def comparisons(self) -> dict[str, Self]:
        """Split the table by comparison, each with the axes that vary in it. A file's only grid has an empty name."""
        tables = {}
        for name, group in itertools.groupby(self.rows, lambda row: row.comparison):
            rows = list(group)
            axes = self.axes
            if name:
                axes = [axis for axis in self.axes if _varies(axis, rows)]
            tables[name] = self.model_copy(update={"axes": axes, "rows": rows})
        return tables

    def panels(self) -> list[list[AblationRow]]:
        """Split the rows by benchmark, task and metric, for a plot each."""
        groups = itertools.groupby(self.rows, lambda row: (row.benchmark, row.task, row.metric))
        return [list(rows) for _, rows in groups]

    def headings(self) -> list[str]:
        """Return the titles of the columns."""
        scores = ["Score", "Change", "", "Seed SD", "Near-duplicates"]
        return ["Benchmark", "Task", "Metric", *self.axes, *scores, "Parameters", "Latency"]

    def cells(self, row: AblationRow) -> list[str]:
        """Format a row, with a text for each column."""
        change = row.change.text("+") if row.change else ""
        spread = "" if row.seed_spread is None else f"{row.seed_spread:.3f}"
        duplicates = "not known" if row.near_duplicates is None else str(row.near_duplicates)
        setting = [str(row.setting[axis]) for axis in self.axes]
        scores = [row.score.text(), change, row.verdict, spread, duplicates]
        cost = [f"{row.cost.parameters / 1e6:.2f} M", f"{row.cost.latency:.1f} ms"] if row.cost else ["", ""]
        return [row.benchmark, row.task, row.metric, *setting, *scores, *cost]


def tabulate(outcomes: Mapping[Cell, CellOutcome], comparison: Comparison) -> Ablation:
    """Make a comparison's table from each cell's results on its benchmarks."""
    panels: dict[tuple[str, str, str], dict[Cell, SeedScores]] = defaultdict(lambda: defaultdict(list))
    costs = {replace(cell, seed=0): outcome.cost for cell, outcome in outcomes.items()}
    for cell, outcome in outcomes.items():
        for result in outcome.results:
            for score in result.scores:
                panel = panels[result.benchmark, score.task, score.metric]
                panel[replace(cell, seed=0)].append((result, score))

    rows = []
    for panel in panels.values():
        rows += [_make_row(cell, panel, costs[cell], comparison) for cell in panel]
    axes = [axis for axis in comparison.cells[0].setting if len(comparison.axes[axis]) > 1]
    notes = _write_notes(outcomes, rows, comparison)
    heads = [head for outcome in outcomes.values() for head in outcome.heads]
    return Ablation(axes=axes, rows=rows, notes=notes, backbone_ids=comparison.backbone_ids, heads=heads)


def _make_row(cell: Cell, panel: Mapping[Cell, SeedScores], cost: BackboneCost, comparison: Comparison) -> AblationRow:
    """Average a setting over its seeds, and subtract its baseline if the same panel has it."""
    estimates = _estimates(panel[cell])
    higher_is_better = estimates[0].higher_is_better
    resampled = _mean_resampled(estimates)
    baseline = comparison.baseline_of(cell)
    change = change_over_seeds = None
    if baseline != cell and baseline in panel:
        baseline_estimates = _estimates(panel[baseline])
        change = Interval.from_resamples(resampled - _mean_resampled(baseline_estimates), higher_is_better)
        pairs = zip(estimates, baseline_estimates, strict=True)
        change_over_seeds = mean_over_seeds([ours.value - theirs.value for ours, theirs in pairs], higher_is_better)
    seed_spread = None
    if len(estimates) > 1:
        seed_spread = statistics.stdev(estimate.value for estimate in estimates)

    result, score = panel[cell][-1]
    [near_duplicates] = result.near_duplicates.values()
    return AblationRow(
        comparison=comparison.name,
        benchmark=result.benchmark,
        task=score.task,
        metric=score.metric,
        setting=cell.setting,
        score=Interval.from_resamples(resampled, higher_is_better),
        change=change,
        change_over_seeds=change_over_seeds,
        is_baseline=baseline == cell,
        seed_spread=seed_spread,
        near_duplicates=near_duplicates,
        published=score.published,
        cost=cost,
    )


def mean_over_seeds(changes: Sequence[float], higher_is_better: bool) -> Interval | None:
    """Return the mean of the seeds' changes with Student's 95% interval, or None for a single seed."""
    if len(changes) < 2:
        return None
    mean = float(np.mean(changes))
    standard_error = np.std(changes, ddof=1) / np.sqrt(len(changes))
    margin = float(stdtrit(len(changes) - 1, 0.975) * standard_error)
    return Interval(value=mean, low=mean - margin, high=mean + margin, higher_is_better=higher_is_better)


def _estimates(seed_scores: SeedScores) -> list[ScoreEstimate]:
    """Return the estimate of each seed. A cell's score has one backbone."""
    return [estimate for _, score in seed_scores for estimate in score.backbones.values()]


def _mean_resampled(estimates: Sequence[ScoreEstimate]) -> FloatArray:
    return np.asarray(np.mean([estimate.resampled for estimate in estimates], axis=0))


def _varies(axis: str, rows: Sequence[AblationRow]) -> bool:
    values = {row.setting[axis] for row in rows} - {NOT_APPLICABLE}
    return len(values) > 1


def _write_notes(
    outcomes: Mapping[Cell, CellOutcome], rows: Sequence[AblationRow], comparison: Comparison
) -> list[str]:
    """Say how the scores were made, and cite the published ones."""
    baseline = ", ".join(f"{axis} = {value}" for axis, value in comparison.file.baseline.items())
    subject = f"In {comparison.name}, a change" if comparison.name else "A change"
    seeds = format_count(len(comparison.axes["seed"]), "seed")
    notes = [
        f"{subject} is from the baseline ({baseline}) with the row's other settings, on the same resamples. "
        f"Scores are means of {seeds}.",
        "Intervals cover the sampling of the test data, and not the seeds. With several seeds, a change is called "
        "better or worse only if a paired t-test over the seeds agrees.",
        "Near-duplicates are test images with a nearly equal frame in the pretraining set.",
    ]
    for outcome in outcomes.values():
        notes.append(f"Latency is the backbone's median on one image, without the head, on {outcome.cost.hardware}.")
        notes += [f"{result.benchmark}: {result.protocol}. {result.caveat}" for result in outcome.results]
    for row in rows:
        notes += [f"{row.benchmark}: {figure.text()}" for figure in row.published]
    return list(dict.fromkeys(notes))
