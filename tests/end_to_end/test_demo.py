"""The demo, with two steps of training."""

import json
from pathlib import Path

import pytest

from commands import as_options, lemon


@pytest.mark.slow
def test_the_demo_curates_trains_and_scores_its_synthetic_footage(tmp_path):
    settings = {"pretrain.probes": 1, "evaluate.frame_pairs": 8}
    result = lemon("demo", "-o", tmp_path, "--steps", 2, *as_options(settings), "--json")
    outcome = json.loads(result.stdout)
    files = {Path(file["path"]).stem: file for file in outcome["dataset"]["files"]}
    assert files.pop("lecture")["rejected"] == "not-endoscopy"
    assert len(files) == 3
    assert all(file["sampled"] / 2 < file["kept"] < file["sampled"] for file in files.values())
    assert outcome["benchmark"]["scores"]
    for score in outcome["benchmark"]["scores"]:
        start, trained = (score["backbones"][name]["value"] for name in ("starting", "trained"))
        assert score["baseline"] < start < 0.9  # the task leaves room for a gain
        assert score["change"]["value"] == trained - start
    assert outcome["benchmark"]["near_duplicates"]["trained"] == 0
    assert "The method is distillation" in result.stderr
    assert "Synthetic" in result.stderr
    assert "Synthetic" in (tmp_path / "report.html").read_text()
