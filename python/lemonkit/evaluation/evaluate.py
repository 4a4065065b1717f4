"""Evaluates backbones on a benchmark. `evaluate_backbones` lists the stages, and every command goes through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lemonkit._io.files import atomic, locked
from lemonkit._io.progress import notice
from lemonkit.dataset import Dataset, stored_settings
from lemonkit.errors import LemonError
from lemonkit.evaluation.bootstrap import score_with_bootstrap
from lemonkit.evaluation.cache import BackboneCache, ScoreCache, backbone_key, is_folder_cached
from lemonkit.evaluation.config import Evaluation, TaskSetup
from lemonkit.evaluation.examples import choose_examples
from lemonkit.evaluation.features import FeatureExtractor
from lemonkit.evaluation.finetuning import finetune
from lemonkit.evaluation.head_training import (
    is_video_benchmark,
    make_folds,
    tested_rows,
    train_frozen_heads,
)
from lemonkit.evaluation.leakage import count_near_duplicates, refuse_overlap_with_backbone
from lemonkit.evaluation.refitting import refit_head, refits_heads
from lemonkit.evaluation.results import (
    HEADS_FOLDER,
    REFITTED_HEADS_FOLDER,
    BenchmarkResult,
    Score,
    backbone_id,
    is_path,
    numbered_ids,
)
from lemonkit.evaluation.saved_heads import save_head
from lemonkit.evaluation.upgrading import upgrade_output
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Benchmark, LabelledImages
from lemonkit.runs import EVALUATION_FOLDER

NUM_CASE_EXAMPLES = 5
LABEL_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".xml", ".zip")
# Stores a result in an output folder, with the saved heads by their relative paths in it.
StoreResult = Callable[[Path, BenchmarkResult, Mapping[str, Path]], None]


@dataclass(frozen=True)
class BenchmarkData:
    """A benchmark, with the folder or the table of its data.

    `case_names_recur` says that a case's name here may be another patient's in a backbone's validation data.
    """

    benchmark: Benchmark
    path: Path
    case_names_recur: bool = False

    def load(self) -> LabelledImages:
        """Return the labelled images. They are listed on the first call only."""
        return self._labelled_images

    @cached_property
    def _labelled_images(self) -> LabelledImages:
        is_label_file = self.path.is_file() and self.path.suffix.lower() in LABEL_FILE_SUFFIXES
        if not (is_label_file or self.path.is_dir()):
            raise LemonError(f"{self.path}: no such folder or table")
        data = self.benchmark.load(self.path)
        for train_rows, test_rows in data.folds:
            if np.intersect1d(train_rows, test_rows).size:
                raise LemonError(f"the benchmark {self.benchmark.name!r} has a fold that tests on its training images")
        return data


@dataclass(frozen=True)
class BackboneUnderTest:
    """A backbone to evaluate, with what is known of the data that it has seen.

    Attributes:
        label: Its name in the results.
        pretraining_set: The data set that it was pretrained on.
        folder: Its folder in a run, which tells the validation data that chose its checkpoint.
    """

    label: str
    backbone: Backbone
    pretraining_set: Dataset | None = None
    folder: Path | None = None


def evaluate_backbones(
    backbones: Sequence[BackboneUnderTest],
    benchmark: BenchmarkData,
    evaluation: Evaluation,
    output: Path | None = None,
    store: StoreResult | None = None,
) -> BenchmarkResult:
    """Score each backbone on one benchmark, with paired intervals.

    `output` is the folder that keeps the cache, and in which `store` puts the result and the last backbone's heads.
    Only heads that are stored are also refitted on all the labels.
    """
    data = benchmark.load()
    setups = evaluation.task_setups(data)
    _check_leakage(backbones, benchmark)

    with open_output(output) as folder:
        cache_folder = folder / EVALUATION_FOLDER
        near_duplicates = {}
        scores_by_backbone = []
        for tested in backbones:
            near_duplicates[tested.label] = _count_seen_test_images(tested, data, evaluation, cache_folder)
            scores_by_backbone.append(_evaluate_backbone(tested, data, setups, evaluation, cache_folder))

        _report_unused_components(benchmark.benchmark.name, setups, evaluation)
        result = _summarise(backbones, benchmark, evaluation, scores_by_backbone, near_duplicates)
        if output and store:
            store(folder, result, _heads_to_store(backbones[-1], benchmark, setups, evaluation, cache_folder))
    return result


def _evaluate_backbone(
    tested: BackboneUnderTest,
    data: LabelledImages,
    setups: Sequence[TaskSetup],
    evaluation: Evaluation,
    cache_folder: Path,
) -> list[Score]:
    """Extract features, train and score each task's heads, and cache the scores with the first fold's heads."""
    label = tested.label
    backbone = tested.backbone
    options = evaluation.options
    extractor = FeatureExtractor.of_backbone(label, backbone, evaluation, cache_folder)
    cache = ScoreCache(extractor.cache, data, evaluation)
    all_scores = []
    for setup in setups:
        scores = cache.load(setup, label)
        if scores is None:
            folds = make_folds(setup.task, data, options.label_fraction, evaluation.seed)
            if options.finetune:
                trained = [finetune(backbone, extractor, data, setup, fold, evaluation) for fold in folds]
            else:
                trained = train_frozen_heads(extractor, data, setup, evaluation)

            predictions = [head.predictions for head in trained]
            chosen = [head.chosen for head in trained]
            scores = score_with_bootstrap(label, setup, predictions, chosen, data, options.resamples)

            network = trained[0].network
            examples = choose_examples(predictions[0], folds[0].test, setup.task.classes)
            with cache.saving(setup, scores, examples) as head_folder:
                if network is not None and not data.whole_videos:
                    key = backbone_key(backbone, evaluation.seed)
                    save_head(head_folder, network, setup, label, key, finetuned_backbone=trained[0].finetuned_backbone)
        all_scores += scores
    return all_scores


def _heads_to_store(
    tested: BackboneUnderTest,
    benchmark: BenchmarkData,
    setups: Sequence[TaskSetup],
    evaluation: Evaluation,
    cache_folder: Path,
) -> dict[str, Path]:
    """Refit a scored backbone's heads. Return the cache's scored and refitted heads, by their paths in the output."""
    data = benchmark.load()
    label = tested.label
    extractor = FeatureExtractor.of_backbone(label, tested.backbone, evaluation, cache_folder)
    cache = ScoreCache(extractor.cache, data, evaluation)
    heads = {}
    for setup in setups:
        if not cache.head_folder(setup).exists():
            continue
        name = f"{benchmark.benchmark.name}/{setup.task.name}-{setup.head.name}"
        heads[f"{HEADS_FOLDER}/{name}"] = cache.head_folder(setup)
        if not refits_heads(evaluation):
            continue

        refitted_folder = cache.refitted_folder(setup)
        if not is_folder_cached(refitted_folder):
            network = refit_head(extractor, data, setup, cache.choices(setup), evaluation)
            if network is None:  # the folds chose different variants, and not all of them are networks
                continue
            key = backbone_key(tested.backbone, evaluation.seed)
            with atomic(refitted_folder) as partial:
                save_head(partial, network, setup, label, key, refitted=True)
        heads[f"{REFITTED_HEADS_FOLDER}/{name}"] = refitted_folder
    return heads


def is_evaluated(
    backbone: Backbone, benchmark: BenchmarkData, evaluation: Evaluation, output: Path, stores_heads: bool = False
) -> bool:
    """Return whether the cache has all of a backbone's scores, and any refitted heads to store. Nothing is written."""
    data = benchmark.load()
    backbone_cache = BackboneCache.of(backbone, evaluation.seed, evaluation.bf16, output / EVALUATION_FOLDER)
    cache = ScoreCache(backbone_cache, data, evaluation)
    refitted = stores_heads and refits_heads(evaluation)
    return all(cache.has(setup, refitted) for setup in evaluation.task_setups(data))


def _check_leakage(backbones: Sequence[BackboneUnderTest], benchmark: BenchmarkData) -> None:
    """Refuse a benchmark whose test data helped to choose the checkpoint of one of the backbones."""
    for tested in backbones:
        if tested.folder:
            refuse_overlap_with_backbone(tested.folder, benchmark.load(), benchmark.case_names_recur)


@contextmanager
def open_output(folder: Path | None) -> Iterator[Path]:
    """Lock an output folder, or a temporary one, and bring it to the current format. Calls may be nested."""
    with ExitStack() as stack:
        if folder is None:
            # The temporary folder must also hold the private folder, which lies beside the output.
            folder = Path(stack.enter_context(TemporaryDirectory()), "output")
        stack.enter_context(locked(folder))
        upgrade_output(folder)
        yield folder


def _count_seen_test_images(
    tested: BackboneUnderTest, data: LabelledImages, evaluation: Evaluation, cache_folder: Path
) -> int | None:
    """Count the test images with a near-duplicate in a backbone's pretraining set, or return None if it is unknown."""
    dataset = tested.pretraining_set
    if dataset is None:
        return None
    settings = stored_settings(dataset.path)
    try:
        embedder = Backbone.named(settings["curate"]["embedder"], settings.get("backbone"))
    except LemonError as error:  # it may have been a notebook's class
        notice(f"Near-duplicates of the frames of {dataset.path} cannot be counted without its embedder: {error}")
        return None
    return count_near_duplicates(data, dataset, embedder, evaluation, cache_folder)


def _report_unused_components(benchmark_name: str, setups: Sequence[TaskSetup], evaluation: Evaluation) -> None:
    """Name the heads and the metrics that were asked for, but suit no task."""
    unused_heads = {head.name for head in evaluation.heads}
    unused_metrics = {metric.name for metric in evaluation.metrics}
    for setup in setups:
        unused_heads.discard(setup.head.name)
        unused_metrics -= {metric.name for metric in setup.metrics}
    unused = sorted(unused_heads) + sorted(unused_metrics)
    if unused:
        notice(f"Left out, as no task of {benchmark_name} suits it: {', '.join(unused)}.")


def _summarise(
    backbones: Sequence[BackboneUnderTest],
    benchmark: BenchmarkData,
    evaluation: Evaluation,
    scores_by_backbone: Sequence[Sequence[Score]],
    near_duplicates: dict[str, int | None],
) -> BenchmarkResult:
    """Put the backbones' scores side by side, with the protocol, the cases and the ids under which they are stored."""
    data = benchmark.load()
    options = evaluation.options
    is_published_protocol = options.label_fraction == 1 and not options.finetune
    published = data.published if is_published_protocol else ()
    case_names = [str(name) for name in data.group_names]
    case_of_number = {str(number): name for number, name in enumerate(case_names)}
    scores = []
    for same_metric in zip(*scores_by_backbone, strict=True):
        scores.append(Score.side_by_side(same_metric, published).renamed(case_of_number, {}))

    backbone_ids = {}
    for tested in backbones:
        if is_path(tested.label):
            backbone_ids[tested.label] = backbone_id(tested.label, backbone_key(tested.backbone, evaluation.seed))

    test_rows = tested_rows(data)
    example_indices = np.linspace(0, len(case_names) - 1, min(NUM_CASE_EXAMPLES, len(case_names))).round().astype(int)
    return BenchmarkResult(
        benchmark=benchmark.benchmark.name,
        protocol=_describe_protocol(data, evaluation),
        groups=len(np.unique(data.groups[test_rows])),
        tested=len(test_rows),
        near_duplicates=near_duplicates,
        scores=scores,
        cases=len(case_names) if case_names else None,
        case_examples=[case_names[index] for index in example_indices],
        case_ids={} if benchmark.benchmark.public_names else numbered_ids("case", case_names),
        backbone_ids=backbone_ids,
        group_noun=_group_noun(data),
    )


def _group_noun(data: LabelledImages) -> str:
    """Return what a benchmark's groups are."""
    if data.whole_videos or is_video_benchmark(data):
        return "video"
    has_about_one_image_each = len(np.unique(data.groups)) > len(data.groups) / 2  # a group may be an image's copies
    return "image" if has_about_one_image_each and not data.group_names else "patient"


def _describe_protocol(data: LabelledImages, evaluation: Evaluation) -> str:
    options = evaluation.options
    mode = "fine-tuned" if options.finetune else "frozen"
    protocol = f"{mode} backbone; {data.protocol}"
    if options.label_fraction < 1:
        percentage = f"{options.label_fraction:.3%}".replace(".000", "")
        unit = "videos" if is_video_benchmark(data) else "images"
        protocol += f"; trained on {percentage} of the {unit}, validated on all"
    return protocol
