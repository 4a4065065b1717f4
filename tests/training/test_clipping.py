"""Gradient clipping, as each of the papers' recipes does it."""

import pytest
import torch

import lemonkit
from commands import TINY_HEAD
from lemonkit.training.clipping import clip_gradients


def norm_of(parameters):
    return torch.cat([parameter.grad.flatten() for parameter in parameters]).norm().item()


@pytest.mark.parametrize("recipe", ["base", "endodino-l", "lemonfm"])
def test_each_part_is_clipped_by_its_own_norm(recipe):
    settings = {"pretrain.backbone": "random:test_vit", "pretrain.objective": "dinov2"}
    settings |= {"objective.dinov2": TINY_HEAD | {"separate_head": True}}
    pretraining = lemonkit.load_recipe(recipe, settings).pretraining()
    learner = pretraining.objective.build(pretraining.backbone.load())
    trained = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.grad = torch.randn_like(parameter)
    patch_head = list(learner.student_patch_head.parameters())
    for parameter in patch_head:
        parameter.grad *= 0.01  # below the limit
    networks = [
        [learner.mask_token, *learner.student.parameters()],
        list(learner.student_head.parameters()),
        patch_head,
    ]
    parts = {"base": [trained], "endodino-l": networks, "lemonfm": [[parameter] for parameter in trained]}[recipe]

    whole_norm = norm_of(trained)
    expected = [min(norm_of(part), 3) for part in parts]
    options = pretraining.options
    logged_norm = clip_gradients(learner, options.gradient_clip, options.clip_scope)
    assert logged_norm.item() == pytest.approx(whole_norm, rel=1e-3)
    assert list(map(norm_of, parts)) == pytest.approx(expected, rel=1e-3)
