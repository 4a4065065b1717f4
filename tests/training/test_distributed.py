"""Training on two CPU ranks. Starting ranks is slow, so one launch does most of the trainings that are compared."""

import json
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from functools import partial

import pytest

from commands import LEMON, error_of, files_of, pretrain, tiny
from failing_ranks import TORCHRUN
from lemonkit.training import run_training
from lemonkit.training.distributed import launch_ranks
from lemonkit.training.trainer import TrainingStoppedError
from trainings import (
    CACHED_DISTILLATION,
    DINOV2_WITHOUT_RANDOM_MASKS,
    VisibleDistillation,
    assert_samples_are_described_truly,
    assert_weights_close,
    distillation,
    losses,
    prepared_job,
    pretrain_arguments,
    train_in_turn,
)

pytestmark = pytest.mark.slow

FSDP = {"pretrain.parallel": "fsdp"}
# KoLeo's neighbours and a warm centre's first value are for each rank, so one rank would give other results.
RANK_FREE = DINOV2_WITHOUT_RANDOM_MASKS | {"objective.dinov2.koleo": 0}
SINKHORN = tiny(RANK_FREE | {"objective.dinov2.balancing": "sinkhorn"})
CENTERING = tiny(RANK_FREE | {"objective.dinov2.balancing": "centring", "objective.dinov2.warm_centre": False})
RESNET = tiny(backbone="timm:test_resnet", drop_path=0.2)
# Packed blocks, with half of the samples dropped and every clip active.
PAPERS = {
    "vit": tiny({"objective.dinov2.learn_gains": True}, objective="dinov2", clip_scope="network"),
    "convnext": tiny({"objective.dino.teacher_drop_path": True}, backbone="timm:test_convnext", clip_scope="tensor"),
}
PAPERS_COMMON = {"pretrain.drop_path": 0.5, "pretrain.gradient_clip": 0.01, "pretrain.frozen_layers": 0.0}


def train_alone(dataset, output, settings):
    job, run = prepared_job(dataset, output, settings)
    run_training(job, run, "cpu")
    return run


def test_trainings_on_two_ranks(small_dataset, tmp_path, subtests):
    jobs = []
    runs = {}

    def on_two_ranks(name, settings, stop_midway=False):
        job, runs[name] = prepared_job(small_dataset, tmp_path / name, settings, stop_midway)
        jobs.append((job, runs[name]))

    on_two_ranks("resnet-ddp", RESNET)
    on_two_ranks("resnet-fsdp", RESNET | FSDP)
    on_two_ranks("resnet-fsdp-resumed", RESNET | FSDP, stop_midway=True)
    on_two_ranks("resnet-fsdp-resumed", RESNET | FSDP)
    for name, settings in PAPERS.items():
        on_two_ranks(f"{name}-ddp", settings | PAPERS_COMMON)
        on_two_ranks(f"{name}-fsdp", settings | PAPERS_COMMON | FSDP | {"pretrain.activation_checkpointing": True})
    on_two_ranks("two-to-one", SINKHORN | FSDP | {"pretrain.activation_checkpointing": True}, stop_midway=True)
    for parallel in "ddp", "fsdp":
        split = {"pretrain.parallel": parallel, "pretrain.accumulation": 2}
        with pytest.raises(TrainingStoppedError):
            run_training(*prepared_job(small_dataset, tmp_path / f"one-to-{parallel}", CENTERING, True), "cpu")
        on_two_ranks(f"one-to-{parallel}", CENTERING | split)

        sample_log = tmp_path / f"samples-{parallel}"
        sample_log.mkdir()
        settings = distillation(VisibleDistillation(sample_log=str(sample_log)), batch_size=8) | split
        on_two_ranks(f"teacher-{parallel}", settings, stop_midway=True)
        on_two_ranks(f"teacher-{parallel}", settings | {"pretrain.activation_checkpointing": True})
        on_two_ranks(f"distillation-{parallel}", tiny(CACHED_DISTILLATION) | split)

    launch_ranks(partial(train_in_turn, jobs), 2, "cpu")
    for name, run in runs.items():
        if name != "two-to-one":
            run.export()

    with subtests.test("shards resume bit for bit"):
        assert files_of(runs["resnet-fsdp-resumed"].path) == files_of(runs["resnet-fsdp"].path)

    with subtests.test("FSDP matches DDP, with batch norms and stochastic depth"):
        assert_weights_close(runs["resnet-fsdp"], runs["resnet-ddp"])

    for name in PAPERS:
        with subtests.test(f"FSDP with activation checkpointing matches DDP, on the packed blocks of a {name}"):
            norms = [[step["gradient_norm"] for step in runs[f"{name}-{way}"].metrics()] for way in ("ddp", "fsdp")]
            assert norms[1] == pytest.approx(norms[0], rel=1e-3)
            assert_weights_close(runs[f"{name}-fsdp"], runs[f"{name}-ddp"])

    with subtests.test("distillation under FSDP, with no cache, matches that under DDP, with one"):
        assert runs["distillation-ddp"].output_cache.exists()
        assert not runs["distillation-fsdp"].output_cache.exists()
        assert losses(runs["distillation-fsdp"]) == pytest.approx(losses(runs["distillation-ddp"]), rel=1e-3)

    with subtests.test("two shards resume on one rank"):
        assert runs["two-to-one"].steps_saved == 3
        assert len(list(runs["two-to-one"].checkpoints.glob("step-*/rank-*"))) == 2
        resumed = train_alone(small_dataset, tmp_path / "two-to-one", SINKHORN)
        assert_weights_close(resumed, train_alone(small_dataset, tmp_path / "sinkhorn", SINKHORN))

    centering_alone = train_alone(small_dataset, tmp_path / "centering", CENTERING)
    teacher_alone = train_alone(small_dataset, tmp_path / "teacher", distillation(batch_size=8))
    for parallel in "ddp", "fsdp":
        with subtests.test(f"one rank resumes on two, with {parallel}"):
            assert losses(runs[f"one-to-{parallel}"]) == pytest.approx(losses(centering_alone), rel=1e-3)
            assert_weights_close(runs[f"one-to-{parallel}"], centering_alone)

        with subtests.test(f"a frozen teacher and dropped patches resume and match one rank, with {parallel}"):
            assert losses(runs[f"teacher-{parallel}"]) == pytest.approx(losses(teacher_alone), rel=1e-3)
            assert_weights_close(runs[f"teacher-{parallel}"], teacher_alone)

        with subtests.test(f"each rank's learner knows its samples, with {parallel}"):
            logs = [tmp_path / f"samples-{parallel}/rank-{rank}.jsonl" for rank in range(2)]
            first, second = (assert_samples_are_described_truly(small_dataset, log, count=6 * 4) for log in logs)
            assert first != second


def has_logged_steps(output):
    return any(log.stat().st_size > 600 for log in output.glob("training/*/metrics.jsonl"))


def test_devices_launches_ranks_that_save_on_sigterm(small_dataset, tmp_path):
    has_ended = threading.Event()

    def terminate_once_training():
        while not has_ended.wait(0.005):
            if has_logged_steps(tmp_path):
                os.kill(os.getpid(), signal.SIGTERM)  # the launcher's handler passes it on
                return

    thread = threading.Thread(target=terminate_once_training)
    thread.start()
    try:
        error = error_of(*pretrain_arguments(small_dataset, tmp_path, tiny(FSDP, devices=2, steps=10_000)))
    finally:
        has_ended.set()
        thread.join()
    assert "stopped by SIGTERM" in error
    assert len(list(tmp_path.glob("training/*/checkpoints/step-*/rank-*"))) == 2
    assert not multiprocessing.active_children()


def test_a_job_that_a_scheduler_ends_resumes_under_torchrun(small_dataset, tmp_path):
    """A scheduler sends SIGTERM to every process of a job, and so to the data loader's workers too."""
    settings = CENTERING | {"pretrain.steps": 40}
    moved = tmp_path / "moved"
    arguments = pretrain_arguments(small_dataset, moved, settings | {"pretrain.workers": 1})
    with subprocess.Popen([*LEMON, *map(str, arguments)], stderr=subprocess.PIPE, text=True, process_group=0) as job:
        while job.poll() is None and not has_logged_steps(moved):
            time.sleep(0.005)
        os.killpg(job.pid, signal.SIGTERM)
        _, printed = job.communicate(timeout=60)
    assert "stopped by SIGTERM" in printed
    assert "Traceback" not in printed

    arguments = pretrain_arguments(small_dataset, moved, settings | {"pretrain.accumulation": 2})
    printed = subprocess.check_output(
        [*TORCHRUN, "--nproc-per-node=2", "-m", "lemonkit", *map(str, arguments), "--json"]
    )
    alone = pretrain(small_dataset, tmp_path / "alone", settings)
    assert json.loads(printed)["loss"] == pytest.approx(losses(alone)[-1], rel=1e-3)
    assert_weights_close(pretrain(small_dataset, moved, settings), alone)
