"""The cache of an evaluation. Every key is made here, and every entry has a checksum.

An entry is named by a hash of all that it depends on, so a changed input is never answered from the cache. A damaged
entry is reported, deleted and computed again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lemonkit._io.checked_files import discard_damaged, read_checked, write_array
from lemonkit._io.files import atomic, read_json, write_json
from lemonkit._io.folders import make_private_folder, private_folder
from lemonkit._io.hashing import CHECKSUMS_FILE, find_damaged_file, key_of, write_checksums
from lemonkit.evaluation.config import Evaluation, TaskSetup
from lemonkit.evaluation.examples import Example
from lemonkit.evaluation.images import BenchmarkImages, ImageSource, file_identity
from lemonkit.evaluation.results import Score, ScoreEstimate
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import LabelledImages, Rows, Segmentation, Task, WholeVideos
from lemonkit.plugins.media import plugin_reader_records
from lemonkit.plugins.metrics import Metric
from lemonkit.plugins.readers import Reader
from lemonkit.runs import Run
from lemonkit.runs.layout import LABELLED_IMAGES_PREFIX
from lemonkit.training import RESUMABLE_OPTIONS

SCORES_FILE = "scores.json"
EXAMPLES_FILE = "examples.json"
HEAD_FOLDER = "head"
REFITTED_HEAD_FOLDER = "refitted-head"
# The keys of fine-tuned backbones have always hashed these pretraining options too.
_UNUSED_PRETRAIN_OPTIONS = {
    "backbone": "",
    "augmentation": "",
    "objective": "",
    "steps": None,
    "most_steps": 1 << 62,
    "least_rank": 0.0,
}


@dataclass(frozen=True)
class BackboneCache:
    """The entries of one backbone, in a folder that all backbones use.

    `identity` covers its weights, its preprocessing and its precision.
    """

    folder: Path
    identity: str | None = None

    @classmethod
    def of(cls, backbone: Backbone, seed: int, bf16: bool, folder: Path) -> Self:
        """Return a backbone's entries in a cache folder."""
        return cls(folder, key_of(backbone.record(), weights_seed(backbone, seed), *_precision_record(bf16)))

    def feature_files(self, images: ImageSource, rows: range, depths: Sequence[int]) -> list[Path]:
        """Return the file of some images' features, and then that of their feature maps at each depth."""
        key = key_of(self.identity, images.identity(rows))
        return [self.folder / f"{key}{suffix}.npy" for suffix in ("", *depths)]

    def video_feature_file(self, video: Path, pooling: WholeVideos, readers: Sequence[Reader]) -> Path:
        """Return the file of a whole video's pooled features."""
        key = key_of(self.identity, file_identity(video), vars(pooling), *plugin_reader_records(readers))
        return self.folder / f"{key}.npy"

    def resized_images_folder(self, images: ImageSource, size: int) -> Path:
        """Return the folder for JPEG copies of labelled images. They are not de-identified, so it is private."""
        private_cache = make_private_folder(self.folder.parent) / self.folder.name
        return private_cache / f"{LABELLED_IMAGES_PREFIX}{key_of(_identify_all(images), size)}"

    def finetuning_run(
        self, data: LabelledImages, setup: TaskSetup, train: Rows, validation: Rows, evaluation: Evaluation
    ) -> Run:
        """Return the run, begun or not, that fine-tunes this backbone on one fold of a task."""
        images = BenchmarkImages(data.paths, data.times, evaluation.readers)
        split = train.tolist(), validation.tolist(), data.groups.tolist()
        data_key = key_of(_identify_all(images), _task_identity(setup.task), split)
        record = {"from": self.identity, "head": setup.head.record(), "seed": evaluation.seed}
        record |= _tuning_record(evaluation)
        if not _is_original(setup.primary_metric):
            record["metric"] = setup.primary_metric.record()
        name = f"tuned-{key_of(data_key, record)}"
        contact_sheet = private_folder(self.folder.parent) / self.folder.name / f"{name}.jpg"
        return Run(self.folder / name, data_key, record, [], sheet=contact_sheet)


class ScoreCache:
    """One backbone's scores on one benchmark. Each task and head has an entry, which also holds the trained head."""

    def __init__(self, cache: BackboneCache, data: LabelledImages, evaluation: Evaluation) -> None:
        self._folder = cache.folder
        self._key = key_of(
            cache.identity,
            _identify_all(BenchmarkImages(data.paths, data.times, evaluation.readers)),
            _labels_key(data),
            evaluation.options.model_dump(include={"resamples", "label_fraction"}),
            _tuning_record(evaluation),
            evaluation.seed,
        )

    def has(self, setup: TaskSetup, refitted: bool = False) -> bool:
        """Return whether an entry is there and intact, and if asked, its refitted head too. Nothing is changed."""
        folders = [self._entry(setup)]
        if refitted and self.head_folder(setup).exists():
            folders.append(self.refitted_folder(setup))
        return not any(map(find_damaged_file, folders))

    def choices(self, setup: TaskSetup) -> list[dict[str, Any]]:
        """Return what validation chose for an entry's head, in each fold where it chose anything."""
        first_score, *_ = read_json(self._entry(setup) / SCORES_FILE)
        return list(first_score["estimate"]["chosen"])

    def examples(self, setup: TaskSetup) -> list[Example]:
        """Return an entry's best and worst predictions. That of an earlier release has none."""
        file = self._entry(setup) / EXAMPLES_FILE
        return [Example(**example) for example in read_json(file)] if file.exists() else []

    def head_folder(self, setup: TaskSetup) -> Path:
        """Return the folder of an entry's head, which exists if the head is a network."""
        return self._entry(setup) / HEAD_FOLDER

    def refitted_folder(self, setup: TaskSetup) -> Path:
        """Return the folder of an entry's refitted head, which is added later and checksummed by itself."""
        return self._entry(setup) / REFITTED_HEAD_FOLDER

    def load(self, setup: TaskSetup, label: str) -> list[Score] | None:
        """Return an entry's scores, for the backbone called `label`, or None if they must be computed."""
        entry = self._entry(setup)
        if not is_folder_cached(entry):
            return None
        metrics = {metric.name: metric for metric in setup.metrics}
        scores = []
        for stored in read_json(entry / SCORES_FILE):
            resampled = np.array(stored.pop("resampled"))
            details = {key: value for key, value in stored.pop("estimate").items() if key in ScoreEstimate.DETAILS}
            estimate = ScoreEstimate.from_resamples(resampled, metrics[stored["metric"]].higher_is_better, **details)
            scores.append(Score(**stored, backbones={label: estimate}, change=None))
        return scores

    @contextmanager
    def saving(self, setup: TaskSetup, scores: Sequence[Score], examples: Sequence[Example]) -> Iterator[Path]:
        """Write an entry, and yield the folder at which the block may save its head."""
        records = []
        for score in scores:
            [estimate] = score.backbones.values()
            record = score.model_dump(include={"task", "head", "metric", "baseline"})
            records.append(record | {"estimate": estimate.model_dump(), "resampled": estimate.resampled.tolist()})
        entry = self._entry(setup)
        with atomic(entry) as partial:
            write_json(partial / SCORES_FILE, records)
            write_json(partial / EXAMPLES_FILE, [vars(example) for example in examples])
            yield partial / HEAD_FOLDER
            write_checksums(partial)

    def _entry(self, setup: TaskSetup) -> Path:
        changed_metrics = [metric for metric in setup.task_metrics if not _is_original(metric)]
        metric_records = [metric.record() for metric in (*changed_metrics, *setup.extra_metrics)]
        return self._folder / key_of(self._key, setup.task.name, setup.head.record(), *metric_records)


def weights_seed(backbone: Backbone, seed: int) -> int:
    """Return the seed that decides a backbone's weights, which is 0 for any seed if they are not random."""
    return seed if backbone.is_random else 0


def backbone_key(backbone: Backbone, seed: int) -> str:
    """Return a key of a backbone's weights and preprocessing.

    It leaves out the plugin's version, so that saved heads outlive upgrades.
    """
    return key_of(backbone.name, backbone.settings(), weights_seed(backbone, seed))


def near_duplicates_file(folder: Path, dataset_fingerprint: str, test_images: ImageSource, bf16: bool) -> Path:
    """Return the file that holds how many of some test images are in a data set."""
    return folder / f"{key_of(dataset_fingerprint, _identify_all(test_images), *_precision_record(bf16))}.npy"


def validation_identity(
    name: str, data: LabelledImages, content_keys: Sequence[str], evaluation: Evaluation
) -> dict[str, object]:
    """Return all that a validation score depends on besides the backbone. It is part of a pretraining's key."""
    setups = evaluation.task_setups(data)
    identity: dict[str, object] = {
        "benchmark": name,
        "data": key_of(content_keys, _labels_key(data), *plugin_reader_records(evaluation.readers)),
        "heads": [setup.head.record() for setup in setups],
        "label_fraction": evaluation.options.label_fraction,
    }
    primary_metrics = [setup.primary_metric for setup in setups]
    if not all(map(_is_original, primary_metrics)):
        identity["metrics"] = [metric.record() for metric in primary_metrics]
    # As with `pretrain.precision`, "auto" is not resolved, so that a training may go on on another machine.
    if evaluation.options.precision != "auto":
        identity["precision"] = evaluation.options.precision
    return identity


def _precision_record(bf16: bool) -> list[str]:
    """Return what a key holds of the precision, which is nothing for fp32."""
    return ["bf16"] if bf16 else []


def _is_original(metric: Metric) -> bool:
    """Return whether a metric is the first version of a built-in one, for which its name in a task's key stands."""
    return metric.record() == {"name": metric.name, "package": "lemonkit", "version": "1", "options": {}}


def _identify_all(images: ImageSource) -> object:
    return images.identity(range(len(images)))


def _task_identity(task: Task | Segmentation) -> object:
    """Return a value that changes with a task's labels, or with how they are read or scored."""
    labels: list[object]
    if isinstance(task, Task):
        labels = [np.packbits(task.truth).tobytes().hex(), task.fps, task.multilabel, dict(task.components)]
    else:
        colours = task.colours or {}
        labels = [list(map(file_identity, task.masks)), sorted(colours.items()), task.background]
        # Only where they matter, since a pretraining that was validated on these masks is stored under this value.
        if task.palette_indices or set(task.orientations) - {1}:
            labels += [task.palette_indices, list(task.orientations)]
    return task.name, list(task.classes), list(task.metrics), labels


def _labels_key(data: LabelledImages) -> str:
    """Return a key of a benchmark's labels and splits."""
    splits: list[Rows] = []
    for train, test in data.folds:
        splits += [train, test]
    splits += [*data.validation, data.groups]
    pooling = vars(data.whole_videos) if data.whole_videos else None
    return key_of(
        [_task_identity(task) for task in data.tasks],
        [rows.tolist() for rows in splits],
        [data.pooled, list(data.group_names), pooling],
    )


def _tuning_record(evaluation: Evaluation) -> dict[str, Any]:
    """Return the options that decide fine-tuned weights, or none if the backbone is frozen."""
    if not evaluation.options.finetune:
        return {}
    return evaluation.tuning.model_dump(exclude=set(RESUMABLE_OPTIONS)) | _UNUSED_PRETRAIN_OPTIONS


def cached_array(path: Path, compute: Callable[[], ArrayLike]) -> NDArray[Any]:
    """Return the array in a file of the cache, after computing it if the file is absent or damaged."""
    if not is_array_cached(path):
        write_array(path, compute())
    return np.asarray(np.load(path))


def is_array_cached(path: Path) -> bool:
    """Return whether `write_array` has written this file and it is intact."""
    return read_checked(path) is not None


def is_folder_cached(folder: Path) -> bool:
    """Return whether a folder of the cache is there and intact. A damaged one is reported and deleted."""
    if not folder.exists():
        return False
    damaged_file = find_damaged_file(folder)
    if damaged_file:
        discard_damaged(folder, damaged_file)
    return damaged_file is None


def is_run_cached(run: Run) -> bool:
    """Return whether `seal_run` has sealed a fine-tuning and it is intact. An unfinished one is left to resume."""
    return (run.path / CHECKSUMS_FILE).exists() and is_folder_cached(run.path)


def seal_run(run: Run) -> None:
    """Checksum a finished fine-tuning, after deleting its checkpoints, which nothing will resume."""
    run.delete_checkpoints()
    write_checksums(run.path)
