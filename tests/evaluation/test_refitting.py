"""Heads that are refitted on all the labels: what they learn from, and when they are made."""

import numpy as np
import pytest

import lemonkit
from commands import evaluate
from labelled_data import LINEAR_ONLY, primary_estimates
from lemonkit.builtin.heads.linear import LinearProbe
from lemonkit.evaluation import BackboneUnderTest, BenchmarkData, evaluate_backbones, is_evaluated, load_head
from lemonkit.evaluation.head_inputs import SegmentationInputs
from lemonkit.evaluation.refitting import _most_chosen_variant
from lemonkit.plugins import Benchmark, Head, LabelledImages, Task


class ThreeSplits(Benchmark):
    """Reads `two_classes`, and splits its images 8/4/4. Only test images have a third class, and one has no label."""

    def load(self, folder):
        paths = sorted(folder.glob("*/*/*.png"), key=lambda path: path.parent.name)
        labels = np.eye(3, dtype=bool)[[0, 1] * 6 + [0, 2] * 2]
        labels[14] = False
        rows = np.arange(16)
        task = Task("colour", ["a", "b", "c"], labels, multilabel=False)
        return LabelledImages(paths, rows // 2, [(rows[:8], rows[12:])], [task], "8/4/4", validation=[rows[8:12]])


@pytest.fixture
def fits(monkeypatch):
    """Record the number of images and the `c` of each fit of the linear head."""
    calls = []
    real_fit = LinearProbe.fit

    def recording_fit(head, features, labels, multilabel):
        calls.append((len(features), head.c))
        return real_fit(head, features, labels, multilabel)

    monkeypatch.setattr(LinearProbe, "fit", recording_fit)
    return calls


def test_the_refitted_head_learns_every_label_with_the_chosen_variant_and_changes_no_score(
    two_classes, tmp_path, fits, monkeypatch
):
    validation_scores = iter([0, 0, 1, 0])
    monkeypatch.setattr("lemonkit.evaluation.head_training.validation_score", lambda *_: next(validation_scores))
    without = evaluate(ThreeSplits(), two_classes, {"evaluate.refit": False}, output=tmp_path)
    assert [count for count, _ in fits] == [8] * 4
    assert not (tmp_path / "refitted-heads").exists()

    fits.clear()
    for _ in range(2):
        assert evaluate(ThreeSplits(), two_classes, output=tmp_path) == without
    assert fits == [(15, 0.001)]
    assert not (tmp_path / "earlier").exists()
    assert [folder.name for folder in tmp_path.glob("refitted-heads/*/*")] == ["colour-linear"]
    for kind, is_refitted in ("heads", False), ("refitted-heads", True):
        head = load_head(tmp_path / kind / "three-splits/colour-linear")
        knows_third_class = bool(head.network.layer.weight[2].any())
        assert (head.refitted, knows_third_class) == (is_refitted, is_refitted)


def test_only_the_stored_backbones_heads_are_refitted(two_classes, tmp_path, fits):
    recipe = lemonkit.load_recipe(settings=LINEAR_ONLY)
    evaluation = recipe.evaluation()
    backbones = [BackboneUnderTest(name, recipe.backbone_named(f"random:{name}")) for name in ("test_vit", "test_vit2")]
    benchmark = BenchmarkData(ThreeSplits(), two_classes)
    evaluate_backbones(backbones, benchmark, evaluation, tmp_path)
    evaluate_backbones(backbones[1:], benchmark, evaluation, store=lambda *_: None)
    assert {count for count, _ in fits} == {8}

    evaluate_backbones(backbones, benchmark, evaluation, tmp_path, store=lambda *_: None)
    is_done = [is_evaluated(tested.backbone, benchmark, evaluation, tmp_path, True) for tested in backbones]
    assert is_done == [False, True]


def test_a_fraction_of_the_labels_refits_nothing_and_leaves_no_outdated_head(two_classes, tmp_path, capsys):
    evaluate(ThreeSplits(), two_classes, LINEAR_ONLY, output=tmp_path)
    assert f"Predict with those in {tmp_path / 'refitted-heads'}" in capsys.readouterr().err.replace("\n", "")
    evaluate(ThreeSplits(), two_classes, LINEAR_ONLY | {"evaluate.label_fraction": 0.5}, output=tmp_path)
    assert not list(tmp_path.glob("refitted-heads/*/*"))
    assert load_head(tmp_path / "earlier/1/refitted-heads/three-splits/colour-linear").refitted


@pytest.mark.slow
def test_a_segmenter_is_refitted_on_every_image_for_the_chosen_epochs(kvasir_seg, tmp_path, monkeypatch):
    images_by_epoch = []
    real_batches = SegmentationInputs.batches

    def recording_batches(inputs, rows, batch_size, rng):
        images_by_epoch.append(len(rows))
        return real_batches(inputs, rows, batch_size, rng)

    falling_scores = iter(range(0, -100, -1))
    monkeypatch.setattr(SegmentationInputs, "batches", recording_batches)
    monkeypatch.setattr("lemonkit.evaluation.head_training.validation_score", lambda *_: next(falling_scores))
    result = evaluate("kvasir-seg", kvasir_seg, LINEAR_ONLY, output=tmp_path)
    [chosen] = primary_estimates(result)["polyp", "linear"].chosen
    assert images_by_epoch.count(20) == chosen["epoch"] < 10
    assert load_head(tmp_path / "refitted-heads/kvasir-seg/polyp-linear").segments


class AroundTheDefault(Head):
    k: int = 2

    def variants(self):
        return [self.with_options(k=k) for k in (1, 2, 3)]


@pytest.mark.parametrize(
    ("choices", "num_validated", "k"),
    [([], 0, 1), ([{"k": 3}], 1, 3), ([{"k": 3}], 3, 2), ([{"k": 3}, {"k": 1}, {"k": 3}], 4, 3)],
)
def test_the_variant_of_most_folds_is_refitted(choices, num_validated, k):
    assert _most_chosen_variant(AroundTheDefault(), choices, num_validated).k == k
