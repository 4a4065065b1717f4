"""Pretraining: turns a data set and a method into a job for the trainer."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit.dataset import Dataset, record_continuation, record_run
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import encoder_of
from lemonkit.plugins.training import Augmentation, KeptVideo
from lemonkit.runs import FrameIndex, Run, case_ids, training_of
from lemonkit.training.config import Pretraining
from lemonkit.training.data import ViewLoader
from lemonkit.training.model_selection import Validation, ValidationCallbacks
from lemonkit.training.teachers import teachers_behind
from lemonkit.training.trainer import TrainingJob, run_training


def pretrain_backbone(
    dataset: Dataset,
    output: Path,
    pretraining: Pretraining,
    callbacks: ValidationCallbacks,
    device: str,
    earlier_runs: Sequence[Path] = (),
) -> Run:
    """Train on a data set's selected frames, from the latest checkpoint on. Under torchrun, every rank calls this.

    `earlier_runs` are finished runs on the same data set, whose cache of a teacher's outputs this one may take over.
    """
    run = run_for(dataset, output, pretraining, callbacks.validation)
    frames = run.frame_index(dataset)

    def prepare() -> None:
        _record_provenance(run, dataset, pretraining)
        for earlier_run in earlier_runs:
            run.take_output_cache(earlier_run)
        run.record_teachers(teachers_behind(pretraining), pretraining.backbone.folder)
        run.inherit_validations(pretraining.parent_folders)
        write_frame_index(frames, dataset, pretraining.augmentation)

    run_training(pretraining_job(pretraining, frames, callbacks), run, device, prepare)
    return run


def run_for(dataset: Dataset, output: Path, pretraining: Pretraining, validation: Validation | None) -> Run:
    """Return the training that these would make in `output`, whether or not it has begun."""
    frame_count = len(dataset.rows("selected"))
    if not frame_count:
        raise LemonError(f"{dataset.path}: has no frames left to train on")
    record = pretraining.record(frame_count)
    record["validation"] = validation.identity if validation else None
    return Run(output, dataset.fingerprint, record, dataset.videos_with_kept_frames())


def pretraining_job(pretraining: Pretraining, frames: FrameIndex, callbacks: ValidationCallbacks) -> TrainingJob:
    """Return the job that trains the backbone with the objective, on the augmentation's views of these frames."""
    options = pretraining.options
    objective = pretraining.objective
    return TrainingJob(
        build_encoder=partial(encoder_of, pretraining.backbone),
        build_learner=objective.build,
        loader=ViewLoader(options.batch_size, pretraining.seed, frames, pretraining.augmentation, objective.view_count),
        steps=pretraining.steps(frames.anchor_count),
        options=options,
        seed=pretraining.seed,
        callbacks=callbacks,
        min_rank_fraction=options.least_rank,
        cache_gigabytes=pretraining.cache_gigabytes(frames.anchor_count),
        batch_norm_frames=frames,
    )


def write_frame_index(frames: FrameIndex, dataset: Dataset, augmentation: Augmentation) -> None:
    """Index the data set's frames, and find the pools of an augmentation's companions unless they are stored."""
    frames.write(dataset)
    if augmentation.companions and not frames.has_pools:
        frames.write_pools(augmentation.pools(_kept_videos(dataset), frames.anchors))


def _record_provenance(run: Run, dataset: Dataset, pretraining: Pretraining) -> None:
    """Link the run to its data set, and to any runs that gave its starting weights or its teacher.

    Withdrawing a case follows these links to every backbone that has learnt from it.
    """
    record_run(dataset.path, run.path)
    for folder in pretraining.parent_folders:
        parent = training_of(folder)
        if parent is not None:
            record_continuation(parent, run.path)
    run.record_dataset(dataset.path)


def _kept_videos(dataset: Dataset) -> list[KeptVideo]:
    """Describe each video that has kept frames."""
    kept = dataset.rows("kept")
    times = dataset.column("time").to_numpy()
    cases = case_ids(dataset)
    places: dict[int, tuple[int | None, float]] = {}
    for recording, starts in enumerate(dataset.recordings):
        places |= {video: (recording, start) for video, start in starts.items()}
    videos = []
    for video, procedures in enumerate(dataset.videos["procedures"].to_pylist()):
        rows = dataset.rows_of(video)
        first, end = np.searchsorted(kept, [rows.start, rows.stop]).tolist()
        if end > first:
            kept_rows = kept[first:end]
            embeddings = partial(_read_embeddings, dataset, video, kept_rows - rows.start)
            place = places.get(video, (None, 0.0))
            videos.append(KeptVideo(first, times[kept_rows], cases[video], procedures or (), embeddings, *place))
    return videos


def _read_embeddings(dataset: Dataset, video: int, indices: NDArray[np.intp]) -> NDArray[np.float32]:
    return dataset.video_embeddings(video)[indices].astype(np.float32)
