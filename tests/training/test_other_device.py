"""Each loss on the meta device, which like a GPU refuses most tensors that are left on the CPU."""

from contextlib import nullcontext

import pytest
import torch

from commands import tiny
from lemonkit.plugins.backbones import encoder_of
from lemonkit.plugins.evaluation import Head
from lemonkit.plugins.networks import Shape
from trainings import CACHED_DISTILLATION, load_pretraining

META = torch.device("meta")


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"pretrain.objective": "dino", "pretrain.backbone": "timm:test_convnext"}, [48, 48, 32]),
        ({"pretrain.objective": "dinov2"}, [48, 48, 32]),
        ({"pretrain.objective": "dinov2", "objective.dinov2.balancing": "sinkhorn"}, [48, 48, 32]),
        (CACHED_DISTILLATION, [48]),
    ],
    ids=["dino", "dinov2", "sinkhorn", "distillation"],
)
def test_an_objective_follows_its_learner_to_another_device(settings, sizes, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # the meta device has none
    pretraining = load_pretraining(tiny(settings))
    encoder = encoder_of(pretraining.backbone)
    encoder.drop_paths(0.3)
    learner = pretraining.objective.build(encoder).train().to(META)
    views = [torch.zeros(4, 3, size, size, dtype=torch.uint8, device=META) for size in sizes]
    terms = learner(views, 0.5)
    terms["loss"].backward()
    learner.after_step(0.5)
    assert {term.device for term in terms.values()} == {META}
    assert {tensor.device for tensor in learner.state_dict().values()} == {META}


@pytest.mark.parametrize(
    ("head", "shape"),
    [
        ("linear", Shape("features", [8], 3)),
        ("tcn", Shape("sequence", [8], 3)),
        ("pooled", Shape("last-map", [8], 3, pools=True)),
        ("boosted", Shape("last-maps", [8] * 4, 3)),
        ("dpt", Shape("spread-maps", [8] * 4, 3)),
    ],
)
def test_a_heads_network_follows_to_another_device(head, shape):
    network = Head.create(head).network(shape).to(META)
    inputs = torch.zeros(2, 8, device=META)
    if "map" in shape.reads:
        inputs = [torch.zeros(2, width, 4, 4, device=META) for width in shape.widths]
    targets = torch.zeros((2, 16, 16) if shape.segments else (2, 3), dtype=torch.uint8, device=META)
    assert network.loss(inputs, targets).device == META
