"""The example plugin, a new one and the first release's, installed by pip into an environment laid over this one."""

import json
import re
import site
import subprocess
import tarfile
import venv
from pathlib import Path

import pytest

import miniatures
from commands import as_options, error_of, lemon, tiny
from lemonkit.demo.footage import recordings, write_video
from manual import TUTORIALS, blocks_of, commands_in

EXAMPLE = Path(__file__).parents[2] / "plugins/lemonkit-example"
RELEASED_EXAMPLE = Path(__file__).parents[1] / "formats/example-plugin-1.tar.xz"
PYTEST = ["-m", "pytest", "--import-mode=importlib", "-c/dev/null", "--noconftest", "-pno:cacheprovider"]


def output_of(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "base.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    return tmp_path / "env/bin/python"


def packages_of(python):
    return {entry["package"] for entry in json.loads(output_of(python, "-m", "lemonkit", "plugins", "--json"))}


@pytest.mark.slow
def test_pip_adds_five_components_that_work_on_two_ranks_and_takes_them_away(python, videos, tmp_path):
    lemon("plugins", "new", "Wet_Lens", "-o", tmp_path / "new")
    assert len(list(tmp_path.glob("new/**/*.py"))) == len(list(EXAMPLE.glob("*/*.py")))
    assert "example" not in "".join(file.read_text() for file in tmp_path.glob("new/*/__init__.py"))
    output_of(python, "-m", "pip", "install", EXAMPLE, tmp_path / "new")
    assert packages_of(python) >= {"lemonkit-example", "lemonkit-wet-lens"}
    assert "20 passed" in output_of(python, *PYTEST, EXAMPLE, tmp_path / "new")

    for number in range(24):
        miniatures.save(tmp_path / f"data/{number % 3}/p{number // 3}/0.png", miniatures.image_of(number % 3))
    components = ["--filter=example-blur", "--augmentation=example-smoke", "--backbone=example-net"]
    components += ["--objective=example-contrast", "--head=example-means"]
    settings = tiny({"curate.embedder": "random:test_vit", "curate.filters": ["picture"]}, devices=2, workers=1)
    arguments = [videos / "SMITH_b.mp4", "-o", tmp_path / "out", *as_options(settings), *components, "--workers=2"]
    printed = output_of(
        python, "-m", "lemonkit", "run", *arguments, "--benchmark=folder", "--data", tmp_path / "data", "--json"
    )
    score = json.loads(printed)["benchmark"]["scores"][0]
    assert score["head"] == "example-means"
    assert score["backbones"]["trained"]["value"] > 0.9
    run, dataset = (
        json.loads((tmp_path / name).read_text())["recipe"] for name in ("out/run.json", "out/dataset/dataset.json")
    )
    for record in run["backbone"], run["augmentation"], run["objective"], dataset["filters"][-1]:
        assert (record["package"], record["version"]) == ("lemonkit-example", "0.1.0")

    output_of(python, "-m", "pip", "uninstall", "--yes", "lemonkit-example")
    assert "lemonkit-example" not in packages_of(python)
    refusal = error_of("evaluate", tmp_path / "out/backbone", "--benchmark=folder", "--data", tmp_path / "data")
    assert "needs the package lemonkit-example 0.1.0" in refusal


@pytest.mark.slow
def test_the_first_releases_example_passes_its_tests_unchanged(python, tmp_path):
    with tarfile.open(RELEASED_EXAMPLE) as archive:
        archive.extractall(tmp_path, filter="data")
    output_of(python, "-m", "pip", "install", tmp_path / "lemonkit-example")
    assert "7 passed" in output_of(python, *PYTEST, tmp_path / "lemonkit-example")


@pytest.mark.parametrize(("name", "cause"), [("../up", "cannot name a package"), ("taken", "already exists")])
def test_a_new_plugin_overwrites_nothing(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lemonkit-taken").mkdir()
    assert cause in error_of("plugins", "new", name)


@pytest.mark.slow
def test_the_plugin_tutorial_can_be_followed(python, tmp_path):
    (tmp_path / "demo/synthetic/videos").mkdir(parents=True)
    for name, shots in recordings().items():
        write_video(tmp_path / f"demo/synthetic/videos/{name}.mp4", shots)
    for kind, text in blocks_of(TUTORIALS / "plugin.md"):
        if file := re.match(r"# (lemonkit-scope/\S+)", text):
            miniatures.save(tmp_path / file[1], text)
        elif kind == "python":
            assert "glare" in output_of(python, "-c", text, cwd=tmp_path)
        elif kind == "sh":
            if text.startswith("pip"):
                output_of(python, "-m", *text.splitlines()[0].split(), cwd=tmp_path)
            for arguments, _ in commands_in(text):
                output_of(python, "-m", "lemonkit", *arguments, cwd=tmp_path)
    [log] = tmp_path.glob("scope-run/training/*/metrics.jsonl")
    first, *_, last = map(json.loads, log.read_text().splitlines())
    assert last["loss"] < first["loss"]
