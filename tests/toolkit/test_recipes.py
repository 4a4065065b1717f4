import pytest

import lemonkit
from commands import error_of


def test_a_file_changes_adapt_and_settings_change_the_file(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_bytes(b"\xef\xbb\xbf[curate]\r\nfps = 5\r\n[pretrain]\r\nbatch_size = 7\r\nepochs = 9\r\n")
    recipe = lemonkit.load_recipe(file, {"pretrain.epochs": 2}, device="cpu")
    assert (recipe.curate.fps, recipe.curate.tolerance) == (5, 0.5)
    assert (recipe.pretrain.batch_size, recipe.pretrain.epochs, recipe.pretrain.frozen_layers) == (7, 2, 0.5)


def test_steps_follow_the_data_within_bounds():
    plan = lemonkit.load_recipe(device="cpu").pretraining()
    assert [plan.steps(frames) for frames in (1, 160, 10**6)] == [20, 30, 90]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set curate.fsp=2", "unknown option curate.fsp; did you mean 'fps'?"),
        ("--set curate.select.share=2", "curate.select.share = 2: Input should be less than or equal to 1"),
        ("--set filter.inside.treshold=0.5", "filter.inside.treshold; did you mean 'threshold'?"),
        ("--set filter.insdie.threshold=0.5", "unknown filter 'insdie'; did you mean 'inside'?"),
        ("--filter blnak", "did you mean 'blank'?"),
        ("--backbone timm:resnet81", "timm has no such model"),
        ("--backbone runs/absent", "nor a backbone folder"),
        ("--set curate.embedder=timm:resnet18", "only works with curate.embedder"),
        ("--steps 0", "pretrain.steps = 0"),
        ("--recipe adpat", "did you mean 'adapt'?"),
        ("--device tpu", "no device 'tpu'"),
        ("--benchmark folder", "--data"),
        ("--benchmark folder --data absent", "absent: no such folder"),
    ],
)
def test_mistakes_are_refused_before_any_work(videos, tmp_path, options, message):
    assert message in error_of("run", videos, "-o", tmp_path / "out", *options.split())
    assert not (tmp_path / "out").exists()
