"""Helps to test the trainer: interrupted trainings, and an objective that uses all that the objective API offers."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import lemonkit
from commands import as_options, tiny, weights
from lemonkit._io.images import resize
from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.training import Augmentation, BackboneOption, FrozenTeacher, Learner, Objective
from lemonkit.training import ValidationCallbacks, run_for
from lemonkit.training.pretrain import pretraining_job, write_frame_index
from lemonkit.training.trainer import Trainer, TrainingStoppedError

# With every patch masked, iBOT draws nothing that depends on the rank or the device.
DINOV2_WITHOUT_RANDOM_MASKS = {
    "pretrain.objective": "dinov2",
    "objective.dinov2.masked_share": 1,
    "objective.dinov2.mask_extent": [1, 1],
}
# ResNet's batch norms would show it if the teacher left eval mode.
TEACHER = {"name": "random", "model": "test_resnet", "size": 32}
# The built-in distillation, of a ViT whose lower half is frozen.
CACHED_DISTILLATION = {
    "pretrain.objective": "distillation",
    "objective.distillation": {"teacher": {"name": "random", "model": "test_convnext", "size": 64}, "words": 8},
    "augmentation.whole-frame.size": 48,
}


def pretrain_arguments(dataset, output, settings):
    """Return the arguments of `lemon pretrain`."""
    return ["pretrain", dataset.path, "-o", output, *as_options(settings)]


def load_pretraining(settings):
    return lemonkit.load_recipe(settings=settings).pretraining()


def losses(run):
    return [entry["loss"] for entry in run.metrics()]


def assert_weights_close(run, other, tolerance=2e-4):
    torch.testing.assert_close(weights(run.path), weights(other.path), atol=tolerance, rtol=0)


class ConstantRank:
    """Stands in for the effective rank. It can send this process SIGTERM at the first validation after the start."""

    def __init__(self, stop=False):
        self.stop = stop
        self.calls = 0

    def __call__(self, _context):
        self.calls += 1
        if self.stop and self.calls == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return 1.0


def prepared_job(dataset, output, settings, stop_midway=False, callbacks=None):
    """Return a job of two validations, and its run with the frames indexed."""
    pretraining = load_pretraining(settings | {"pretrain.probes": 2})
    run = run_for(dataset, output, pretraining, None)
    frames = run.frame_index(dataset)
    write_frame_index(frames, dataset, pretraining.augmentation)
    return pretraining_job(pretraining, frames, callbacks or ValidationCallbacks(ConstantRank(stop_midway))), run


class Thumbnail(Augmentation):
    """One view: the whole frame at 32 pixels, flipped or not, so that its sum tells which frame it is."""

    def views(self, picture, seed):
        view = resize(picture, 32, 32)
        return [view[:, ::-1] if seed % 2 else view]


class VisibleDistillation(Objective):
    """Predicts a frozen teacher's features from two patches of one view. It can log the samples that it sees."""

    view_count = 1
    teacher: BackboneOption = TEACHER
    sample_log: str | None = None

    def build(self, encoder):
        return VisibleDistillationLearner(encoder, FrozenTeacher(self.teacher), self.sample_log)


class VisibleDistillationLearner(Learner):
    def __init__(self, student, teacher, sample_log):
        super().__init__()
        self.student = student
        self.teacher = teacher
        self.projection = nn.Linear(student.dimensions, teacher.outline().dimensions)
        self.sample_log = sample_log

    def forward(self, views, progress):
        [view] = views
        if self.sample_log:
            self.log_samples(view)
        visible = torch.tensor([3, 0], device=view.device).expand(len(view), -1)
        features, tokens = self.student.visible_tokens(self.student.normalise(view), visible)
        return {"loss": functional.mse_loss(self.projection(features + tokens.mean(1)), self.teacher(view))}

    def log_samples(self, view):
        columns = [*self.sample_info, view.sum((1, 2, 3))]
        with Path(self.sample_log, f"rank-{os.environ.get('RANK', 0)}.jsonl").open("a") as log:
            for sample in zip(*(column.tolist() for column in columns), strict=True):
                log.write(json.dumps(sample) + "\n")


def distillation(objective=None, **changes):
    """Return the settings of a tiny training with VisibleDistillation, and with `changes` to its pretrain table."""
    return tiny(objective=objective or VisibleDistillation(), augmentation=Thumbnail(), **changes)


def assert_samples_are_described_truly(dataset, log, count):
    """Compare what a learner logged of its samples with the data set's tables and images."""
    samples = [json.loads(line) for line in log.read_text().splitlines()]
    assert len(samples) == count
    kept = dataset.rows("kept")
    frames = dataset.frames.take(kept).to_pylist()
    videos = dataset.videos.to_pylist()
    cases = sorted({video["case"] for video in videos})
    for frame, video, case, time, pixel_sum in samples:
        assert frames[frame]["selected"]
        assert frames[frame]["video"] == videos[video]["video"]
        assert cases[case] == videos[video]["case"]
        assert time == np.float32(frames[frame]["time"])
        assert pixel_sum == resize(dataset.images(kept)[frame], 32, 32).sum()
    return samples


def spread_of_buffers(context):
    """Stands in for the effective rank, and returns how far the ranks' batch-norm statistics are apart."""
    sums = context.rank.run_on_all(lambda: sum(float(buffer.sum()) for buffer in context.encoder.buffers()))
    return max(sums) - min(sums)


def validate_in_chunks_of_four(jobs, log, rank, uncounted_jobs=()):
    """Train each job, with so small chunks of features that all ranks get some. Count what this rank embeds."""
    real_pixels = Encoder.pixels

    def pixels(encoder, images):
        with Path(f"{log}-{rank.index}").open("a") as file:
            file.write("." * len(images))
        return real_pixels(encoder, images)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lemonkit.evaluation.images.CHUNK_SIZE", 4)
        patch.setattr("lemonkit.evaluation.features.CHUNK_SIZE", 4)
        patch.setattr("lemonkit.evaluation.head_training.MIN_STEPS", 5)
        patch.setattr(Encoder, "pixels", pixels)
        train_in_turn(jobs, rank)
    train_in_turn(uncounted_jobs, rank)


def train_in_turn(jobs, rank):
    """Train each job with its run on this rank. One that SIGTERM stops leaves its checkpoint for a later one."""
    for job, run in jobs:
        with suppress(TrainingStoppedError):
            Trainer(job, run, rank).train()
