"""Lists the curations and pretrainings that an ablation needs, and which of them are done."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from lemonkit._io.files import AnyPath
from lemonkit.ablation.grid import Comparison, read_comparisons
from lemonkit.dry_run import PlannedStage, plan_curation, plan_pretraining


def plan_ablation(grid: AnyPath, output: AnyPath, *, device: str | None = None) -> list[PlannedStage]:
    """List the stages that `ablate` would run and whether each is done, without changing anything.

    It takes the arguments of `ablate`. It checks the whole grid, even if the videos and benchmark data are missing.
    """
    stages: dict[str, PlannedStage] = {}
    for comparison in read_comparisons(Path(grid), device):
        comparison.check_pretrainings()
        benchmarks = comparison.benchmarks()
        if all(benchmark.path.exists() for benchmark in benchmarks):
            comparison.check_benchmarks(benchmarks)
        _add_stages(stages, comparison, Path(output))
    return list(stages.values())


def _add_stages(stages: dict[str, PlannedStage], comparison: Comparison, output: Path) -> None:
    """Add a comparison's stages by their folders, so that one that several cells need is listed once."""
    cell_by_run = {comparison.run_folder(cell, output): cell for cell in comparison.cells if cell.pretrains}
    for run_folder, cell in cell_by_run.items():
        dataset_folder = comparison.dataset_folder(cell.curation)
        if dataset_folder not in stages:
            stages[dataset_folder] = _curation_stage(comparison, cell.curation, output / dataset_folder)
        if stages[dataset_folder].done:
            [stage] = plan_pretraining(output / dataset_folder, output / run_folder, comparison.cell_recipe(cell))
        else:
            stage = PlannedStage("pretrain", False, f"{cell.backbone} with {cell.objective} and {cell.augmentation}")
        stages[run_folder] = replace(stage, detail=f"{stage.detail}; {cell.curation} data, seed {cell.seed}")

    benchmarks = comparison.file.benchmarks
    detail = f"{len(comparison.cells)} cells on {', '.join(benchmarks)}{_missing_note(benchmarks.values())}"
    if comparison.name:
        detail = f"{comparison.name}: {detail}"
    stages[f"scores of {comparison.name}"] = PlannedStage("tabulate", False, detail)


def _curation_stage(comparison: Comparison, curation: str, dataset_folder: Path) -> PlannedStage:
    file = comparison.file
    missing_note = _missing_note([*file.inputs, file.table])
    if missing_note:
        return PlannedStage("curate", False, curation + missing_note)
    *_, last_stage = plan_curation(file.inputs, dataset_folder, comparison.curation_recipe(curation))
    return PlannedStage("curate", last_stage.done, curation)


def _missing_note(paths: Iterable[str | None]) -> str:
    """Return a remark that names those of the paths that do not exist, or nothing if all do."""
    missing = [path for path in paths if path and not Path(path).exists()]
    return f" (missing: {', '.join(missing)})" if missing else ""
