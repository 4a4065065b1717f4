"""Training, evaluation and prediction on a GPU. All data is synthetic, and needs neither FFmpeg nor a download."""

import csv
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist

import lemonkit
import miniatures
from commands import QUICK_EVALUATION, evaluate, pretrain, tiny
from failing_ranks import MAX_SECONDS, fail_on_rank_1, seconds_since
from labelled_data import write_two_classes
from lemonkit._nn.devices import choose_device, has_fast_bf16
from lemonkit.errors import LemonError
from lemonkit.training import run_training
from lemonkit.training.distributed import launch_ranks
from lemonkit.training.trainer import TrainingStoppedError
from trainings import (
    CACHED_DISTILLATION,
    DINOV2_WITHOUT_RANDOM_MASKS,
    VisibleDistillation,
    assert_samples_are_described_truly,
    assert_weights_close,
    distillation,
    losses,
    prepared_job,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
CUDA = {"device": "cuda"}


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.003), ("bf16", 0.03)])
def test_losses_follow_the_cpus(small_dataset, tmp_path, precision, tolerance):
    on_cpu = pretrain(small_dataset, tmp_path / "cpu", DINOV2_WITHOUT_RANDOM_MASKS)
    on_gpu = pretrain(
        small_dataset, tmp_path / "gpu", DINOV2_WITHOUT_RANDOM_MASKS | CUDA, precision=precision, workers=2
    )
    assert losses(on_gpu) == pytest.approx(losses(on_cpu), rel=tolerance)


def test_a_teacher_and_the_samples_description_reach_the_gpu(small_dataset, tmp_path):
    on_cpu = pretrain(small_dataset, tmp_path / "cpu", distillation())
    objective = VisibleDistillation(sample_log=str(tmp_path))
    on_gpu = pretrain(small_dataset, tmp_path / "gpu", distillation(objective) | CUDA, accumulation=2)
    assert losses(on_gpu) == pytest.approx(losses(on_cpu), rel=0.01)
    assert_samples_are_described_truly(small_dataset, tmp_path / "rank-0.jsonl", count=6 * 4)


@pytest.mark.parametrize("student", ["timm:test_vit", "timm:test_convnext"])
def test_distillation_in_bf16_starts_as_on_the_cpu(small_dataset, tmp_path, student):
    """The devices draw other crops and patches, so the losses are only near each other."""
    on_cpu = pretrain(small_dataset, tmp_path / "cpu", CACHED_DISTILLATION, backbone=student)
    on_gpu = pretrain(small_dataset, tmp_path / "gpu", CACHED_DISTILLATION | CUDA, backbone=student, precision="bf16")
    assert not on_gpu.output_cache.exists()
    assert sum(losses(on_gpu)) == pytest.approx(sum(losses(on_cpu)), rel=0.5)


@pytest.mark.parametrize("balancing", ["centring", "sinkhorn"])
def test_compiled_and_checkpointed_follows_plain(small_dataset, tmp_path, balancing):
    settings = CUDA | {"pretrain.objective": "dinov2", "objective.dinov2.balancing": balancing}
    plain = pretrain(small_dataset, tmp_path / "plain", settings)
    compiled = pretrain(small_dataset, tmp_path / "compiled", settings, compile=True, activation_checkpointing=True)
    assert losses(compiled) == pytest.approx(losses(plain), rel=1e-3)


@pytest.mark.parametrize(("backbone", "objective"), [("timm:test_vit", "dinov2"), ("timm:test_convnext", "dino")])
def test_the_papers_compiled_step_follows_plain(small_dataset, tmp_path, backbone, objective):
    settings = tiny(CUDA, backbone=backbone, objective=objective, precision="bf16", drop_path=0.4, frozen_layers=0)
    plain = pretrain(small_dataset, tmp_path / "plain", settings)
    with torch._inductor.config.patch(fallback_random=True):  # so that both drop the same samples
        compiled = pretrain(small_dataset, tmp_path / "compiled", settings, compile=True)
    assert losses(compiled) == pytest.approx(losses(plain), rel=0.03)


def test_a_resumed_run_follows_the_uninterrupted_one(small_dataset, tmp_path):
    settings = tiny(CUDA, objective="dinov2", augmentation="lemonfm", precision="bf16", drop_path=0.2, probes=2)
    with pytest.raises(TrainingStoppedError, match="with step 3 saved"):
        run_training(*prepared_job(small_dataset, tmp_path / "resumed", settings, stop_midway=True), "cuda")
    resumed = pretrain(small_dataset, tmp_path / "resumed", settings)
    assert [candidate.effective_rank for candidate in resumed.choice.candidates[:2]] == [1, 1]
    uninterrupted = pretrain(small_dataset, tmp_path / "uninterrupted", settings)
    assert losses(resumed) == pytest.approx(losses(uninterrupted), rel=1e-3)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_one_nccl_rank_matches_none(small_dataset, tmp_path, monkeypatch, parallel):
    settings = tiny(DINOV2_WITHOUT_RANDOM_MASKS | CUDA, accumulation=2, compile=True)
    plain = pretrain(small_dataset, tmp_path / "plain", settings)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", (tmp_path / "rendezvous").as_uri(), rank=0, world_size=1)
    try:
        in_group = pretrain(small_dataset, tmp_path / parallel, settings, parallel=parallel)
    finally:
        dist.destroy_process_group()
    assert_weights_close(in_group, plain, 3e-4)


def test_running_out_of_memory_names_the_remedies(small_dataset, tmp_path):
    huge = {"objective.dino.prototypes": 1 << 22, "augmentation.multicrop.local_views": 256}
    with pytest.raises(LemonError, match=r"out of memory; raise pretrain\.accumulation"):
        pretrain(small_dataset, tmp_path, CUDA | huge, batch_size=128)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Return a folder with a miniature of each benchmark, by its name."""
    folder = tmp_path_factory.mktemp("labelled")
    write_two_classes(folder / "folder")
    miniatures.masks(folder / "kvasir-seg")
    miniatures.cholec80(folder / "cholec80", frames=True)
    return folder


def values(result):
    return [estimate.value for score in result.scores for estimate in score.backbones.values()]


def test_the_gpu_is_chosen():
    assert choose_device("auto") == "cuda"


def test_evaluation_follows_the_cpus_and_caches_its_features_apart(labelled, tmp_path):
    on_cpu = evaluate("folder", labelled / "folder", output=tmp_path)
    cached = set(tmp_path.glob("evaluation/*.npy"))
    on_gpu = evaluate("folder", labelled / "folder", CUDA, output=tmp_path)
    assert values(on_gpu) == pytest.approx(values(on_cpu), abs=0.1)
    assert (set(tmp_path.glob("evaluation/*.npy")) > cached) == has_fast_bf16(torch.device(CUDA["device"]))


def test_every_head_trains_and_predicts_as_on_the_cpu(labelled, tmp_path):
    for benchmark, heads in ("cholec80", ["linear", "tcn", "pooled"]), ("kvasir-seg", ["dpt"]):
        settings = CUDA | {"evaluate.heads": heads, "evaluate.refit": False}
        evaluate(benchmark, labelled / benchmark, settings, output=tmp_path)
    heads = sorted(tmp_path.glob("heads/*/*"))
    frames = labelled / "cholec80/frames/video80"

    def chances_and_features(settings, output):
        recipe = lemonkit.load_recipe(settings=QUICK_EVALUATION | settings)
        lemonkit.predict("random:test_vit", frames, heads, output / "p", recipe, batch_size=4, out_of_body_check=False)
        lemonkit.embed("random:test_vit", frames, output / "e", recipe)
        with (output / "p/frames.csv").open() as file:
            chances = [[float(row[key]) for key in row if ": " in key] for row in csv.DictReader(file)]
        return np.array(chances), np.load(output / "e/features.npy")

    cpu_chances, cpu_features = chances_and_features({}, tmp_path / "cpu")
    chances, features = chances_and_features(CUDA, tmp_path / "gpu")
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, cpu_features, atol=0.1)
    assert abs(chances - cpu_chances).mean() < 0.02


def test_fine_tuning_with_checkpointed_activations_follows_the_cpus(labelled):
    settings = {"evaluate.heads": ["boosted"], "evaluate.finetune": True, "pretrain.workers": 0}
    on_cpu = evaluate("kvasir-seg", labelled / "kvasir-seg", settings)
    frugal = {"pretrain.activation_checkpointing": True, "pretrain.precision": "auto"}
    on_gpu = evaluate("kvasir-seg", labelled / "kvasir-seg", settings | frugal | CUDA)
    assert values(on_gpu) == pytest.approx(values(on_cpu), abs=0.15)


@needs_two_gpus
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_gpus_train_and_validate_as_one_does(small_dataset, labelled, tmp_path, parallel):
    rank_free = {"objective.dinov2.koleo": 0, "objective.dinov2.warm_centre": False}
    validation = {"run.validation": "folder", "run.validation_data": str(labelled / "folder")}
    settings = tiny(DINOV2_WITHOUT_RANDOM_MASKS | rank_free | validation | CUDA, probes=2, workers=0)
    alone = pretrain(small_dataset, tmp_path / "alone", settings)
    shared = pretrain(small_dataset, tmp_path / "shared", settings, devices=2, parallel=parallel)
    assert losses(shared) == pytest.approx(losses(alone), rel=0.003)
    for candidate, expected in zip(shared.choice.candidates, alone.choice.candidates, strict=True):
        assert candidate.model_dump() == pytest.approx(expected.model_dump(), rel=0.1)


@needs_two_gpus
@pytest.mark.parametrize(("failure", "message"), [("error", "shard-7.tar is damaged"), ("killed", "rank 1 .* SIGKILL")])
def test_a_failure_ends_a_rank_that_waits_in_nccl(tmp_path, failure, message):
    with pytest.raises(LemonError, match=message):
        launch_ranks(partial(fail_on_rank_1, failure, "collective", tmp_path / "clock"), 2, CUDA["device"])
    assert seconds_since(tmp_path / "clock") < MAX_SECONDS
