"""Lists what a command would do, and what of it is already done. Nothing is written, and no model is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lemonkit._io.files import AnyPath
from lemonkit.curation import survey_curation
from lemonkit.curation.config import DEFAULT_STRATEGY
from lemonkit.data_stages import as_paths
from lemonkit.dataset import Dataset, open_dataset
from lemonkit.evaluation import STARTING, TRAINED, BenchmarkData, is_evaluated
from lemonkit.pipeline import check_run, validation_of
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Benchmark
from lemonkit.recipes import CurationRecipe, Recipe, load_recipe
from lemonkit.runs import DATASET_FOLDER, Run
from lemonkit.training import check_pretraining, run_for


@dataclass(frozen=True)
class PlannedStage:
    """One stage of a command, as a dry run lists it.

    Attributes:
        name: The stage's name, such as "filter", "select" or "report".
        done: Whether the stage is already complete.
        detail: A line of text on its settings and progress.
    """

    name: str
    done: bool
    detail: str


def plan_curation(
    inputs: AnyPath | Sequence[AnyPath],
    output: AnyPath,
    recipe: CurationRecipe | None = None,
    **run_options: AnyPath | None,
) -> list[PlannedStage]:
    """List the stages that `curate` would run and whether each is done, without changing anything.

    It takes the arguments of `curate`.
    """
    recipe = recipe or load_recipe(continuing=output)
    recipe = recipe.given(**run_options)
    survey = survey_curation(as_paths(inputs), Path(output), recipe.curation(), *recipe.run.case_settings())

    progress = f"{survey.analysed:,} of {survey.usable:,} files analysed, {survey.unusable:,} unusable"
    filters = ", ".join(recipe.curate.filters) if recipe.curate.filters else "no filters"
    filtering = PlannedStage("filter", survey.analysed == survey.usable, f"{progress}; {filters}")

    select = recipe.curate.select
    amount = f"{select.count:,}" if select.count else f"{select.share:.0%}"
    selection = f"{amount} of the frames that are no near-duplicates"
    if select.strategy != DEFAULT_STRATEGY:
        selection += f"; {select.strategy}"
    return [filtering, PlannedStage("select", survey.is_current, selection)]


def plan_pretraining(
    dataset: Dataset | AnyPath,
    output: AnyPath,
    recipe: Recipe | None = None,
    **run_options: AnyPath | Benchmark | None,
) -> list[PlannedStage]:
    """List the one stage that `pretrain` would run and whether it is done, without changing anything.

    It takes the arguments of `pretrain`.
    """
    recipe = recipe or load_recipe()
    recipe = recipe.given(**run_options)
    check_pretraining(recipe.pretraining(), recipe.device)
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(dataset)
    recipe = recipe.for_footage(len(dataset.rows("selected")))
    training = run_for(dataset, Path(output), recipe.pretraining(), validation_of(recipe))
    return [_pretraining_stage(recipe, training)]


def plan_run(
    inputs: AnyPath | Sequence[AnyPath],
    output: AnyPath,
    recipe: Recipe | None = None,
    **run_options: AnyPath | Benchmark | None,
) -> list[PlannedStage]:
    """List the stages that `run` would go through and whether each is done, without changing anything.

    It takes the arguments of `run`, except `note`.
    """
    folder = Path(output)
    dataset_folder = folder / DATASET_FOLDER
    recipe = recipe or load_recipe(continuing=dataset_folder)
    recipe = recipe.given(**run_options)
    benchmark, validation = check_run(folder, recipe)

    stages = plan_curation(inputs, dataset_folder, recipe)
    training = None
    if stages[-1].done:
        dataset = open_dataset(dataset_folder)
        recipe = recipe.for_footage(len(dataset.rows("selected")))
        training = run_for(dataset, folder, recipe.pretraining(), validation)
    stages.append(_pretraining_stage(recipe, training))
    if benchmark:
        stages += _evaluation_stages(recipe, benchmark, training, folder)
    stages.append(PlannedStage("report", False, "always written anew"))
    return stages


def _pretraining_stage(recipe: Recipe, training: Run | None) -> PlannedStage:
    """Describe pretraining. `training` is None until its data set is curated."""
    options = recipe.pretrain
    method = f"{options.backbone} with {options.objective} and {options.augmentation}, on {recipe.device}"
    explanation = recipe.explain_method()
    if explanation is not None:
        method += f". {explanation}"
    if training is None:
        return PlannedStage("pretrain", False, method)
    progress = f"{training.steps_saved:,} of {training.recipe['steps']:,} steps"
    return PlannedStage("pretrain", training.finished, f"{progress}; {method}")


def _evaluation_stages(
    recipe: Recipe, benchmark: BenchmarkData, training: Run | None, folder: Path
) -> list[PlannedStage]:
    """Describe the evaluation of the starting backbone, and that of the trained one."""
    backbones = {STARTING: recipe.pretraining().backbone}
    if training and training.is_exported:
        backbones[TRAINED] = Backbone.named(str(training.backbone))
    stages = []
    for label in STARTING, TRAINED:
        is_done = False
        if label in backbones:
            stores_heads = label == TRAINED
            is_done = is_evaluated(backbones[label], benchmark, recipe.evaluation(), folder, stores_heads)
        stages.append(PlannedStage("evaluate", is_done, f"the {label} backbone on {recipe.run.benchmark}"))
    return stages
