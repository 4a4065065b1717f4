"""An exported backbone's batch-norm statistics are those of whole frames, and not of the training's views."""

import pytest
import torch
from torch.optim.swa_utils import update_bn

from commands import pretrain, tiny
from lemonkit.plugins.backbones import Backbone, encoder_of
from lemonkit.training import batch_norm
from trainings import CACHED_DISTILLATION, load_pretraining

pytestmark = pytest.mark.slow

RESNET = {"backbone": "timm:test_resnet", "steps": 2, "probes": 1}


def exported(folder):
    return Backbone.named(str(folder)).load()


def statistics(encoder):
    return {name: buffer.clone() for name, buffer in encoder.named_buffers() if "running" in name}


def test_the_statistics_are_those_that_torch_finds_on_the_selected_frames(small_dataset, tmp_path, monkeypatch):
    frames = small_dataset.images(small_dataset.rows("selected"))
    monkeypatch.setattr(batch_norm, "_BATCH_SIZE", len(frames))  # in one batch, the order does not matter
    pretrain(small_dataset, tmp_path, **RESNET)

    for folder in "backbone", "last":
        encoder = exported(tmp_path / folder)
        found = statistics(encoder)
        assert found
        update_bn([encoder.pixels(list(frames))], encoder)
        torch.testing.assert_close(found, statistics(encoder), rtol=1e-3, atol=1e-5)


def test_layers_that_training_kept_in_eval_mode_keep_their_statistics(small_dataset, tmp_path):
    pretrain(small_dataset, tmp_path, CACHED_DISTILLATION, **RESNET)

    before = statistics(encoder_of(load_pretraining(tiny(**RESNET)).backbone))
    after = statistics(exported(tmp_path / "last"))
    assert torch.equal(after["model.bn1.running_mean"], before["model.bn1.running_mean"])
    assert not torch.equal(after["model.layer4.0.bn1.running_mean"], before["model.layer4.0.bn1.running_mean"])
