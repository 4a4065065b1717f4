"""The dry build refuses a pretraining that cannot work, and accepts the papers' at full size."""

import pytest

import lemonkit
from commands import error_of, tiny
from lemonkit.errors import LemonError
from lemonkit.training import check_pretraining
from trainings import Thumbnail, VisibleDistillation, distillation, load_pretraining


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "million_parameters", "peak_learning_rate"),
    [("lemonfm", 196, 6.25e-4), ("endodino", 86, 2.83e-3), ("endodino-l", 304, 1.41e-4), ("endodino-g", 1135, 1.41e-4)],
)
def test_the_papers_recipes_build_at_full_size(name, million_parameters, peak_learning_rate):
    pretraining = lemonkit.load_recipe(name, device="cpu").pretraining()
    check_pretraining(pretraining, "cpu")
    parameters = sum(parameter.numel() for parameter in pretraining.backbone.outline().parameters())
    assert round(parameters / 1e6) == million_parameters
    options = pretraining.options
    assert options.learning_rate * options.rate_scale == pytest.approx(peak_learning_rate, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--recipe", "endodino", "--backbone", "random:test_convnext"], "only a plain ViT"),
        (["--backbone", "random:mixer_s32_224"], "cannot take the multicrop views of"),
        (["--recipe", "lemonfm", "--backbone", "random:vgg11"], "no residual branches"),
        (["--devices", 3], "cannot be shared among 3 ranks"),
    ],
)
def test_an_impossible_training_fails_before_curation(videos, tmp_path, options, reason):
    assert reason in error_of("run", videos, "-o", tmp_path / "out", "--device", "cpu", *options)
    assert not (tmp_path / "out").exists()


def test_one_view_suits_only_an_objective_that_asks_for_one():
    check_pretraining(load_pretraining(distillation()), "cpu")
    with pytest.raises(LemonError, match=r"dino needs at least 2 views of each frame, and .* gives 1"):
        check_pretraining(load_pretraining(tiny(augmentation=Thumbnail())), "cpu")


def test_companions_that_the_objective_would_not_see_are_refused():
    settings = tiny(objective=VisibleDistillation(), augmentation="lemonfm")
    with pytest.raises(LemonError, match="would never see the companion frames"):
        check_pretraining(load_pretraining(settings), "cpu")


@pytest.mark.parametrize(
    ("changes", "device", "reason"),
    [
        ({"accumulation": 3}, "cpu", "among 1 ranks and 3 microbatches"),
        ({"devices": 2}, "cuda:0", "choose the GPUs with CUDA_VISIBLE_DEVICES"),
        ({"devices": 64}, "cuda", "this machine has"),
    ],
)
def test_ranks_that_cannot_run_are_refused(changes, device, reason):
    with pytest.raises(LemonError, match=reason):
        check_pretraining(load_pretraining(tiny(**changes)), device)


def test_devices_is_refused_under_torchrun(monkeypatch):
    pretraining = load_pretraining(tiny(devices=2))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(LemonError, match="leave it out under torchrun"):
        check_pretraining(pretraining, "cpu")
