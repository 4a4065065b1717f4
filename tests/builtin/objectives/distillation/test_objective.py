"""Distillation on tiny networks: any teacher and student, targets in the right places, and the cache."""

import json

import pytest
import timm
import torch
from torch.nn import functional

import lemonkit
from commands import pretrain, tiny, weights
from lemonkit.builtin.backbones.encoder import TimmEncoder
from lemonkit.builtin.objectives.distillation.objective import Distillation
from lemonkit.plugins import Backbone, Encoder
from lemonkit.training import run_training
from lemonkit.training.optim import freeze_first_layers
from lemonkit.training.trainer import TrainingStoppedError
from trainings import CACHED_DISTILLATION, losses, prepared_job


def random_network(model, size=64):
    return Backbone.create("random", {"model": model, "size": size})


class MeanColour(Backbone):
    """A plugin's backbone with features alone."""

    def load(self):
        return MeanColourEncoder()


class MeanColourEncoder(Encoder):
    def __init__(self):
        super().__init__(24, 5, [0.5] * 3, [0.5] * 3)
        self.layer = torch.nn.Linear(3, 5)

    def features(self, normalised):
        return self.layer(normalised.mean((2, 3)))


class LocalColour(Backbone):
    """A backbone whose map holds the mean colour of each cell, so that it tells where a token is from."""

    stride: int

    def load(self):
        return LocalColourEncoder(self.stride)


class LocalColourEncoder(Encoder):
    def __init__(self, stride):
        super().__init__(64, 3, [0.5] * 3, [0.5] * 3)
        self.stride = stride

    def features(self, normalised):
        return normalised.mean((2, 3))

    def maps(self, normalised, depths):
        return self.features(normalised), [functional.avg_pool2d(normalised, self.stride)] * len(depths)


def smooth_images(count, size=64):
    torch.manual_seed(0)
    return (255 * functional.interpolate(torch.rand(count, 3, 3, 3), size, mode="bilinear")).byte()


def calibrated(teacher, student, images, frozen=0.0, **options):
    torch.manual_seed(0)
    learner = Distillation(teacher=teacher, **({"words": 8} | options)).build(student.load())
    freeze_first_layers(learner.student, frozen)
    with torch.no_grad():
        learner.eval().calibrate([[batch] for batch in images.split(8)])
    return learner.train()


@pytest.mark.parametrize(
    ("teacher", "student", "frozen"),
    [
        (random_network("test_convnext"), random_network("test_vit"), 0.6),
        (random_network("test_vit", 96), random_network("test_vit"), 0),
        (random_network("test_vit"), random_network("test_resnet"), 0),
        (MeanColour(), random_network("test_convnext"), 0.5),
        (random_network("test_vit"), MeanColour(), 0),
    ],
)
def test_any_backbone_teaches_any_other(teacher, student, frozen):
    images = smooth_images(8)
    learner = calibrated(teacher, student, images, frozen)
    optimiser = torch.optim.Adam([each for each in learner.parameters() if each.requires_grad], 1e-5)

    def loss_on_the_same_parts():
        torch.manual_seed(1)
        return learner([images], 0)["loss"]

    first = loss_on_the_same_parts()
    first.backward()
    assert all(each.grad is not None for each in learner.parameters() if each.requires_grad)  # as DDP needs
    assert any(each.grad.any() for each in learner.student.parameters() if each.requires_grad)
    for _ in range(5):
        optimiser.step()
        optimiser.zero_grad()
        last = loss_on_the_same_parts()
        last.backward()
    assert last < first


@pytest.mark.parametrize("student_stride", [8, 16])
def test_a_crops_targets_are_of_the_places_that_it_shows(monkeypatch, student_stride):
    """A student that sees what the teacher sees predicts its tokens at once, unless crops or flips misplace them."""
    monkeypatch.setattr("lemonkit.builtin.objectives.distillation.objective.random_gains", lambda pixels: pixels)
    images = smooth_images(32)
    learner = calibrated(LocalColour(stride=8), LocalColour(stride=student_stride), images)
    assert learner.upscalings == [student_stride // 8]
    assert learner.crop_size == 48
    assert learner([images], 0)["tokens"] < 0.1


def test_visible_patches_get_their_targets():
    """Before any step, this ViT is its teacher. Of smooth images, only its first components are more than noise."""
    images = smooth_images(32)
    vit = random_network("test_vit")
    learner = calibrated(vit, vit, images, frozen=0.8, dimensions=8)
    assert learner.student.frozen_depth() == 5
    assert learner([images], 0)["tokens"] < 0.1


def test_identical_frames_give_a_finite_loss():
    images = torch.zeros(4, 3, 64, 64, dtype=torch.uint8)
    learner = calibrated(MeanColour(), random_network("test_convnext"), images)
    assert learner([images], 0)["loss"].isfinite()


def test_frozen_batch_norms_keep_their_statistics():
    images = smooth_images(8)
    learner = calibrated(random_network("test_vit"), random_network("test_resnet"), images, frozen=0.5)
    model = learner.student.model
    frozen, learning = model.bn1.running_mean.clone(), model.layer4[0].bn1.running_mean.clone()
    learner([images], 0)
    assert torch.equal(model.bn1.running_mean, frozen)
    assert not torch.equal(model.layer4[0].bn1.running_mean, learning)


def test_an_untrained_batch_norm_is_calibrated_at_the_scale_that_it_trains_at():
    images = smooth_images(16)
    learner = calibrated(random_network("test_vit"), random_network("test_efficientnet"), images)
    assert learner([images], 0)["words"] < 10


@pytest.fixture
def frames_through_frozen_networks(monkeypatch):
    """Count the frames that the ViT student's frozen blocks run on."""
    counts = []
    frozen_tokens = TimmEncoder.frozen_tokens

    def counting(encoder, normalised):
        counts.append(len(normalised))
        return frozen_tokens(encoder, normalised)

    monkeypatch.setattr(TimmEncoder, "frozen_tokens", counting)
    return counts


@pytest.mark.slow
def test_the_cache_saves_work_and_changes_no_result(small_dataset, tmp_path, frames_through_frozen_networks):
    frames = len(small_dataset.rows("selected"))
    cached = pretrain(small_dataset, tmp_path / "cached", CACHED_DISTILLATION)
    assert sum(frames_through_frozen_networks) == frames
    assert len(list(cached.output_cache.glob("*/*.npy"))) == 2 * frames

    pretrain(small_dataset, tmp_path / "other-rate", CACHED_DISTILLATION, learning_rate=0.01)
    frames_through_frozen_networks.clear()
    again = pretrain(small_dataset, tmp_path / "other-rate", CACHED_DISTILLATION)
    assert not frames_through_frozen_networks

    uncached = pretrain(small_dataset, tmp_path / "uncached", CACHED_DISTILLATION, cache_gigabytes=0)
    assert sum(frames_through_frozen_networks) > 2 * frames
    assert not uncached.output_cache.exists()
    assert uncached.recipe == cached.recipe
    for other in again, uncached:
        assert losses(other) == pytest.approx(losses(cached), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("student", ["timm:test_vit", "timm:test_convnext"])
def test_bf16_trains_as_fp32_does(small_dataset, tmp_path, student):
    """Beyond its first components, a random teacher's tokens vary by less than bf16's rounding."""
    settings = CACHED_DISTILLATION | {"objective.distillation.dimensions": 8}
    in_fp32 = pretrain(small_dataset, tmp_path, settings, backbone=student)
    in_bf16 = pretrain(small_dataset, tmp_path, settings, backbone=student, precision="bf16")
    assert losses(in_bf16) != losses(in_fp32)
    token_losses = [[entry["tokens"] for entry in run.metrics()] for run in (in_bf16, in_fp32)]
    assert token_losses[0] == pytest.approx(token_losses[1], rel=0.05)


@pytest.mark.slow
def test_random_views_are_not_cached(small_dataset, tmp_path):
    run = pretrain(small_dataset, tmp_path, CACHED_DISTILLATION, augmentation="multicrop")
    assert len(losses(run)) == 6
    assert not run.output_cache.exists()


@pytest.mark.slow
def test_a_stopped_training_resumes_bit_for_bit(small_dataset, tmp_path):
    with pytest.raises(TrainingStoppedError):
        run_training(*prepared_job(small_dataset, tmp_path / "resumed", tiny(CACHED_DISTILLATION), True), "cpu")
    resumed = pretrain(small_dataset, tmp_path / "resumed", CACHED_DISTILLATION, probes=2)
    whole = pretrain(small_dataset, tmp_path / "whole", CACHED_DISTILLATION, probes=2)
    torch.testing.assert_close(weights(resumed.path), weights(whole.path), atol=0, rtol=0)


@pytest.mark.slow
def test_withdrawal_clears_the_cache(small_copy, tmp_path):
    run = pretrain(small_copy, tmp_path / "run", CACHED_DISTILLATION)
    assert run.output_cache.exists()
    lemonkit.withdraw(small_copy, lemonkit.open_dataset(small_copy).videos_with_kept_frames()[0])
    assert not run.output_cache.exists()


@pytest.mark.slow
def test_the_export_is_timms_and_names_every_teacher_without_a_path(small_dataset, tmp_path):
    first = pretrain(small_dataset, tmp_path / "SMITH", CACHED_DISTILLATION, steps=1)
    taught_by_first = {"objective.distillation.teacher": str(first.last)}
    second = pretrain(small_dataset, tmp_path / "second", CACHED_DISTILLATION | taught_by_first, steps=1)
    teachers = json.loads((second.last / "teachers.json").read_text())
    assert [(each["plugin"], each["model"].partition(".")[0], each["licence"]) for each in teachers] == [
        ("timm", "test_vit", "apache-2.0"),
        ("random", "test_convnext", "apache-2.0"),
    ]
    assert not any(b"SMITH" in file.read_bytes() for file in second.path.rglob("*.json"))
    unchanged = {"pretrain.backbone": str(second.last), "pretrain.learning_rate": 0}
    continued = pretrain(small_dataset, tmp_path / "continued", unchanged, steps=1)
    assert json.loads((continued.last / "teachers.json").read_text()) == teachers
    model = timm.create_model(f"local-dir:{second.last}", pretrained=True)
    assert model.state_dict().keys() == timm.create_model("test_vit", num_classes=0).state_dict().keys()
