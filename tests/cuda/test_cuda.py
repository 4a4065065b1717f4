"""Training on a GPU. These need neither FFmpeg nor a download, since the data set is a stored, synthetic one."""

import pytest
import torch
import torch.distributed as dist

from commands import pretrain, tiny
from lemonkit.errors import LemonError
from lemonkit.training import run_training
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
