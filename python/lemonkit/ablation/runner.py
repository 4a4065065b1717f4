"""Takes each cell of a grid through its stages. What cells have in common is done once."""

from pathlib import Path

from lemonkit import pipeline
from lemonkit.ablation.grid import UNTRAINED, Cell, Design, read_designs
from lemonkit.ablation.table import Ablation, Finding, tabulate
from lemonkit.ablation.writing import write_tables
from lemonkit.benchmarking import near_duplicates
from lemonkit.dataset import Dataset, is_dataset, link_dataset
from lemonkit.evaluation import Extractor, Prober, summarise
from lemonkit.files import AnyPath, locked
from lemonkit.plugins.backbones import Backbone
from lemonkit.progress import notice
from lemonkit.recipes import Recipe
from lemonkit.training import pretraining_set


def ablate(grid: AnyPath, output: AnyPath, *, device: str | None = None) -> Ablation:
    """Score every cell of a grid file, and write results.csv, .md, .json and .html into `output`."""
    folder, datasets = Path(output), dict[str, Dataset]()
    runners = [_Runner(design, folder, datasets) for design in read_designs(Path(grid), device)]
    with locked(folder):
        table = Ablation.joined([runner.run() for runner in runners])
        write_tables(table, folder)
    return table


class _Runner:
    def __init__(self, design: Design, folder: Path, datasets: dict[str, Dataset]) -> None:
        self._design, self._folder, self._datasets = design, folder, datasets
        self._recipes = {cell: design.recipe(cell) for cell in design.cells}
        self._benchmarks = design.checked_benchmarks()
        design.check_trainings()

    def run(self) -> Ablation:
        design, findings = self._design, []
        for number, cell in enumerate(design.cells, 1):
            values = ", ".join(map(str, vars(cell).values()))
            notice(f"{design.name}{': c' if design.name else 'C'}ell {number} of {len(design.cells)}: {values}")
            findings += self._score(cell)
        return tabulate(findings, design)

    def _score(self, cell: Cell) -> list[Finding]:
        recipe, cache, findings = self._recipes[cell], self._folder / "evaluation", []
        backbone, dataset = self._backbone(cell, recipe)
        extractor, evaluation = (
            Extractor.of(cell.backbone, backbone, recipe.device, cell.seed, cache),
            recipe.evaluation(),
        )
        for name, data in self._benchmarks.items():
            if any(evaluation.heads[0].reads(task) for task in data.tasks):
                measured = Prober(extractor, data, evaluation).measure()
                count = near_duplicates(data, dataset, recipe.device, cache)
                result = summarise(name, data, evaluation, {cell.backbone: measured}, {cell.backbone: count})
                findings.append(Finding(cell, result, measured))
        return findings

    def _backbone(self, cell: Cell, recipe: Recipe) -> tuple[Backbone, Dataset | None]:
        """The last checkpoint, since falling back on the start would hide what a setting does."""
        if cell.objective == UNTRAINED:
            return recipe.pretraining().backbone, pretraining_set(Path(cell.backbone))
        dataset = self._dataset(cell.curation)
        run = self._folder / self._design.run_folder(cell)
        return Backbone.named(str(pipeline.pretrain(dataset, run, recipe).last)), dataset

    def _dataset(self, name: str) -> Dataset:
        grid, key = self._design.grid, self._design.dataset_folder(name)
        if key not in self._datasets:
            path, recipe = self._folder / key, self._design.curation(name)
            if self._datasets and not is_dataset(path):
                # A variant starts from another's steps, and redoes those that differ.
                link_dataset(next(iter(self._datasets.values())).path, path)
            curated = pipeline.curate(grid.inputs, path, recipe, table=grid.table, case_pattern=grid.case_pattern)
            self._datasets[key] = curated
        return self._datasets[key]
