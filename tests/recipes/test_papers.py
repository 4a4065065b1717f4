"""The papers' recipes do what their authors' code does. tests/training/test_clipping.py has the clipping."""

import pytest
import timm
import torch
from torch import nn

import lemonkit
from commands import TINY_HEAD
from lemonkit.errors import LemonError
from lemonkit.training.optim import apply_schedules, build_optimiser, parameter_scales

VIEWS = [torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)] * 2


class Training:
    """A recipe's learner and optimiser, on a tiny network."""

    def __init__(self, recipe, steps=625_000, backbone="test_vit", settings=()):
        small = {"pretrain.backbone": f"random:{backbone}", "backbone.random.size": 32}
        small |= {"objective.dino": TINY_HEAD, "objective.dinov2": {"prototypes": 64, "hidden": 32}}
        pretraining = lemonkit.load_recipe(recipe, small | dict(settings)).pretraining()
        self.options = pretraining.options
        self.steps = steps
        encoder = pretraining.backbone.load()
        encoder.drop_paths(self.options.drop_path)
        self.learner = pretraining.objective.build(encoder).train()
        self.learner.training_steps = steps
        self.optimiser = build_optimiser(self.learner, parameter_scales(self.learner, self.options))

    def learning_rate(self, step):
        return apply_schedules(self.optimiser, step / self.steps, self.steps, self.options)

    def rate_and_decay(self, name):
        self.learning_rate(self.steps / 2)
        parameter = self.learner.get_parameter(name)
        [group] = [group for group in self.optimiser.param_groups if parameter in set(group["params"])]
        return group["lr"], group["weight_decay"]


@pytest.mark.parametrize(
    ("recipe", "steps", "warmup", "temperature_ramp", "frozen"),
    [
        ("endodino", 625_000, 12_500, 37_500, 1_250),
        ("endodino", 125_000, 12_500, 37_500, 1_250),
        ("endodino", 1_000, 100, 300, 10),
        ("endodino-l", 625_000, 100_000, 37_500, 1_250),
        ("endodino-g", 625_000, 100_000, 37_500, 1_250),
        ("endodino-g", 1_000, 160, 300, 10),
    ],
)
def test_endodinos_ramps_are_steps_and_shrink_in_a_short_run(recipe, steps, warmup, temperature_ramp, frozen):
    training = Training(recipe, steps)
    peak = training.options.learning_rate * training.options.rate_scale
    assert [training.learning_rate(step) for step in (warmup / 2, warmup)] == pytest.approx([peak / 2, peak])
    learner = training.learner
    temperatures = [learner.teacher_temperature(step / steps).item() for step in (temperature_ramp / 2, steps)]
    assert temperatures == pytest.approx([0.055, 0.07])
    assert {learner.student_head.prototypes, learner.student_head.gains} <= set(learner.held((frozen - 0.5) / steps))
    assert not learner.held((frozen + 0.5) / steps)


@pytest.mark.parametrize(("warmup", "steps"), [(0.2, 125_000), ({"steps": 500}, 500)], ids=str)
def test_a_users_warm_up_replaces_the_recipes(warmup, steps):
    training = Training("endodino", settings={"pretrain.warmup": warmup})
    assert training.learning_rate(steps / 2) == pytest.approx(training.learning_rate(steps) / 2)
    assert training.learning_rate(steps) > training.learning_rate(steps + 1)


@pytest.mark.parametrize(
    ("warmup", "message"),
    [
        (500, r"pretrain.warmup = 500: .* less than 1, as a fraction of the steps; write .* \{ steps = N \}"),
        ({"stpes": 5}, "pretrain.warmup = .*: unknown option stpes; did you mean 'steps'"),
        ({"steps": -1}, "pretrain.warmup = .*: steps = -1"),
    ],
)
def test_a_mistaken_duration_is_explained(warmup, message):
    with pytest.raises(LemonError, match=message):
        lemonkit.load_recipe("endodino", {"pretrain.warmup": warmup})


@pytest.mark.parametrize("recipe", ["endodino", "endodino-l"])
def test_dinov2s_slow_start_is_not_taken_for_a_collapse(recipe):
    options = lemonkit.load_recipe(recipe).pretrain
    assert options.collapse_grace >= options.warmup.steps


def test_lemonfms_teacher_drops_paths_and_endodinos_does_not():
    for recipe, is_random in ("lemonfm", True), ("endodino", False):
        teacher = Training(recipe).learner.teacher
        assert torch.equal(teacher(VIEWS[0]), teacher(VIEWS[0])) != is_random


def test_layer_scale_decays_in_lemonfm_and_not_in_endodino():
    lemonfm = Training("lemonfm", backbone="test_convnext")
    assert lemonfm.rate_and_decay("student.model.stages.0.blocks.0.gamma")[1] == pytest.approx(0.22)
    assert lemonfm.rate_and_decay("student.model.stages.0.blocks.0.norm.weight")[1] == 0
    endodino = Training("endodino", backbone="test_vit2")
    assert endodino.rate_and_decay("student.model.blocks.0.ls1.gamma")[1] == 0


def test_the_prototypes_gains_learn_in_endodino_and_not_in_lemonfm():
    assert Training("lemonfm").learner.student_head.gains is None
    training = Training("endodino")
    head = training.learner.student_head
    assert training.rate_and_decay("student_head.gains") == training.rate_and_decay("student_head.prototypes")

    nn.init.normal_(head.gains)
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(256, 64, bias=False))
    layer.parametrizations.weight.original0 = head.gains
    layer.parametrizations.weight.original1 = head.prototypes
    features = torch.randn(3, training.learner.student.dimensions)
    [logits] = head(features)
    reference = layer(nn.functional.normalize(head.projection(features)))
    torch.testing.assert_close(logits, reference)
    gradients = [torch.autograd.grad(each.square().sum(), list(head.parameters())) for each in (logits, reference)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_the_mask_token_trains_like_the_position_embedding():
    training = Training("endodino")
    assert training.rate_and_decay("mask_token") == training.rate_and_decay("student.model.pos_embed")


def test_the_class_token_trains_like_the_sum_of_a_token_and_its_position():
    training = Training("endodino", settings={"pretrain.learning_rate": 1})
    rate, decay = training.rate_and_decay("student.model.pos_embed")
    class_token = training.learner.student.model.cls_token
    token = nn.Parameter(class_token.detach().clone() - 1)
    position = nn.Parameter(torch.ones_like(token))
    reference = torch.optim.AdamW([token, position], rate, weight_decay=decay)
    for _ in range(3):
        class_token.grad = token.grad = position.grad = torch.randn_like(token)
        training.optimiser.step()
        reference.step()
    torch.testing.assert_close(class_token, token + position)


def test_the_large_recipes_patch_head_has_a_narrower_bottleneck():
    learner = Training("endodino-l").learner
    assert [head.prototypes.shape[1] for head in (learner.student_head, learner.student_patch_head)] == [384, 256]
    assert learner(VIEWS, 0.5)["loss"].isfinite()


@pytest.mark.parametrize(("recipe", "hidden"), [("endodino", None), ("endodino-l", 2736), ("endodino-g", 4096)])
def test_the_large_recipes_have_swiglu(recipe, hidden):
    mlp = lemonkit.load_recipe(recipe).pretraining().backbone.outline().model.blocks[0].mlp
    assert (mlp.fc2.in_features if isinstance(mlp, timm.layers.GluMlp) else None) == hidden


@pytest.mark.slow
def test_a_swiglu_vit_starts_as_dinov2s_does_and_plain_timm_loads_its_export(tmp_path):
    settings = {"pretrain.backbone": "random:vit_small_patch14_reg4_dinov2", "backbone.random.size": 28}
    encoder = lemonkit.load_recipe("endodino-l", settings).pretraining().backbone.load().eval()
    first_layer = encoder.model.blocks[0].mlp.fc1
    for weights in encoder.model.cls_token, *first_layer.weight.chunk(2):
        assert weights.std().item() == pytest.approx(0.02, rel=0.2)
    assert not first_layer.bias.any()

    encoder.export(tmp_path)
    plain = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    images = torch.randn(1, 3, 28, 28)
    torch.testing.assert_close(plain(images), encoder.features(images))
