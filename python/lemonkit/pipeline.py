"""The public stages that train and score. Calling one again resumes it.

`pretrain` and `evaluate` follow `data_stages.curate`, and `run` does the three in a row. `score_phases` scores any
model's predictions.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lemonkit._io.files import AnyPath
from lemonkit._io.progress import notice
from lemonkit._nn.devices import world_size
from lemonkit.curation import curate_videos
from lemonkit.data_stages import curate
from lemonkit.dataset import Dataset, open_dataset
from lemonkit.errors import LemonError
from lemonkit.evaluation import (
    STARTING,
    TRAINED,
    BackboneUnderTest,
    BenchmarkData,
    BenchmarkResult,
    LabelFree,
    PhaseScores,
    benchmark_validation,
    effective_rank_callback,
    evaluate_backbones,
    inherit_validation_cases,
    measure_without_labels,
    open_output,
    record_validation_cases,
    refuse_overlap,
    refuse_overlap_with_parent,
    score_phase_files,
    store_benchmark_result,
    store_run_results,
)
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Benchmark
from lemonkit.plugins.selection import SelectionStrategy
from lemonkit.recipes import Recipe, load_recipe
from lemonkit.report import Comparison, write_report
from lemonkit.report.answer import Answer, answer_of, headline_setup
from lemonkit.report.frame_figures import patch_figures
from lemonkit.report.prediction_figures import prediction_figures
from lemonkit.runs import DATASET_FOLDER, REPORT_FILE, BestCheckpoint, Run, pretraining_set, training_of
from lemonkit.training import (
    Validation,
    ValidationCallbacks,
    check_pretraining,
    check_teachers_load,
    pretrain_backbone,
)

INCOMPLETE_BENCHMARK = "a benchmark needs both its name (--benchmark) and its folder (--data)"


@dataclass(frozen=True)
class Outcome:
    """The result of `run` or `run_demo`.

    Attributes:
        dataset: The curated data set.
        backbone: The folder of the trained backbone.
        report: The path of the HTML report.
        label_free: Measures of both backbones that need no labels, such as their features' effective rank. It is None
            if no two kept frames are adjacent in time.
        benchmark: The scores of the starting and the trained backbone, or None if no benchmark was given.
        choice: The checkpoints that were validated, and which of them was exported as `backbone`.
        answer: The report's advice on which backbone to use, as a `sentence`, with `warnings` on why to doubt it.
    """

    dataset: Dataset
    backbone: Path
    report: Path
    label_free: LabelFree | None
    benchmark: BenchmarkResult | None
    choice: BestCheckpoint
    answer: Answer


def pretrain(
    dataset: Dataset | AnyPath,
    output: AnyPath,
    recipe: Recipe | None = None,
    *,
    validation: str | Benchmark | None = None,
    validation_data: AnyPath | None = None,
) -> Run:
    """Train a backbone on a data set's selected frames, without labels, and export it as `output/backbone`.

    Args:
        dataset: A curated data set, or its folder.
        output: The folder for the checkpoints, the logs and the exported backbones.
        recipe: The settings, including the starting backbone and the objective. By default, `load_recipe()`.
        validation: The benchmark whose score chooses the best checkpoint, by name or as an instance.
        validation_data: The folder or the table of that benchmark's data.
    """
    recipe = recipe or load_recipe()
    recipe = recipe.given(validation=validation, validation_data=validation_data)
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(dataset)
    check_pretraining(recipe.pretraining(), recipe.device)
    training = pretrain_with(dataset, Path(output), recipe, validation_of(recipe))

    report = Path(output, REPORT_FILE)
    if report.exists() and report.stat().st_mtime < training.backbone.stat().st_mtime:
        notice(f"{report}, with the results and heads beside it, is of an earlier backbone; `lemon run` renews them.")
    return training


def evaluate(
    backbone: AnyPath | Backbone,
    benchmark: str | Benchmark | None = None,
    data: AnyPath | None = None,
    recipe: Recipe | None = None,
    *,
    output: AnyPath | None = None,
    pretrained_on: AnyPath | None = None,
) -> BenchmarkResult:
    """Score a backbone on a benchmark, frozen or fine-tuned, with bootstrap intervals.

    Args:
        backbone: A backbone's name, such as "timm:MODEL", a run's backbone folder, a checkpoint file, or an instance.
        benchmark: The benchmark, by name or as an instance. By default, the recipe's `run.benchmark`.
        data: The folder or the table of the benchmark's data. By default, the recipe's `run.data`.
        recipe: The settings, including the heads and any further metrics. By default, `load_recipe()`.
        output: A folder for the results, the trained heads and cached features. Without it, nothing is saved.
        pretrained_on: The data set on which the backbone was pretrained, if it is not found automatically. The results
            count the test images that are near-duplicates of its frames.
    """
    recipe = recipe or load_recipe()
    recipe = recipe.given(benchmark=benchmark, data=data)
    benchmark_data = benchmark_of(recipe)
    if benchmark_data is None:
        raise LemonError(INCOMPLETE_BENCHMARK)
    if world_size() > 1:
        raise LemonError("evaluation does not run under torchrun; to fine-tune on several GPUs, give --devices")

    label = backbone.reference if isinstance(backbone, Backbone) else os.fspath(backbone)
    dataset = open_dataset(pretrained_on) if pretrained_on else pretraining_set(Path(label))
    tested = BackboneUnderTest(label, recipe.backbone_named(backbone), dataset, folder=Path(label))
    if dataset is None and training_of(Path(label)):
        notice(f"The data set of {label} has changed or moved; to count its test images, name it with --pretrained-on.")
    folder = Path(output) if output else None
    return evaluate_backbones([tested], benchmark_data, recipe.evaluation(), folder, store_benchmark_result)


def score_phases(truth: AnyPath, predicted: AnyPath, *, relaxed: bool = False, fps: float | None = None) -> PhaseScores:
    """Score files of surgical phase predictions, from any model, against files of labels.

    Args:
        truth: A folder of labels, with one file for each video. Each file has the columns frame and phase.
        predicted: A folder of predictions, in files with the same names and columns.
        relaxed: Forgive some errors within 10 s of a phase boundary, as TMRNet's script does. Use it only to compare
            with papers that used this protocol.
        fps: The frame rate that the files' frame numbers refer to. By default it is guessed from those numbers.
    """
    return score_phase_files(Path(truth), Path(predicted), relaxed, fps)


def run(
    inputs: AnyPath | Sequence[AnyPath],
    output: AnyPath,
    recipe: Recipe | None = None,
    *,
    benchmark: str | Benchmark | None = None,
    data: AnyPath | None = None,
    validation: str | Benchmark | None = None,
    validation_data: AnyPath | None = None,
    note: str | None = None,
    table: AnyPath | None = None,
    case_pattern: str | None = None,
) -> Outcome:
    """Curate videos, pretrain a backbone on them, compare it with the starting backbone, and write a report.

    Args:
        inputs: Videos, images, or folders of them.
        output: The folder for the data set, the backbone, the results and the report.
        recipe: The settings. By default, `load_recipe()`, with the curation settings of any data set in `output`.
        benchmark: The benchmark on which the two backbones are compared, by name or as an instance.
        data: The folder or the table of that benchmark's data.
        validation: The benchmark whose score chooses the best checkpoint, by name or as an instance.
        validation_data: The folder or the table of that benchmark's data. It must share no patient with `data`.
        note: A line of text for the top of the report.
        table: A CSV, Excel or JSON table that gives each file's case (patient), title, procedure or consent.
        case_pattern: A regular expression that finds the case's name in a file's path.
    """
    folder = Path(output)
    recipe = recipe or load_recipe(continuing=folder / DATASET_FOLDER)
    recipe = recipe.given(table=table, case_pattern=case_pattern)
    recipe = recipe.given(benchmark=benchmark, data=data, validation=validation, validation_data=validation_data)
    benchmark_data, checkpoint_validation = check_run(folder, recipe)
    check_teachers_load(recipe.pretraining())

    dataset = curate(inputs, folder / DATASET_FOLDER, recipe)
    with open_output(folder):
        training = pretrain_with(dataset, folder, recipe, checkpoint_validation)
        comparison = _compare_backbones(dataset, training, benchmark_data, recipe)
        report = folder / REPORT_FILE
        write_report(report, dataset, training, comparison, note)
    return Outcome(
        dataset,
        training.backbone,
        report,
        comparison.label_free,
        comparison.benchmark,
        training.choice,
        comparison.answer,
    )


def check_run(folder: Path, recipe: Recipe) -> tuple[BenchmarkData | None, Validation | None]:
    """Refuse now what would fail after hours of curation. Return the run's benchmark, and its validation."""
    benchmark = benchmark_of(recipe)
    Run.check_folder(folder)
    if benchmark:
        recipe.evaluation().task_setups(benchmark.load())  # refuses heads and metrics that do not suit
        refuse_data_that_chose_a_parent(recipe, benchmark)
    validation = validation_of(recipe)
    if benchmark and validation:
        cases = () if benchmark.case_names_recur else validation.cases
        remedy = "give --validation-data and --data different patients"
        refuse_overlap(validation.images, cases, benchmark.load(), remedy)
    check_pretraining(recipe.pretraining(), recipe.device)
    return benchmark, validation


def benchmark_of(recipe: Recipe) -> BenchmarkData | None:
    """Return the benchmark that a recipe's `run` table names for testing, if any."""
    options = recipe.run
    if options.benchmark is None and options.data is None:
        return None
    if not options.benchmark or not options.data:
        raise LemonError(INCOMPLETE_BENCHMARK)
    benchmark = recipe.component(Benchmark, options.benchmark)
    return BenchmarkData(benchmark, Path(options.data), bool(options.case_names_recur))


def validation_of(recipe: Recipe) -> Validation | None:
    """Return the validation of checkpoints that a recipe's `run` table asks for, if any."""
    options = recipe.run
    if options.validation is None and options.validation_data is None:
        return None
    if options.validation is None or options.validation_data is None:
        raise LemonError("validation needs both a benchmark's name (--validation) and its folder (--validation-data)")
    benchmark = recipe.component(Benchmark, options.validation)
    return benchmark_validation(BenchmarkData(benchmark, Path(options.validation_data)), recipe.evaluation())


def refuse_data_that_chose_a_parent(recipe: Recipe, benchmark: BenchmarkData) -> None:
    """Refuse test data that helped to choose the checkpoint of the starting backbone, or of a teacher."""
    for folder in recipe.pretraining().parent_folders:
        refuse_overlap_with_parent(folder, benchmark.load(), benchmark.case_names_recur)


def pretrain_with(
    dataset: Dataset, output: Path, recipe: Recipe, validation: Validation | None, earlier_runs: Sequence[Path] = ()
) -> Run:
    """Pretrain with a recipe that has been checked, and with the callbacks that choose the best checkpoint.

    The run may take over the cached outputs of a teacher from one of `earlier_runs`, which are on the same data set.
    """
    selected = len(dataset.rows("selected"))
    checked = recipe
    recipe = checked.for_footage(selected)
    if recipe is not checked:
        check_pretraining(recipe.pretraining(), recipe.device)
    is_rank_0 = os.environ.get("RANK", "0") == "0"
    if validation and validation.cases and is_rank_0:
        record_validation_cases(output, validation)
    if is_rank_0:
        for folder in recipe.pretraining().parent_folders:
            inherit_validation_cases(output, folder)
        _announce_method(recipe, selected)
    effective_rank = effective_rank_callback(dataset, recipe.evaluate.frame_pairs, recipe.pretrain.precision)
    callbacks = ValidationCallbacks(effective_rank, validation)
    return pretrain_backbone(dataset, output, recipe.pretraining(), callbacks, recipe.device, earlier_runs)


def _announce_method(recipe: Recipe, selected: int) -> None:
    """Say what the recipe has chosen for the user: the method, and any sample of the selected frames."""
    explanation = recipe.explain_method()
    if explanation is not None:
        notice(explanation)
    frames = recipe.pretraining().frame_count(selected)
    if frames < selected:
        notice(f"It trains on {frames:,} of the {selected:,} selected frames; pretrain.most_frames raises that.")


def _compare_backbones(dataset: Dataset, training: Run, benchmark: BenchmarkData | None, recipe: Recipe) -> Comparison:
    """Measure a run's starting and trained backbone without labels, and on a benchmark if it has one. Store both."""
    evaluation = recipe.evaluation()
    starting = recipe.pretraining().backbone
    trained = Backbone.named(str(training.backbone))
    backbones = {STARTING: starting, TRAINED: trained}
    label_free = measure_without_labels(backbones, dataset, evaluation, training.path)
    patches = patch_figures(dataset, backbones, evaluation)
    if benchmark is None:
        store_run_results(label_free, training.path, result=None, heads={})
        return Comparison(patches, label_free)

    tested = [
        BackboneUnderTest(STARTING, starting, pretraining_set(Path(recipe.pretrain.backbone))),
        BackboneUnderTest(TRAINED, trained, dataset),
    ]
    result = evaluate_backbones(tested, benchmark, evaluation, training.path, partial(store_run_results, label_free))
    setups = evaluation.task_setups(benchmark.load())
    answer = answer_of(result, setups, is_starting_weights=training.choice.chosen.step == 0)
    curator = partial(_curate_examples, recipe)
    figures = prediction_figures(trained, benchmark.load(), headline_setup(setups), evaluation, training.path, curator)
    return Comparison(patches, label_free, result, answer, figures)


def _curate_examples(recipe: Recipe, images: Path, output: Path) -> Dataset:
    """Curate a few images with a recipe's filters, in this process. Its selection may not suit so few."""
    curation = replace(recipe.curation(), selection=SelectionStrategy.create("random"))
    execution = recipe.execution.model_copy(update={"executor": "local", "workers": 1})
    return curate_videos([images], output, curation, recipe.device, execution)
