"""Neither damage to the cache nor a changed metric gives a wrong score."""

import shutil
from dataclasses import replace

import pytest

from commands import evaluate, files_of
from labelled_data import DAMAGES, LINEAR_ONLY, zero_a_block
from lemonkit.plugins import registry
from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.metrics import Metric

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def evaluated(two_classes, tmp_path_factory):
    """Return the output folder and the result of an evaluation."""
    output = tmp_path_factory.mktemp("evaluated") / "out"
    return output, evaluate("folder", two_classes, LINEAR_ONLY, output=output)


def delete_scores(output):
    """Make the next evaluation use the cached features and backbones."""
    score_files = list(output.glob("evaluation/*/scores.json"))
    assert score_files
    for file in score_files:
        shutil.rmtree(file.parent)


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "pattern",
    ["*.npy", "*/scores.json", "*/checksums.json", "*/head/head.safetensors", "*/head/head.json", "*/ref*/head.json"],
)
def test_a_damaged_cache_is_named_and_computed_again(evaluated, two_classes, tmp_path, capsys, pattern, damage):
    intact_output, expected = evaluated
    output = shutil.copytree(intact_output, tmp_path / "out")
    [file] = output.glob(f"evaluation/{pattern}")
    file.write_bytes(damage(file.read_bytes()))
    if file.suffix == ".npy":
        delete_scores(output)
    assert evaluate("folder", two_classes, LINEAR_ONLY, output=output) == expected
    assert "damaged, so it is computed again" in capsys.readouterr().err
    assert files_of(output) == files_of(intact_output)


@pytest.mark.parametrize(
    ("pattern", "finetune"),
    [("out/evaluation/*-1.npy", False), ("out/evaluation/tuned-*/backbone/model.safetensors", True)],
)
def test_damaged_maps_and_fine_tuned_weights_are_made_again(kvasir_seg, tmp_path, pattern, finetune):
    settings = LINEAR_ONLY | {"evaluate.finetune": finetune, "head.linear.epochs": 1}
    expected = evaluate("kvasir-seg", kvasir_seg, settings, output=tmp_path / "out")
    [file] = tmp_path.glob(pattern)
    intact = file.read_bytes()
    file.write_bytes(zero_a_block(intact))
    if finetune:
        [jpegs] = tmp_path.glob("out.private/evaluation/pictures-*/jpegs")
        jpegs.write_bytes(zero_a_block(jpegs.read_bytes()))
    delete_scores(tmp_path / "out")
    assert evaluate("kvasir-seg", kvasir_seg, settings, output=tmp_path / "out") == expected
    assert file.read_bytes() == intact


def test_a_cached_result_equals_a_computed_one(evaluated, two_classes, tmp_path):
    intact_output, expected = evaluated
    output = shutil.copytree(intact_output, tmp_path / "out")
    assert evaluate("folder", two_classes, LINEAR_ONLY, output=output) == expected


def test_a_metric_with_other_options_or_other_code_is_computed_again(evaluated, two_classes, tmp_path, monkeypatch):
    def last_value(settings):
        result = evaluate("folder", two_classes, LINEAR_ONLY | settings, output=output)
        return result.scores[-1].backbones["random:test_vit"].value

    output = shutil.copytree(evaluated[0], tmp_path / "out")
    monkeypatch.setattr(Encoder, "outputs", lambda *_: pytest.fail("features were computed again"))

    class Constant(Metric):
        value: float = 0.25

        def score(self, labels, scores):
            return self.value

    assert last_value({"evaluate.metrics": [Constant()]}) == 0.25
    assert last_value({"evaluate.metrics": [Constant(value=0.5)]}) == 0.5
    assert last_value({"evaluate.metrics": ["constant"], "metric.constant.value": 0.75}) == 0.75

    class Constant(Metric):
        value: float = 0.25

        def score(self, labels, scores):
            return -self.value

    assert last_value({"evaluate.metrics": [Constant()]}) == -0.25


@pytest.mark.parametrize(("name", "num_fine_tunings"), [("accuracy", 2), ("macro F1", 4)])
def test_a_new_version_of_a_tasks_metric_is_scored_again_and_if_primary_fine_tuned_again(
    two_classes, tmp_path, monkeypatch, name, num_fine_tunings
):
    settings = LINEAR_ONLY | {"evaluate.finetune": True}
    evaluate("folder", two_classes, settings, output=tmp_path / "out")
    entries = [replace(entry, version="2") if entry.name == name else entry for entry in registry().entries]
    monkeypatch.setattr(registry(), "entries", entries)
    evaluate("folder", two_classes, settings, output=tmp_path / "out")
    assert len(list(tmp_path.glob("out/evaluation/*/scores.json"))) == 2
    assert len(list(tmp_path.glob("out/evaluation/tuned-*"))) == num_fine_tunings
