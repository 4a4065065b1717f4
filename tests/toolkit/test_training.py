import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

import lemonkit
from commands import TINY_TRAINING, as_options, error_of, files_of, kill_once, lemon
from lemonkit.builtin.objectives.dino import cross_view_loss, koleo_loss, sinkhorn
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.training import Augmentation


def pretrain(dataset, output, **changes):
    settings = TINY_TRAINING | {f"pretrain.{key}": value for key, value in changes.items()}
    return lemonkit.pretrain(dataset, output, lemonkit.load_recipe(settings=settings))


def weights(run):
    return load_file(run / "backbone/model.safetensors")


def test_the_loss_and_its_gradient_equal_a_loop_over_pairs():
    torch.manual_seed(0)
    logits, targets = torch.randn(5, 3, 7, requires_grad=True), torch.randn(2, 3, 7).softmax(-1)
    pairs = [(teacher, student) for teacher in range(2) for student in range(5) if teacher != student]
    slow = sum(torch.nn.functional.cross_entropy(logits[s], targets[t]) for t, s in pairs) / len(pairs)
    fast = cross_view_loss(logits, targets)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(torch.autograd.grad(fast, logits), torch.autograd.grad(slow, logits))


def test_koleo_equals_a_loop_and_survives_equal_frames():
    features = torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    slow = 0
    for view in features / features.norm(dim=-1, keepdim=True):
        slow -= sum(min((view[i] - view[j]).norm() for j in range(5) if j != i).log() for i in range(5)) / 5
    torch.testing.assert_close(koleo_loss(features), slow)
    torch.testing.assert_close(torch.autograd.grad(koleo_loss(features), features), torch.autograd.grad(slow, features))
    assert koleo_loss(torch.ones(2, 3, 8)).isfinite()


def test_views_follow_the_seed_alone(dataset):
    picture, multicrop = dataset.images(dataset.rows("kept"))[0], Augmentation.create("multicrop")
    first, again, other = (multicrop.views(picture, seed) for seed in (1, 1, 2))
    assert [view.shape for view in first] == [(224, 224, 3)] * 2 + [(98, 98, 3)] * 8
    assert all(np.array_equal(a, b) for a, b in zip(first, again, strict=True))
    assert not any(np.array_equal(a, b) for a, b in zip(first, other, strict=True))


@pytest.mark.parametrize("model", ["test_vit", "test_convnext", "test_resnet"])
def test_plain_timm_loads_the_export_and_gives_our_features(dataset, tmp_path, model):
    run = pretrain(dataset, tmp_path, backbone=f"timm:{model}")
    plain = timm.create_model(f"local-dir:{run.backbone}", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(plain)
    assert config["input_size"] == (3, 32, 32)
    picture = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    normalised = torch.tensor((picture / 255 - config["mean"]) / config["std"]).permute(2, 0, 1).float()
    ours = Backbone.named(str(run.backbone)).load().eval().embed([picture])
    np.testing.assert_allclose(plain(normalised[None]).detach(), ours, atol=1e-4)


def test_frozen_layers_stay_and_the_others_learn(dataset, tmp_path):
    pretrain(dataset, tmp_path / "still", learning_rate=0)
    pretrain(dataset, tmp_path / "moved")
    still, moved = weights(tmp_path / "still"), weights(tmp_path / "moved")
    for name in "cls_token", "blocks.0.attn.qkv.weight":
        assert torch.equal(still[name], moved[name])
    assert not torch.equal(still["blocks.5.attn.qkv.weight"], moved["blocks.5.attn.qkv.weight"])


def test_killed_and_resumed_equals_uninterrupted(dataset, tmp_path):
    whole = pretrain(dataset, tmp_path / "whole", steps=40)
    killed = tmp_path / "killed"
    options = [*as_options(TINY_TRAINING), "--steps", 40, "--set", "pretrain.checkpoint_minutes=0.005"]
    kill_once(lambda: any(killed.glob("training/*/checkpoint.*")), "pretrain", dataset.path, "-o", killed, *options)
    assert "Resuming from step" in lemon("pretrain", dataset.path, "-o", killed, *options).stderr
    assert files_of(killed) == files_of(whole.path)


def test_sinkhorn_gives_each_frame_its_own_prototype_though_all_prefer_the_first():
    logits = 10 * torch.eye(4).expand(2, 4, 4) + torch.tensor([50.0, 0, 0, 0])
    torch.testing.assert_close(sinkhorn(logits), torch.eye(4).expand(2, 4, 4), atol=1e-3, rtol=0)


@pytest.mark.parametrize("balancing", ["centring", "sinkhorn"])
def test_two_ranks_with_workers_match_one_rank(dataset, tmp_path, balancing):
    settings = TINY_TRAINING | {"objective.dino.koleo": 0, "objective.dino.balancing": balancing}  # KoLeo is per rank
    alone = lemonkit.pretrain(dataset, tmp_path / "alone", lemonkit.load_recipe(settings=settings))
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = ["-m", "lemonkit", "pretrain", dataset.path, "-o", tmp_path / "two", "--json"]
    options = as_options(settings | {"pretrain.workers": 1})
    printed = subprocess.check_output([*launch, "--nproc-per-node=2", *command, *options])
    assert json.loads(printed)["loss"] == pytest.approx(alone.metrics()[-1]["loss"], rel=1e-4)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(alone.path), atol=2e-4, rtol=0)


def test_other_options_destroy_no_earlier_training(dataset, tmp_path):
    first = files_of(pretrain(dataset, tmp_path).backbone)
    assert files_of(pretrain(dataset, tmp_path, steps=3).backbone) != first
    assert "up to date" in lemon("pretrain", dataset.path, "-o", tmp_path, *as_options(TINY_TRAINING)).stderr
    assert files_of(tmp_path / "backbone") == first


def test_training_needs_no_sources_table(dataset, tmp_path):
    anonymous = shutil.copytree(dataset.path, tmp_path / "dataset", ignore=shutil.ignore_patterns("sources.*"))
    assert len(pretrain(anonymous, tmp_path / "run").metrics()) == 6


def test_a_diverging_run_stops_and_exports_nothing(dataset, tmp_path):
    options = as_options(TINY_TRAINING | {"pretrain.learning_rate": 1e30})
    assert "not finite" in error_of("pretrain", dataset.path, "-o", tmp_path, *options)
    assert not (tmp_path / "backbone").exists()
