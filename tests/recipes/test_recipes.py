"""Recipes are layered and checked, can be shown and completed, and drive a dry run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import lemonkit
import miniatures
from commands import QUICK_EVALUATION, as_options, error_of, files_of, lemon, tiny


def test_a_file_changes_adapt_and_settings_change_the_file(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_bytes(b"\xef\xbb\xbf[curate]\r\nfps = 5\r\n[pretrain]\r\nbatch_size = 7\r\nepochs = 9\r\n")
    recipe = lemonkit.load_recipe(file, {"pretrain.epochs": 2}, device="cpu")
    assert (recipe.curate.fps, recipe.curate.tolerance) == (5, 0.5)
    assert (recipe.pretrain.batch_size, recipe.pretrain.epochs, recipe.pretrain.frozen_layers) == (7, 2, 0.8)


def test_steps_follow_the_data_within_bounds():
    plan = lemonkit.load_recipe(settings={"pretrain.objective": "dino"}, device="cpu").pretraining()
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
        ("--set pretrain.objective=dnio", "pretrain.objective: unknown objective 'dnio'; did you mean 'dino'?"),
        ("--set execution.executor=rey", "execution.executor = 'rey': did you mean 'ray'?"),
        ("--set run.benchmark=kvasir", "run.benchmark: unknown benchmark 'kvasir'; did you mean 'kvasir-seg'?"),
        ("--teacher dinov2-huge", "objective.distillation.teacher"),
        ("--teacher dinov2-base --objective dino", "--teacher is for --objective distillation"),
        ("--steps 0", "pretrain.steps = 0"),
        ("--recipe adpat", "did you mean 'adapt'?"),
        ("--device tpu", "no device 'tpu'"),
        ("--benchmark folder", "--data"),
        ("--benchmark folder --data absent", "absent: no such folder or table"),
    ],
)
def test_mistakes_are_refused_before_any_work(videos, tmp_path, options, message):
    assert message in error_of("run", videos, "-o", tmp_path / "out", *options.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["adapt", "realtime", "lemonfm", "endodino-g"])
def test_a_shown_recipe_runs_the_same(name, tmp_path):
    shown = lemon("recipe", "show", name, "--filter", "surgical-share", "--set", "filter.inside.margin=4", "--seed", 3)
    (tmp_path / "shown.toml").write_text(shown.stdout)
    again = lemonkit.load_recipe(tmp_path / "shown.toml")
    meant = lemonkit.load_recipe(name, {"filter.inside.margin": 4, "seed": 3}, filters=["surgical-share"])
    assert again.curation().record() == meant.curation().record()
    assert again.pretraining().record(1000) == meant.pretraining().record(1000)
    assert again.to_toml() == shown.stdout
    assert "least_spread" in shown.stdout


@pytest.mark.slow
def test_a_dry_run_tells_what_is_done_and_writes_nothing(videos, copy, tmp_path):
    for number in range(12):
        miniatures.save(tmp_path / f"data/{number % 2}/p{number // 2}/0.png", miniatures.image_of(number % 2))
    (tmp_path / "mine.toml").write_text(f'[run]\nbenchmark = "folder"\ndata = "{tmp_path}/data"')
    options = ["--recipe", tmp_path / "mine.toml", *as_options(QUICK_EVALUATION | tiny())]

    def done(output, *more):
        before = files_of(tmp_path)
        stages = json.loads(lemon("run", videos, "-o", output, *options, *more, "--dry-run", "--json").stdout)
        assert files_of(tmp_path) == before
        assert [stage["name"] for stage in stages] == ["filter", "select", "pretrain", "evaluate", "evaluate", "report"]
        return "".join(str(int(stage["done"])) for stage in stages)

    assert done(tmp_path / "new") == "000000"
    assert not (tmp_path / "new").exists()
    assert done(copy.parent) == "110000"
    lemon("run", videos, "-o", copy.parent, *options)
    assert done(copy.parent) == "111110"
    assert done(copy.parent, "--steps", 7) == "110100"
    assert done(copy.parent, "--set", "filter.inside.margin=4") == "100100"
    assert done(copy.parent, "--set", "curate.fps=2") == "000100"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("cur", "curate"),
        ("run --recipe endodino-", "endodino-g endodino-l"),
        ("curate --filter ins", "inset inside inside-fast"),
        ("run --set curate.select.sh", "curate.select.share"),
        ("evaluate --benchmark kv", "kvasir-seg"),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""eval "$(_LEMON_COMPLETE=bash_source lemon)"
        COMP_WORDS=(lemon {typed}) COMP_CWORD={len(typed.split())}
        _lemon_completion lemon; echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], text=True, env=environment).strip() == offered
