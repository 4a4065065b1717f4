"""Takes each cell of a grid through curation, pretraining and evaluation. What cells have in common is done once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

from lemonkit import data_stages, pipeline
from lemonkit._io.files import AnyPath
from lemonkit._io.progress import notice
from lemonkit.ablation.costs import backbone_cost
from lemonkit.ablation.grid import Cell, Comparison, read_comparisons
from lemonkit.ablation.table import Ablation, AblationHead, CellOutcome, tabulate
from lemonkit.ablation.writing import store_tables, upgrade_tables
from lemonkit.dataset import Dataset, is_dataset, link_dataset, open_as_stored
from lemonkit.errors import LemonError
from lemonkit.evaluation import BackboneUnderTest, BenchmarkResult, evaluate_backbones, open_output
from lemonkit.evaluation.saved_heads import BACKBONE_FOLDER
from lemonkit.plugins.backbones import Backbone
from lemonkit.runs import pretraining_set
from lemonkit.training import check_teachers_load


def ablate(grid: AnyPath, output: AnyPath, *, device: str | None = None) -> Ablation:
    """Score every combination of the settings in a grid, and compare each with its baseline.

    Args:
        grid: The TOML file that names the benchmarks, the values to try for each setting, and the baseline.
        output: The folder for the data sets, the runs, the heads, and the tables `results.csv`, `.md`, `.json` and
            `.html`.
        device: Where the models run: "auto", "cpu", "cuda" or "cuda:N". By default, the recipe's device.
    """
    folder = Path(output)
    datasets: dict[str, Dataset] = {}
    runs_by_dataset: dict[Path, list[Path]] = defaultdict(list)
    comparisons = read_comparisons(Path(grid), device)
    runners = [_ComparisonRunner(comparison, folder, datasets, runs_by_dataset) for comparison in comparisons]
    with open_output(folder):
        upgrade_tables(folder)
        table = Ablation.concatenate([runner.run() for runner in runners])
        cached_heads = {path: head for runner in runners for path, head in runner.cached_heads.items()}
        store_tables(table, cached_heads, folder)
    return table


class _ComparisonRunner:
    """Checks a comparison when it is made, and scores it in `run`.

    All runners use one dictionary of `datasets`, and one of the runs that have been trained on each.

    Attributes:
        cached_heads: Maps the path that each head is to have in the output to its folder in the evaluation's cache.
    """

    def __init__(
        self,
        comparison: Comparison,
        output: Path,
        datasets: dict[str, Dataset],
        runs_by_dataset: dict[Path, list[Path]],
    ) -> None:
        self._runs_by_dataset = runs_by_dataset
        self.cached_heads: dict[str, Path] = {}
        self._comparison = comparison
        self._output = output
        self._datasets = datasets
        self._recipes = {cell: comparison.cell_recipe(cell) for cell in comparison.cells}
        self._benchmarks = comparison.benchmarks()
        comparison.check_benchmarks(self._benchmarks)
        comparison.check_pretrainings()
        cell_by_objective = {cell.objective: cell for cell in comparison.cells if cell.pretrains}
        for cell in cell_by_objective.values():
            for benchmark in self._benchmarks:
                pipeline.refuse_data_that_chose_a_parent(self._recipes[cell], benchmark)
            check_teachers_load(self._recipes[cell].pretraining())
        for curation in sorted({cell.curation for cell in comparison.cells if cell.pretrains}):
            _refuse_other_videos(output / comparison.dataset_folder(curation), comparison.file.inputs)

    def run(self) -> Ablation:
        """Score every cell, and return their table."""
        comparison = self._comparison
        title = f"{comparison.name}: cell" if comparison.name else "Cell"
        outcomes = {}
        for number, cell in enumerate(comparison.cells, 1):
            values = ", ".join(map(str, astuple(cell)))
            notice(f"{title} {number} of {len(comparison.cells)}: {values}")
            outcomes[cell] = self._evaluate(cell)
        return tabulate(outcomes, comparison)

    def _evaluate(self, cell: Cell) -> CellOutcome:
        """Score a cell on each benchmark that its head suits, and measure its backbone."""
        tested = self._backbone(cell)
        evaluation = self._recipes[cell].evaluation()
        arm_folder = self._comparison.arm_folder(cell)
        cached_heads: dict[str, Path] = {}

        def note_heads(_output: Path, _result: BenchmarkResult, heads: Mapping[str, Path]) -> None:
            cached_heads.update({f"{arm_folder}/{path}": head for path, head in heads.items()})

        suited = [benchmark for benchmark in self._benchmarks if evaluation.suits(benchmark.load())]
        results = [evaluate_backbones([tested], data, evaluation, self._output, note_heads) for data in suited]
        self.cached_heads |= cached_heads
        cost = backbone_cost(tested.backbone, evaluation.device, self._output)
        return CellOutcome(results, cost, [self._describe_head(cell, tested, folder) for folder in cached_heads])

    def _describe_head(self, cell: Cell, tested: BackboneUnderTest, folder: str) -> AblationHead:
        backbone_folder = None
        if self._recipes[cell].evaluate.finetune:
            backbone_folder = f"{folder}/{BACKBONE_FOLDER}"
        elif cell.pretrains:
            backbone_folder = Path(tested.label).relative_to(self._output).as_posix()
        return AblationHead(
            comparison=self._comparison.name,
            setting=cell.setting,
            seed=cell.seed,
            folder=folder,
            backbone_folder=backbone_folder,
        )

    def _backbone(self, cell: Cell) -> BackboneUnderTest:
        """Return a cell's backbone, after pretraining it if the cell says so."""
        recipe = self._recipes[cell]
        if not cell.pretrains:
            return BackboneUnderTest(cell.backbone, recipe.pretraining().backbone, pretraining_set(Path(cell.backbone)))
        dataset = self._dataset(cell.curation)
        folder = self._output / self._comparison.run_folder(cell, self._output)
        earlier_runs = self._runs_by_dataset[dataset.path]
        training = pipeline.pretrain_with(dataset, folder, recipe, pipeline.validation_of(recipe), earlier_runs)
        earlier_runs.append(folder)
        # The best checkpoint may be the starting weights, which would hide what a setting does.
        return BackboneUnderTest(str(training.last), Backbone.named(str(training.last)), dataset)

    def _dataset(self, curation: str) -> Dataset:
        """Return the data set of a curation, which is curated on its first use."""
        relative_folder = self._comparison.dataset_folder(curation)
        if relative_folder not in self._datasets:
            folder = self._output / relative_folder
            if not is_dataset(folder):
                self._start_from_another_dataset(folder)
            recipe = self._comparison.curation_recipe(curation)
            self._datasets[relative_folder] = data_stages.curate(self._comparison.file.inputs, folder, recipe)
        return self._datasets[relative_folder]

    def _start_from_another_dataset(self, folder: Path) -> None:
        """Give a new data set the steps and withdrawals of another, so that it redoes only the steps that differ."""
        if self._datasets:
            others = [dataset.path for dataset in self._datasets.values()]
        else:
            others = sorted(filter(is_dataset, folder.parent.glob("*")))
        if others:
            link_dataset(others[0], folder)


def _refuse_other_videos(dataset_folder: Path, inputs: Sequence[str]) -> None:
    """Refuse a data set with videos that are not among the inputs. Curation only adds, so they would be trained on."""
    try:
        dataset = open_as_stored(dataset_folder)
        sources = dataset.sources.select(["path", "video"]).to_pylist()
    except LemonError:  # there is none yet, or it is unfinished
        return
    roots = [Path(path).resolve() for path in inputs]
    other_videos = set(dataset.videos_with_kept_frames())
    for source in sources:
        if any(Path(source["path"]).is_relative_to(root) for root in roots):
            other_videos.discard(source["video"])
    for source in sources:
        # A file that has gone may have moved into the inputs.
        if source["video"] in other_videos and Path(source["path"]).exists():
            problem = f"also holds {source['path']}, which `inputs` does not name and which would be trained on"
            raise LemonError(f"{dataset_folder}: {problem}; add it to `inputs`, or give another output folder")
