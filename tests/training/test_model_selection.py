"""Which checkpoint becomes the backbone, and that the data which chooses it cannot also test it."""

import json
import shutil
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import lemonkit
import miniatures
from commands import TINY_TRAINING, as_options, error_of, files_of, lemon, pretrain, tiny, weights
from labelled_data import write_noisy_classes
from lemonkit._io.images import encode_jpeg
from lemonkit.evaluation import effective_rank_callback
from lemonkit.pipeline import validation_of
from lemonkit.runs import Run
from lemonkit.training import Rank, Validation, ValidationCallbacks, pretrain_backbone
from lemonkit.training.distributed import launch_ranks
from trainings import load_pretraining, prepared_job, spread_of_buffers, validate_in_chunks_of_four

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def start(small_dataset, tmp_path_factory):
    """Return a run, whose export counts as pretrained weights."""
    return pretrain(small_dataset, tmp_path_factory.mktemp("start"), steps=1)


def write_noise(paths):
    rng = np.random.default_rng(0)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_jpeg(rng.integers(0, 256, (32, 32, 3), np.uint8), 90))


def validation_options(folder):
    return ["--validation", "folder", "--validation-data", folder, *as_options(TINY_TRAINING)]


@pytest.mark.parametrize(
    ("ranks", "scores", "best_step"),
    [
        ([9] * 4, [0.3, 0.5, 0.4, 0.2], 2),
        ([9] * 4, [0.5, 0.5, 0.4, 0.2], 0),
        ([9, 12, 8, 3], None, 4),
        ([9, 5, 4, 3], None, 0),
    ],
)
def test_the_backbone_is_the_best_candidate(small_dataset, start, tmp_path, ranks, scores, best_step):
    candidates = []

    def effective_rank(context):
        candidates.append({name: value.clone() for name, value in context.encoder.model.state_dict().items()})
        return ranks[len(candidates) - 1]

    validation = None
    if scores:
        remaining_scores = iter(scores)
        validation = Validation("scripted", 0, [], lambda _: next(remaining_scores))
    pretraining = load_pretraining(tiny(backbone=str(start.last), probes=3))
    run = pretrain_backbone(
        small_dataset, tmp_path, pretraining, ValidationCallbacks(effective_rank, validation), "cpu"
    )

    assert f"step {best_step} of 6" in run.choice.reason
    best = load_file(run.backbone / "model.safetensors")
    torch.testing.assert_close(best, candidates[best_step // 2], atol=0, rtol=0)
    torch.testing.assert_close(weights(run.path), candidates[-1], atol=0, rtol=0)
    torch.testing.assert_close(weights(start.path), candidates[0], atol=0, rtol=0)


def test_a_patient_in_the_validation_data_cannot_test(small_dataset, videos, tmp_path):
    patients = {"validation": ["ali", "berg", "cruz", "diaz"], "test": ["diaz", "egan", "fox", "gill"]}
    paths = []
    for split, names in patients.items():
        for label, name in zip("abab", names, strict=True):
            paths += [tmp_path / split / label / name / f"{number}.jpg" for number in range(2)]
    write_noise(paths)
    validating = validation_options(tmp_path / "validation")
    testing = ["--benchmark", "folder", "--data", tmp_path / "test"]
    refusal = "'diaz' is in the validation data"

    assert refusal in lemon("run", videos, "-o", tmp_path / "out", *validating, *testing, exit_code=1).stderr
    lemon("pretrain", small_dataset.path, "-o", tmp_path / "run", *validating)
    stored = b"".join(files_of(tmp_path / "run").values())
    assert stored
    assert b"diaz" not in stored
    assert refusal in lemon("evaluate", tmp_path / "run/backbone", *testing, exit_code=1).stderr
    lemon("evaluate", tmp_path / "run/backbone", *testing, "--set", "run.case_names_recur=true")


def test_an_image_in_the_validation_data_cannot_test(small_dataset, videos, tmp_path):
    paths = []
    for folder in "train/a", "train/b", "test/a", "test/b":
        paths += [tmp_path / "labelled" / folder / f"{number}.jpg" for number in range(3)]
    write_noise(paths)
    validating = validation_options(tmp_path / "labelled")
    testing = ["--benchmark", "folder", "--data", shutil.copytree(tmp_path / "labelled", tmp_path / "renamed")]

    printed = json.loads(lemon("pretrain", small_dataset.path, "-o", tmp_path / "run", "--json", *validating).stdout)
    scores = {candidate["step"]: candidate["validation"] for candidate in printed["candidates"]}
    assert list(scores) == [0, 6]
    assert scores[printed["chosen_step"]] == max(scores.values())
    assert "cannot also test it" in error_of("evaluate", tmp_path / "run/backbone", *testing)
    assert "cannot also test it" in error_of("run", videos, "-o", tmp_path / "out", *validating, *testing)

    # The last checkpoint was not chosen on these images, so it may be tested on them.
    f1_of_each_head = []
    for score in json.loads(lemon("evaluate", tmp_path / "run/last", *testing, "--json").stdout)["scores"]:
        if score["metric"] == "macro F1":
            [result] = score["backbones"].values()
            f1_of_each_head.append(result["value"])
    assert len(f1_of_each_head) == 2
    assert scores[6] == pytest.approx(np.mean(f1_of_each_head))


def test_two_ranks_share_each_validation_and_get_one_ranks_scores(small_dataset, tmp_path):
    (tmp_path / "folder").mkdir()
    write_noisy_classes(tmp_path / "folder")
    miniatures.masks(tmp_path / "kvasir-seg")
    still = tiny({"head.linear.epochs": 1}, learning_rate=0, head_learning_rate=0, steps=1)

    def jobs(name):
        for benchmark in "folder", "kvasir-seg":
            recipe = lemonkit.load_recipe(settings=still).given(
                validation=benchmark, validation_data=tmp_path / benchmark
            )
            callbacks = ValidationCallbacks(effective_rank_callback(small_dataset, 100, "fp32"), validation_of(recipe))
            yield prepared_job(small_dataset, tmp_path / name / benchmark, still, callbacks=callbacks)

    alone = list(jobs("alone"))
    shared = list(jobs("shared"))
    validate_in_chunks_of_four(alone, tmp_path / "alone/images", Rank(0, 1, torch.device("cpu")))
    resnet = tiny(backbone="timm:test_resnet", steps=2)
    with_norms = prepared_job(
        small_dataset, tmp_path / "resnet", resnet, callbacks=ValidationCallbacks(spread_of_buffers)
    )
    on_each_rank = partial(validate_in_chunks_of_four, shared, tmp_path / "shared/images", uncounted_jobs=[with_norms])
    launch_ranks(on_each_rank, 2, "cpu")

    for (_, run_alone), (_, run_shared) in zip(alone, shared, strict=True):
        for expected, candidate in zip(run_alone.choice.candidates, run_shared.choice.candidates, strict=True):
            assert candidate.model_dump() == pytest.approx(expected.model_dump(), rel=1e-3)
    [total] = [len(log.read_text()) for log in tmp_path.glob("alone/images-*")]
    first, second = (len(log.read_text()) for log in tmp_path.glob("shared/images-*"))
    assert first + second == total
    assert min(first, second) > total / 3
    assert not list(tmp_path.rglob(".validation-*"))
    assert [candidate.effective_rank for candidate in with_norms[1].choice.candidates] == [0, 0, 0]


def test_a_short_training_writes_its_result_alone_and_says_what_it_spent(small_dataset, tmp_path, monkeypatch):
    saved_steps = []
    save = Run.save_candidate
    monkeypatch.setattr(
        Run, "save_candidate", lambda run, step, encoder: saved_steps.append(step) or save(run, step, encoder)
    )
    settings = tiny(checkpoint_minutes=10, probes=3)
    result = lemon("pretrain", small_dataset.path, "-o", tmp_path, "--json", *as_options(settings))
    assert saved_steps == [6]
    assert not list(tmp_path.glob("training/*/checkpoints/*"))
    seconds = json.loads(result.stdout)["seconds"]
    assert 0 == seconds["checkpoints"] < seconds["validations"] < seconds["total"]
    assert f"validations {seconds['validations'] / seconds['total']:.1%} and checkpoints 0.0%" in result.stderr


def test_a_short_training_measures_the_rank_on_all_of_its_frames(small_dataset, tmp_path, monkeypatch):
    """The number of frames caps the effective rank, so on fewer the guard would miss a narrowing."""
    frame_counts = []
    monkeypatch.setattr(
        "lemonkit.evaluation.validation.effective_rank", lambda features: frame_counts.append(len(features)) or 1.0
    )
    selected = small_dataset.rows("selected")
    many_frames = SimpleNamespace(rows=lambda _: np.resize(selected, 1000), images=small_dataset.images)
    max_frames = lemonkit.load_recipe().evaluate.frame_pairs
    callbacks = ValidationCallbacks(effective_rank_callback(many_frames, max_frames, "fp32"))
    pretrain_backbone(small_dataset, tmp_path, load_pretraining(tiny(steps=1)), callbacks, "cpu")
    assert frame_counts == [100, 100]
