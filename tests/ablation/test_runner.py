"""Whole ablations: their scores, the work that their cells have in common, and their stored tables."""

import csv
import json
import shutil

import numpy as np
import pytest

import labelled_data
import lemonkit
from commands import QUICK_EVALUATION, TINY_BACKBONE, evaluate, files_of, lemon, tiny
from labelled_data import LIGHT_RUN, files_with_the_name, load_json, write_grid
from lemonkit.plugins.backbones import Backbone, Encoder

pytestmark = pytest.mark.slow


def test_frozen_cells_equal_single_evaluations_and_pair_with_their_baseline(grid_file, tmp_path, monkeypatch):
    grid = grid_file("""
        baseline = { backbone = "random:test_vit" }
        [grid]
        backbone = ["random:test_vit", "random:test_convnext"]
        label_fraction = [0.3, 1]
        seed = [0, 1]
        """)
    output = tmp_path / "out"
    table = lemonkit.ablate(grid, output)
    rows = {tuple(row.setting[axis] for axis in table.axes): row for row in table.rows if row.metric == "accuracy"}
    assert len(rows) == 8
    changed = rows["random:test_convnext", "linear", 0.3]
    baseline = rows["random:test_vit", "linear", 0.3]

    accuracies = []
    for seed in 0, 1:
        settings = {"seed": seed, "evaluate.label_fraction": 0.3, "evaluate.heads": ["linear"]}
        result = evaluate("folder", tmp_path / "data", settings, "random:test_convnext")
        accuracies.append(result.scores[0].backbones["random:test_convnext"].value)
    assert changed.score.value == pytest.approx(np.mean(accuracies))
    assert changed.change.value == pytest.approx(changed.score.value - baseline.score.value)
    assert changed.change.low < changed.change.value < changed.change.high
    assert changed.change_over_seeds.value == pytest.approx(changed.change.value)
    assert baseline.is_baseline

    convnext = Backbone.named("random:test_convnext").load()
    assert changed.cost.parameters == sum(parameter.numel() for parameter in convnext.parameters())
    assert changed.cost.latency > 0
    assert len(list(output.glob("latency/*"))) == 2, "each architecture is measured once"
    scored_heads = [head for head in table.heads if "/heads/" in head.folder]
    assert len({(output / head.folder / "head.safetensors").read_bytes() for head in scored_heads}) == 8

    written = files_of(output)
    monkeypatch.setattr(Encoder, "embed", lambda *_: pytest.fail("the latency was measured again"))
    monkeypatch.setattr(Encoder, "outputs", lambda *_: pytest.fail("features were computed again"))
    assert "random:test_convnext" in lemon("ablate", grid, "-o", output).stdout
    assert files_of(output) == written
    with (output / "results.csv").open() as file:
        stored = [(float(record["score"]), record["verdict"]) for record in csv.DictReader(file)]
    assert stored == [(round(row.score.value, 5), row.verdict) for row in table.rows]
    assert (output / "results.html").read_text().count("<circle") == 8 + len(table.rows)  # changes, and latencies


def test_intervals_are_paired_so_equal_backbones_differ_by_exactly_nothing(grid_file, tmp_path):
    text = 'baseline.backbone = "random:test_vit"\ngrid.backbone = ["random:test_vit", "timm:test_vit"]'
    rows = lemonkit.ablate(grid_file(text, QUICK_EVALUATION | TINY_BACKBONE), tmp_path / "out").rows
    assert len(rows) == 8
    assert all(row.score.low < row.score.high for row in rows)
    assert {(row.change.low, row.change.high) for row in rows if row.change} == {(0, 0)}


def test_one_test_case_gives_no_verdict(tmp_path):
    labels = labelled_data.write_one_test_case(tmp_path)
    grid = write_grid(tmp_path, 'baseline.head = "knn"\ngrid.backbone = "random:test_vit"', "table", labels)
    table = lemonkit.ablate(grid, tmp_path / "out")
    assert {row.change.verdict for row in table.rows if row.change} == {"not known"}
    for name in "results.md", "results.html":
        assert "no interval)" in (tmp_path / "out" / name).read_text()


def test_pretraining_cells_are_curated_once_and_names_are_escaped(grid_file, videos, tmp_path, monkeypatch):
    shutil.copy(videos / "SMITH_b.mp4", tmp_path)
    text = f"""
        inputs = ["{tmp_path}/SMITH_b.mp4"]
        baseline = {{ objective = "none" }}
        grid = {{ objective = ["none", "dino", "dinov2"], curation = ["full", "=<b>|"], head = "knn" }}
        curation."=<b>|" = {{ without = "trim", settings = {{ curate.select.share = 1.0 }} }}
        """
    batch_sizes = []
    real_embed = Encoder.embed

    def counting_embed(encoder, images):
        if encoder.size == 84:  # the embedder, and not a backbone whose latency is measured
            batch_sizes.append(len(images))
        return real_embed(encoder, images)

    monkeypatch.setattr(Encoder, "embed", counting_embed)
    grid = grid_file(text, QUICK_EVALUATION | tiny())
    table = json.loads(lemon("ablate", grid, "-o", tmp_path / "out", "--json").stdout)
    assert sum(batch_sizes) == 16 + 8  # the storyboard and the frames, once
    assert len(table["rows"]) == 2 * 5
    assert [row["near_duplicates"] for row in table["rows"][:5]] == [None, 0, 0, 0, 0]
    assert len(list(tmp_path.glob("out/training-runs/*/last"))) == 4
    assert "'=<b>|" in (tmp_path / "out/results.csv").read_text()
    assert r"=\<b\>\|" in (tmp_path / "out/results.md").read_text()
    assert "=&lt;b&gt;|" in (tmp_path / "out/results.html").read_text()


def test_each_objective_has_its_views_and_seeds_use_one_teachers_cache(grid_file, videos, tmp_path):
    text = f"""
        inputs = ["{videos}/SMITH_b.mp4"]
        grid = {{ objective = ["dino", "distillation"], head = "linear", seed = [0, 1] }}
        baseline.objective = "dino"
        """
    settings = QUICK_EVALUATION | LIGHT_RUN | {"objective.distillation.teacher": "random:test_convnext"}
    rows = json.loads(lemon("ablate", grid_file(text, settings), "-o", tmp_path / "out", "--json").stdout)["rows"]
    methods = {(row["setting"]["objective"], row["setting"]["augmentation"], row["is_baseline"]) for row in rows}
    assert methods == {("dino", "multicrop", True), ("distillation", "whole-frame", False)}
    assert len(list(tmp_path.glob("out/training-runs/*/last"))) == 4
    assert len(list(tmp_path.glob("out/training-runs/*/teacher-cache"))) == 1


def test_each_comparison_has_a_baseline_and_equal_work_is_done_once(grid_file, videos, tmp_path):
    text = f"""
        inputs = ["{videos}/SMITH_b.mp4"]
        grid = {{ objective = "dino", head = "linear" }}
        comparison.trained = {{ grid.objective = ["none", "dino"], baseline.objective = "none" }}
        comparison.labels = {{ grid.label_fraction = [1, 0.5], baseline.label_fraction = 1 }}
        [comparison.longer]
        grid.objective = ["none", "dino"]
        baseline.objective = "dino"
        settings.pretrain.steps = 3
        """
    command = "ablate", grid_file(text, QUICK_EVALUATION | LIGHT_RUN), "-o", tmp_path / "out", "--json"

    def planned_stages():
        stages = json.loads(lemon(*command, "--dry-run").stdout)
        return [(stage["name"], stage["done"]) for stage in stages if stage["name"] != "tabulate"]

    assert planned_stages() == [("curate", False), ("pretrain", False), ("pretrain", False)]
    assert not (tmp_path / "out").exists()
    rows = [row for row in json.loads(lemon(*command).stdout)["rows"] if row["metric"] == "accuracy"]
    assert [(row["comparison"], row["is_baseline"]) for row in rows] == [
        ("trained", True),
        ("trained", False),
        ("labels", True),
        ("labels", False),
        ("longer", False),
        ("longer", True),
    ]
    assert rows[1]["score"] == rows[2]["score"]
    steps = [load_json(manifest)["recipe"]["steps"] for manifest in tmp_path.glob("out/training-runs/*/run.json")]
    assert sorted(steps) == [2, 3]
    assert planned_stages() == [("curate", True), ("pretrain", True), ("pretrain", True)]
    tables = (tmp_path / "out/results.md").read_text()
    assert "## labels" in tables
    assert tables.count("Scores are means of 1 seed.") == 3, "comparisons may differ in their seeds"

    assert len(list(tmp_path.glob("out/latency/*"))) == 1, "training changes no architecture"
    with (tmp_path / "out/heads.csv").open() as file:
        head = list(csv.DictReader(file))[-1]
    backbone = tmp_path / "out" / head["backbone_folder"]
    arguments = videos / "SMITH_talk.mp4", [tmp_path / "out" / head["folder"]], tmp_path / "predicted"
    assert lemonkit.predict(backbone, *arguments, overlay=False, out_of_body_check=False).frames == 2


def test_backbones_paths_are_stored_as_ids_and_the_tables_of_another_grid_are_kept(tmp_path):
    named_data = labelled_data.write_named_data(tmp_path)
    output = tmp_path / "out"

    def ablate(backbones):
        text = f'baseline.backbone = "{backbones[0]}"\ngrid.backbone = {backbones}'
        return lemonkit.ablate(write_grid(tmp_path, text, "table", named_data / "cases.csv"), output)

    paths = [str(named_data / "first"), str(named_data / "second")]
    table = ablate(paths)
    stored_names = {row["setting"]["backbone"] for row in load_json(output / "results.json")["rows"]}
    assert stored_names == {table.backbone_ids[path] for path in paths}
    first_tables = {path.name: path.read_bytes() for path in output.glob("results.*")}
    assert len(first_tables) == 4
    first_tables["heads.csv"] = (output / "heads.csv").read_bytes()

    ablate(["random:test_convnext"])
    assert {path.name: path.read_bytes() for path in output.glob("earlier/1/*")} == first_tables
    assert files_with_the_name(output) == []


def test_the_videos_of_an_earlier_grid_are_not_trained_on(grid_file, videos, tmp_path):
    def ablate(inputs):
        text = f'inputs = "{inputs}"\nbaseline.head = "knn"\ngrid = {{ objective = "dino", head = "knn" }}'
        return lemonkit.ablate(grid_file(text, QUICK_EVALUATION | LIGHT_RUN), tmp_path / "out")

    (tmp_path / "videos").mkdir()
    shutil.copy(videos / "SMITH_b.mp4", tmp_path / "videos")
    table = ablate(tmp_path / "videos")
    written = files_of(tmp_path / "out")
    with pytest.raises(lemonkit.LemonError, match=r"also holds .*SMITH_b\.mp4"):
        ablate(videos / "SMITH_a.mp4")
    assert files_of(tmp_path / "out") == written
    moved = (tmp_path / "videos").rename(tmp_path / "moved")
    assert ablate(moved) == table
