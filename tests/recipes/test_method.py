"""How `adapt` chooses its method and its teacher."""

import pytest
import timm
import torch

import lemonkit
from commands import error_of, lemon, pretrain
from lemonkit.builtin.backbones.dinov2 import DinoV2Base
from lemonkit.plugins import Backbone
from lemonkit.recipes import loading
from lemonkit.recipes.method import MIN_FRAMES_FOR_DINO


@pytest.fixture
def gpu(monkeypatch):
    """Let a recipe be loaded for a GPU. Loading runs nothing on it."""
    monkeypatch.setattr(loading, "choose_device", lambda _name: "cuda")


def method_of(recipe):
    return recipe.pretrain.objective, recipe.pretrain.augmentation


def test_a_cpu_distils_a_sample_of_any_archive_from_vit_b():
    recipe = lemonkit.load_recipe(device="cpu").for_footage(10**7)
    assert method_of(recipe) == ("distillation", "whole-frame")
    assert recipe.explain_method().startswith("The method is distillation from dinov2-base, because a CPU")
    assert recipe.pretraining().record(10**7)["frames"] == recipe.pretrain.most_frames


@pytest.mark.usefixtures("gpu")
def test_a_gpu_distils_from_vit_l_until_the_archive_is_large():
    recipe = lemonkit.load_recipe(settings={"seed": 5}).given(benchmark="folder")
    small = recipe.for_footage(MIN_FRAMES_FOR_DINO - 1)
    assert method_of(small) == ("distillation", "multicrop")
    assert "from timm:vit_large_patch14_reg4_dinov2" in small.explain_method()
    large = recipe.for_footage(MIN_FRAMES_FOR_DINO)
    assert "The method is dino, because a GPU" in large.explain_method()
    assert large.pretrain == lemonkit.load_recipe(settings={"pretrain.objective": "dino"}).pretrain
    assert (large.seed, large.run.benchmark) == (5, "folder")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"pretrain.backbone": "random:test_vit"}, "random weights"),
        ({"pretrain.backbone": "dinov2-base"}, "too large to learn from dinov2-base"),
        ({"objective.dino.anchor": 1}, "its options are set"),
        ({"pretrain.augmentation": "lemonfm"}, "an augmentation is set"),
        ({"cpu.augmentation.multicrop.hue": 0}, "an augmentation is set"),
    ],
)
def test_dino_is_chosen_with_the_settings_that_naming_it_gives(settings, reason):
    chosen = lemonkit.load_recipe(settings=settings, device="cpu")
    named = lemonkit.load_recipe(settings=settings | {"pretrain.objective": "dino"}, device="cpu")
    assert reason in chosen.explain_method()
    assert named.explain_method() is None
    assert chosen.resolved() == named.resolved()


def test_weights_that_may_know_endoscopy_get_no_general_teacher(tmp_path):
    Backbone.named("random:test_resnet").load().export(tmp_path)
    assert "forget" in lemonkit.load_recipe(settings={"pretrain.backbone": str(tmp_path)}).explain_method()
    torch.save(timm.create_model("test_resnet", num_classes=0).state_dict(), tmp_path / "surgical.pth")
    settings = {"pretrain.backbone": str(tmp_path / "surgical.pth"), "backbone.file.architecture": "test_resnet"}
    assert "forget" in lemonkit.load_recipe(settings=settings, device="cpu").explain_method()


def test_naming_a_teacher_chooses_distillation_for_any_student():
    shown = lemon("recipe", "show", "--backbone", "random:test_vit", "--teacher", "timm:resnet18", "--device", "cpu")
    assert 'objective = "distillation"' in shown.stdout
    assert "distillation from timm:resnet18" in shown.stderr
    assert "frozen_layers = 0.0" in shown.stdout  # random layers must all learn


def test_a_teacher_that_cannot_load_stops_a_run_before_curation(videos, tmp_path, monkeypatch):
    def refuse(_backbone):
        raise lemonkit.LemonError("no network")

    monkeypatch.setattr(DinoV2Base, "load", refuse)
    assert "no network" in error_of("run", videos, "-o", tmp_path / "out", "--device", "cpu")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_training_says_what_was_chosen_and_keeps_to_its_sample(small_dataset, tmp_path, capsys):
    run = pretrain(small_dataset, tmp_path, most_frames=3, steps=1)
    notices = capsys.readouterr().err
    assert "The method is dino, because" in notices
    assert f"3 of the {len(small_dataset.rows('selected'))} selected frames" in notices
    anchors = small_dataset.rows("kept")[run.frame_index(small_dataset).anchors]
    assert len(set(anchors) & set(small_dataset.rows("selected"))) == 3
    assert len(set(small_dataset.video_numbers[anchors])) == 2
