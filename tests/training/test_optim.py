"""Layer-wise learning rates, and the schedules."""

import pytest

import lemonkit
from lemonkit.training.optim import apply_schedules, build_optimiser, parameter_scales


def schedule_of(recipe, settings, steps=1000):
    """Return a function that gives a parameter's learning rate and weight decay at some progress."""
    small = {"pretrain.backbone": "timm:test_vit", "backbone.timm.pretrained": False}
    small |= {"objective.dino.hidden": 8, "objective.dino.prototypes": 8}
    small |= {"objective.dinov2.hidden": 8, "objective.dinov2.prototypes": 8}
    pretraining = lemonkit.load_recipe(recipe, small | settings).pretraining()
    options = pretraining.options
    learner = pretraining.objective.build(pretraining.backbone.load())
    optimiser = build_optimiser(learner, parameter_scales(learner, options))

    def at(progress, name):
        apply_schedules(optimiser, progress, steps, options)
        parameter = learner.get_parameter(name)
        [group] = [group for group in optimiser.param_groups if parameter in set(group["params"])]
        return group["lr"], group["weight_decay"]

    return at


def test_endodinos_schedules():
    at = schedule_of("endodino", {"pretrain.batch_size": 256})
    assert at(0.05, "student.model.norm.weight") == pytest.approx((0.001, 0))
    assert at(0.1, "student.model.blocks.5.mlp.fc1.bias") == pytest.approx((0.002 * 0.9, 0))
    assert at(0.1, "student.model.patch_embed.proj.bias") == pytest.approx((0.002 * 0.9**7 * 0.2, 0))
    assert at(1, "student_head.prototypes") == pytest.approx((1e-6, 0.4))


def test_the_backbone_waits_for_the_heads():
    at = schedule_of("base", {"pretrain": {"heads_first": 0.5, "head_learning_rate": 0.1, "warmup": 0}})
    assert at(0.25, "student.model.norm.weight") == (0, 0)
    assert at(0.5, "student.model.norm.weight") == pytest.approx((5e-4, 0))
    assert at(0.5, "student_head.prototypes") == pytest.approx((0.05, 0.04))
