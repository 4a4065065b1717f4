"""The objective `dino`: its schedules, its EMA teacher, its anchor and its sign of collapse."""

import math

import pytest
import torch

from commands import TINY_HEAD, pretrain
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.training import Objective


def build_learner(**options):
    encoder = Backbone.named("random:test_vit", {"random": {"size": 32}}).load()
    return Objective.create("dino", TINY_HEAD | options).build(encoder)


def test_the_teachers_temperature_and_momentum_follow_their_schedules():
    objective = Objective.create("dino", {"final_teacher_temperature": 0.07})
    temperatures = [objective.teacher_temperature_at(progress, 100) for progress in (0, 0.15, 0.9)]
    assert temperatures == pytest.approx([0.04, 0.055, 0.07])
    assert [objective.ema_momentum_at(progress) for progress in (0, 0.5, 1)] == pytest.approx([0.996, 0.998, 1])


def test_the_teacher_is_an_ema_of_the_student():
    learner = build_learner(momentum=0.75, balancing="sinkhorn")
    before = [parameter.clone() for parameter in learner.teacher.parameters()]
    with torch.no_grad():
        for parameter in learner.student.parameters():
            parameter += 1
    learner.after_step(0)
    torch.testing.assert_close(list(learner.teacher.parameters()), [parameter + 0.25 for parameter in before])
    assert learner.result() is learner.teacher


def test_a_low_loss_is_not_taken_for_health():
    learner = build_learner()
    assert "same few prototypes" in learner.collapse({"loss": 0.05, "target_entropy": 0.0, "batch_entropy": 0.0})
    assert learner.collapse({"loss": 4.0, "target_entropy": 1.0, "batch_entropy": math.log(64)}) is None


@pytest.mark.slow
def test_the_anchor_holds_pretrained_features_and_leaves_random_ones_free(small_dataset, tmp_path):
    start = pretrain(small_dataset, tmp_path / "start", steps=1)
    assert "drift" not in start.metrics()[0]

    def final_drift(anchor):
        settings = {"objective.dino.anchor": anchor}
        run = pretrain(small_dataset, tmp_path / "anchored", settings, backbone=str(start.last), steps=20)
        return run.metrics()[-1]["drift"]

    assert final_drift(1000) < final_drift(1e-9) / 5
