"""Saving and resuming on one rank. test_distributed.py has the checkpoints of several."""

from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from commands import error_of, files_of, kill_once, lemon, pretrain, tiny
from lemonkit.training import Rank, checkpoint, run_training
from lemonkit.training.checkpoint import DamagedCheckpointError
from lemonkit.training.trainer import TrainingStoppedError
from trainings import distillation, prepared_job, pretrain_arguments

pytestmark = pytest.mark.slow


def stop_midway(dataset, output, settings):
    """Train until SIGTERM comes halfway, and return the run and the file of its checkpoint's tensors."""
    job, run = prepared_job(dataset, output, settings, stop_midway=True)
    with pytest.raises(TrainingStoppedError, match="with step 3 saved"):
        run_training(job, run, "cpu")
    assert run.steps_saved == 3
    [file] = run.checkpoints.glob("step-*/rank-0.safetensors")
    return run, file


def test_killed_and_resumed_equals_uninterrupted(small_dataset, tmp_path):
    settings = tiny(steps=40, checkpoint_minutes=0.002, drop_path=0.2, objective="dinov2", augmentation="lemonfm")
    uninterrupted = pretrain(small_dataset, tmp_path / "uninterrupted", settings)
    killed = tmp_path / "killed"
    arguments = pretrain_arguments(small_dataset, killed, settings)
    kill_once(lambda: any(killed.glob("training/*/checkpoints/step-*")), *arguments)
    assert "Resuming from step" in lemon(*arguments).stderr
    assert files_of(killed) == files_of(uninterrupted.path)


@pytest.mark.parametrize(
    "settings",
    [
        # The prototypes have no optimiser state yet when the checkpoint is saved.
        pytest.param(lambda: tiny({"objective.dino.prototypes_held": 0.7}), id="frozen-prototypes"),
        # The teacher is loaded in the middle of the first step, which must not disturb that step's random numbers.
        pytest.param(lambda: distillation(drop_path=0.3), id="frozen-teacher"),
    ],
)
def test_stopped_and_resumed_equals_uninterrupted(small_dataset, tmp_path, settings):
    stop_midway(small_dataset, tmp_path / "stopped", settings() | {"pretrain.activation_checkpointing": True})
    for name in "stopped", "uninterrupted":
        run_training(*prepared_job(small_dataset, tmp_path / name, settings()), "cpu")
    assert files_of(tmp_path / "stopped") == files_of(tmp_path / "uninterrupted")


def test_tensors_keep_the_names_under_which_earlier_releases_saved_them(small_dataset, tmp_path):
    method = {"objective.dinov2": {"balancing": "centring", "separate_head": True, "prototypes": 8, "hidden": 8}}
    _, file = stop_midway(small_dataset, tmp_path, tiny(method, objective="dinov2", activation_checkpointing=True))
    names = set(load_file(file))
    assert {name.split(".")[0] for name in names if name.startswith("learner/")} == {
        "learner/mask_token",
        "learner/patch_targets",
        "learner/student",
        "learner/student_head",
        "learner/student_patch_head",
        "learner/targets",
        "learner/teacher",
        "learner/teacher_head",
        "learner/teacher_patch_head",
    }
    assert {"learner/targets.centre", "learner/patch_targets.centre"} < names
    for parameter in (
        "student.model.blocks.5.attn.qkv.weight",
        "student_head.projection.4.bias",
        "student_head.prototypes",
    ):
        prefixes = {name.split("/")[0] for name in names if name.endswith(f"/{parameter}")}
        assert prefixes == {"learner", "step", "exp_avg", "exp_avg_sq"}


def test_a_frozen_teacher_is_not_in_the_checkpoint(small_dataset, tmp_path):
    _, file = stop_midway(small_dataset, tmp_path, distillation())
    modules = {name.split("/")[1].split(".")[0] for name in load_file(file)}
    assert modules == {"student", "projection"}


def test_a_damaged_checkpoint_is_named(small_dataset, tmp_path):
    _, file = stop_midway(small_dataset, tmp_path, tiny())
    tensors = load_file(file)
    del tensors["learner/student_head.prototypes"]
    save_file(tensors, file)
    error = error_of(*pretrain_arguments(small_dataset, tmp_path, tiny(probes=2)))
    assert f"{file.parent}: damaged (rank-0.safetensors has changed)" in error

    # The checkpoints of format 2 have no checksums.
    (file.parent / "checksums.json").unlink()
    with pytest.raises(DamagedCheckpointError, match=r"student_head\.prototypes"):
        pretrain(small_dataset, tmp_path, probes=2)
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(DamagedCheckpointError, match="delete it to train from the start"):
        pretrain(small_dataset, tmp_path, probes=2)


@pytest.mark.parametrize(
    ("save_seconds", "expected_steps"),
    [([60] * 4, [10, 20, 120, 220]), ([600, 1, 600] + [1] * 19, list(range(10, 221, 10)))],
    ids=["slow", "stalls"],
)
def test_only_a_slow_disk_gets_fewer_checkpoints(tmp_path, monkeypatch, save_seconds, expected_steps):
    clock = SimpleNamespace(seconds=0)
    durations = iter(save_seconds)

    def save_slowly(tensors, path):
        clock.seconds += next(durations)
        save_file(tensors, path)

    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(checkpoint, "save_file", save_slowly)
    network = torch.nn.Linear(1, 1)
    optimiser = torch.optim.AdamW(network.parameters())
    checkpointer = checkpoint.Checkpointer(tmp_path, network, optimiser, Rank(0, 1, torch.device("cpu")))
    saved_steps = []
    for step in range(1, 221):
        clock.seconds += 60
        if checkpointer.is_due(10, is_last_step=step == 220):
            checkpointer.save(step, {})
            saved_steps.append(step)
    assert saved_steps == expected_steps
