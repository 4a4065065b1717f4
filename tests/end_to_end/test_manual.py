"""Runs the manual's commands and snippets, page by page, on synthetic files and with tiny networks."""

import itertools
import json
import re
import shlex
import shutil
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image

import lemonkit
import miniatures
from commands import QUICK_EVALUATION, as_options, error_of, lemon, tiny
from lemonkit.ablation.grid import read_comparisons
from lemonkit.cli import main
from lemonkit.dataset import Verdict
from lemonkit.demo.footage import inside, write_video
from lemonkit.recipes import loading, merge
from manual import ROOT, TUTORIALS, blocks_of, commands_in

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]
SMALL = QUICK_EVALUATION | tiny({"filter.resnet-frames": {"size": 32, "epochs": 1}}, steps=2)
SMALL |= {"finetune.least_steps": 2, "head.dpt.epochs": 1, "head.tcn.epochs": 2, "head.linear.epochs": 1}
SMALL_TEACHER = {"distilling.objective.distillation.teacher": "random:test_convnext"}
RECIPES = "adapt", "realtime", "lemonfm"
# These need GPUs, other people's files, servers, workers or hours. Other tests run what they can of them.
ONLY_PARSED = re.compile(
    r"--devices 8|\.pth|evaluate dinov2 |collect|yolo|llm|example|executor ray|--workers"
    r"|lemon review|lemon demo|studies/|m2cai16-tools|benchmarks/|ablation$"
)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """The files that the pages name. The data set has verdicts, and knows the case 007."""
    folder = tmp_path_factory.mktemp("manual")
    for day, tissue in ("monday", inside("fat", 2)), ("tuesday", inside("bowel", 4)):
        (folder / "videos" / day).mkdir(parents=True)
        write_video(folder / f"videos/{day}/a.mp4", [(4, tissue)])
    shutil.copy(folder / "videos/monday/a.mp4", folder / "case.mp4")
    miniatures.save(folder / "videos/videos.json", [{"path": "monday/a.mp4", "case": "007"}])
    for number in range(12):
        name = f"labelled/{['inside', 'outside'][number % 2]}/p{number // 2}/0.png"
        miniatures.save(folder / name, miniatures.image_of(number % 2))
    miniatures.masks(folder / "Kvasir-SEG")
    miniatures.cholec80(folder / "cholec80", frames=True)
    for name in "phase_annotations", "results":
        shutil.copytree(folder / "cholec80/phase_annotations", folder / name)
    Image.fromarray(inside("fat", 1)(0)).save(folder / "frame.jpg")
    np.save(folder / "embeddings.npy", np.random.default_rng(0).standard_normal((1000, 16), np.float32))
    for name in "storyboard", "frames", "detectors":
        miniatures.save(folder / "models" / name / "fold-0", "")

    dataset = lemonkit.curate(folder / "videos", folder / "dataset", table=folder / "videos/videos.json")
    with dataset.review.edit(dataset.videos["video"][0].as_py()) as verdicts:
        verdicts += [Verdict(action="reject", span=(0, 0.5)), Verdict(action="keep", span=(1.5, 4))]
    lemonkit.apply_verdicts(folder / "dataset")
    lemon("pretrain", folder / "dataset", "-o", folder / "run", *as_options(SMALL))
    shutil.copytree(folder / "run", folder / "other-run")
    for name in "dataset", "dataset.private":
        shutil.copytree(folder / name, folder / "out" / name)
    return folder


@pytest.fixture
def small_recipes(monkeypatch):
    read = loading._read_recipe

    def shrunk(name):
        table = read(name)
        return merge(table, {"cpu": merge({}, SMALL | SMALL_TEACHER)}) if name in RECIPES else table

    monkeypatch.setattr(loading, "_read_recipe", shrunk)


def label_picks():
    """Fill in the table of `lemon pick`, as a page asks its reader to."""
    table = Path("to-label/labels.csv")
    if table.exists():
        header, *rows = table.read_text().splitlines()
        rows = [row.replace(",,", f",{'ab'[number % 2]},") for number, row in enumerate(sorted(rows))]
        table.write_text("\n".join([header, *rows]))


def parse(arguments):
    context, command = click.Context(main), main
    while isinstance(command, click.Group) and arguments:
        _, command, arguments = command.resolve_command(context, arguments)
    command.make_context("lemon", arguments)


def follow(page):
    """Save the files that a page shows, and run its commands and snippets in the working folder."""
    for kind, text in reversed(blocks_of(page)):
        if kind == "toml":
            (file := Path("grid.toml" if "baseline" in text else "mine.toml")).write_text(text)
            assert read_comparisons(file, "cpu") if file.stem == "grid" else lemonkit.load_recipe(file)
        elif kind == "csv":
            Path("cases.csv").write_text(text)
    for kind, text in blocks_of(page):
        if kind == "python":
            exec(compile(text, page.name, "exec"), {"__name__": "__main__"})
        for arguments, fails in commands_in(text.replace("-n 100", "-n 12")) if kind == "sh" else []:
            if ONLY_PARSED.search(shlex.join(["lemon", *arguments])):
                parse(arguments)
            elif fails:
                assert error_of(*arguments).strip() in page.read_text()
            else:
                lemon(*arguments)
                label_picks()


@pytest.mark.slow
@pytest.mark.usefixtures("small_recipes")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_a_page_can_be_followed(page, stage, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stage, tmp_path / "here"))
    shutil.rmtree("videos")
    Path("videos").symlink_to(stage / "videos")  # the data set knows them there
    if page.stem == "labelling":  # two rounds of picks need more frames
        lemon("curate", "-o", "dataset", "--set", "curate.fps=5", "--set", "curate.select.duplicate_threshold=1")
    follow(page)


@pytest.mark.slow
def test_the_hand_over_tutorial_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo/synthetic/videos").mkdir(parents=True)
    for name, organ in ("laparoscopy_1", "liver"), ("laparoscopy_2", "fat"), ("colonoscopy", "bowel"):
        write_video(Path(f"demo/synthetic/videos/{name}.mp4"), [(4, inside(organ, 2))])
    follow(TUTORIALS / "hand-over.md")
    [exported] = json.loads(Path("hand-over/export.json").read_text())["videos"]
    sources = lemonkit.open_dataset("archive").sources.to_pylist()
    assert [source["case"] for source in sources if source["video"] == exported] == ["1041"]


@pytest.mark.slow
@pytest.mark.usefixtures("small_recipes")
def test_the_real_time_tutorial_can_be_followed(stage, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "videos", "case.mp4":
        Path(name).symlink_to(stage / name)
    rows = ["path,labels,case,split"]
    for number, (subset, tool) in enumerate(itertools.product(["train", "train", "val", "test"], ["Hook", "Grasper"])):
        miniatures.save(Path(f"labelled/{subset}/{number}.png"), miniatures.image_of(number % 2))
        rows.append(f"{subset}/{number}.png,{tool},v{number // 2},{subset}")
    Path("labelled/tools.csv").write_text("\n".join(rows))
    follow(TUTORIALS / "real-time.md")
    assert re.search(r"grasper: \d\.\d\d\nhook: \d\.\d\d", capsys.readouterr().out)


def test_the_readme_has_its_snippets():
    assert [kind for kind, _ in blocks_of(ROOT / "README.md")] == ["sh", "sh", "python"]
