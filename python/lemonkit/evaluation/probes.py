"""Scores backbones on a benchmark, with each head that suits each task."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from lemonkit.errors import LemonError
from lemonkit.evaluation.config import Evaluation
from lemonkit.evaluation.features import Extractor
from lemonkit.evaluation.finetuning import FineTuner
from lemonkit.evaluation.fitting import Trial, fit_and_test
from lemonkit.evaluation.folds import Fold, folds_of, is_of_videos, tested_rows
from lemonkit.evaluation.metrics import metrics_of
from lemonkit.evaluation.pictures import FilePictures, file_identity
from lemonkit.evaluation.problems import Classes, Pixels
from lemonkit.evaluation.results import BenchmarkResult, Measured, side_by_side
from lemonkit.evaluation.saved_heads import save_head
from lemonkit.evaluation.scoring import measure
from lemonkit.files import atomic, content_key, copy_folder, files_in, key_of, read_json, write_json
from lemonkit.plugins.evaluation import Benchmark, Head, LabelledImages, Segmentation, Task
from lemonkit.plugins.networks import Reads
from lemonkit.progress import notice

Pairing = tuple[Task | Segmentation, Head, Reads]
SCORES, HEAD = "scores.json", "head"


def load_benchmark(benchmark: Benchmark, folder: Path) -> LabelledImages:
    if not (folder.is_dir() or (folder.is_file() and folder.suffix.lower() in (".csv", ".tsv"))):
        raise LemonError(f"{folder}: no such folder or table")
    return benchmark.load(folder)


def pairings(data: LabelledImages, heads: Sequence[Head]) -> list[Pairing]:
    found = [(task, head, reads) for task in data.tasks for head in heads if (reads := head.reads(task))]
    if not found:
        names = ", ".join(head.name for head in heads)
        raise LemonError(
            f"this benchmark suits none of the heads asked for ({names}); `lemon plugins` lists the others"
        )
    for task, _, _ in found:
        metrics_of(task)  # refuses a wrong metric before any features are computed
    return found


def labels_key(data: LabelledImages) -> str:
    def labels(task: Task | Segmentation) -> object:
        if isinstance(task, Task):
            return np.packbits(task.truth).tobytes().hex(), task.fps, task.multilabel, dict(task.components)
        return list(map(file_identity, task.masks)), sorted((task.colours or {}).items()), task.background

    return key_of(
        [(task.name, list(task.classes), list(task.metrics), labels(task)) for task in data.tasks],
        [rows.tolist() for part in (*data.folds, data.validation, [data.groups]) for rows in part],
        [data.pooled, list(data.group_names), data.whole_videos and vars(data.whole_videos)],
    )


class Prober:
    """One backbone on one benchmark. Each task and head is stored whole, in the extractor's cache."""

    def __init__(self, extractor: Extractor, data: LabelledImages, evaluation: Evaluation) -> None:
        self._extractor, self._data, self._evaluation = extractor, data, evaluation
        self._pictures, self.pairings = FilePictures(data.paths, data.times), pairings(data, evaluation.heads)

    def measure(self) -> list[Measured]:
        return [Measured.model_validate(own) for pair in self.pairings for own in read_json(self._done(pair) / SCORES)]

    @property
    def is_done(self) -> bool:
        return all(self._folder(pairing).exists() for pairing in self.pairings)

    def publish_heads(self, folder: Path) -> None:
        """Copy out the heads that are networks, unless they are there."""
        for task, head, reads in self.pairings:
            saved, target = self._done((task, head, reads)) / HEAD, folder / f"{task.name}-{head.name}"
            if saved.exists() and not (target.exists() and _contents(saved) == _contents(target)):
                copy_folder(saved, target)

    def trials(self, pairing: Pairing) -> Iterator[tuple[Trial, Path | None]]:
        """For each fold, with the folder of the backbone if it was fine-tuned."""
        task, head, reads = pairing
        evaluation = self._evaluation
        folds = folds_of(task, self._data, evaluation.options.label_fraction, evaluation.seed)
        if not evaluation.options.finetune:
            problem = self._problem(self._extractor, pairing)
            yield from ((fit_and_test(head, reads, problem, fold, evaluation.seed), None) for fold in folds)
            return
        for fold in folds:
            yield self._tuned(pairing, fold.with_validation(self._data.groups))

    @cached_property
    def _key(self) -> str:
        options = self._evaluation.options.model_dump(include={"resamples", "label_fraction"})
        pictures, tuning = self._pictures.identity(range(len(self._pictures))), self._evaluation.tuning_record()
        return key_of(
            self._extractor.identity, pictures, labels_key(self._data), options, tuning, self._evaluation.seed
        )

    def _folder(self, pairing: Pairing) -> Path:
        task, head, _ = pairing
        return self._extractor.cache / key_of(self._key, task.name, head.record())

    def _done(self, pairing: Pairing) -> Path:
        task, head, _ = pairing
        if not (folder := self._folder(pairing)).exists():
            trials, backbones = zip(*self.trials(pairing), strict=True)
            measured = measure(task, head.name, trials, self._data, self._evaluation.options.resamples)
            with atomic(folder) as partial:
                write_json(partial / SCORES, [own.model_dump() for own in measured])
                if trials[0].network and not self._data.whole_videos:
                    save_head(partial / HEAD, trials[0].network, head, task, self._extractor, backbones[0])
        return folder

    def _problem(self, extractor: Extractor, pairing: Pairing) -> Classes | Pixels:
        (task, _, reads), data, device = pairing, self._data, self._evaluation.device
        if isinstance(task, Segmentation):
            # One pass serves every head.
            wanted = [own for _, _, own in self.pairings] if extractor is self._extractor else [reads]
            depths_of = extractor.encoder.depths
            maps = extractor.maps(self._pictures, [depth for own in wanted for depth in depths_of(own)])
            return Pixels(
                task, data.groups, [maps[depth] for depth in depths_of(reads)], extractor.encoder.size, device
            )
        if data.whole_videos:
            return Classes(task, data.groups, extractor.of_videos(data.paths, data.whole_videos), device)
        return Classes(task, data.groups, extractor.features(self._pictures), device)

    def _tuned(self, pairing: Pairing, fold: Fold) -> tuple[Trial, Path]:
        """A head that cannot be trained with the backbone is fitted on it, once a linear one has been."""
        task, head, reads = pairing
        tuned = FineTuner(self._extractor, self._data, self._evaluation).tune(task, head, reads, fold)
        problem = self._problem(tuned.extractor, pairing)
        if tuned.network:
            return Trial(problem.test(tuned.network, fold.test), tuned.network, tuned.chosen), tuned.folder
        trial = fit_and_test(head, reads, problem, fold, self._evaluation.seed)
        return Trial(trial.tested, trial.network, tuned.chosen | trial.chosen), tuned.folder


def _contents(folder: Path) -> list[str]:
    return list(map(content_key, files_in(folder)))


def summarise(
    name: str,
    data: LabelledImages,
    evaluation: Evaluation,
    measured: Mapping[str, Sequence[Measured]],
    near_duplicates: Mapping[str, int | None],
) -> BenchmarkResult:
    options, tested = evaluation.options, tested_rows(data)
    if unused := {head.name for head in evaluation.heads} - {own.head for own in next(iter(measured.values()))}:
        notice(f"Left out, as no task of {name} suits it: {', '.join(sorted(unused))}.")
    protocol = f"{'fine-tuned' if options.finetune else 'frozen'} backbone; {data.protocol}"
    if options.label_fraction < 1:
        share = f"{options.label_fraction:.3%}".replace(".000", "")
        protocol += f"; trained on {share} of the {'videos' if is_of_videos(data) else 'images'}, validated on all"
    return BenchmarkResult(
        benchmark=name,
        protocol=protocol,
        groups=len(np.unique(data.groups[tested])),
        tested=len(tested),
        near_duplicates=dict(near_duplicates),
        scores=side_by_side(measured, data.published if options.label_fraction == 1 and not options.finetune else ()),
    )
