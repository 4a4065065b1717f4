"""Training on a GPU. These need neither FFmpeg nor a download: the data set is a stored, synthetic one."""

import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import lemonkit
from commands import pretrain, tiny, weights
from lemonkit.training import Probes, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = {"device": "cuda"}
# Every patch hidden leaves nothing to a device's own random numbers.
NO_CHANCE = {"pretrain.objective": "dinov2", "objective.dinov2.masked_share": 1, "objective.dinov2.mask_extent": [1, 1]}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parents[1] / "formats/format-1.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return lemonkit.open_dataset(next(folder.rglob("dataset.json")).parent)


def losses(run):
    return [entry["loss"] for entry in run.metrics()]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.003), ("bf16", 0.03)])
def test_losses_follow_the_cpus(dataset, tmp_path, precision, tolerance):
    on_gpu = pretrain(dataset, tmp_path / "gpu", NO_CHANCE | CUDA, precision=precision, workers=2)
    assert losses(on_gpu) == pytest.approx(losses(pretrain(dataset, tmp_path / "cpu", NO_CHANCE)), rel=tolerance)


@pytest.mark.parametrize("balancing", ["centring", "sinkhorn"])
def test_compiled_and_checkpointed_follows_plain(dataset, tmp_path, balancing):
    settings = CUDA | {"pretrain.objective": "dinov2", "objective.dinov2.balancing": balancing}
    compiled = pretrain(dataset, tmp_path / "compiled", settings, compile=True, activation_checkpointing=True)
    assert losses(compiled) == pytest.approx(losses(pretrain(dataset, tmp_path / "plain", settings)), rel=1e-3)


def test_a_resumed_run_follows_the_uninterrupted_one(dataset, tmp_path):
    settings = tiny(CUDA, objective="dinov2", augmentation="lemonfm", precision="bf16", drop_path=0.2, probes=2)
    plan, calls = lemonkit.load_recipe(settings=settings).pretraining(), iter([1, 1])
    with pytest.raises(StopIteration):
        train(dataset, tmp_path / "resumed", plan, Probes(lambda _: next(calls)), "cuda")
    resumed = train(dataset, tmp_path / "resumed", plan, Probes(lambda _: 2), "cuda")
    assert [candidate.effective_rank for candidate in resumed.choice.candidates] == [1, 1, 2]
    assert losses(resumed) == pytest.approx(losses(pretrain(dataset, tmp_path / "whole", settings)), rel=1e-3)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_one_nccl_rank_matches_none(dataset, tmp_path, monkeypatch, parallel):
    plan = lemonkit.load_recipe(settings=tiny(NO_CHANCE | CUDA, accumulation=2, compile=True)).pretraining()
    train(dataset, tmp_path / "plain", plan, Probes(lambda _: 1), "cuda")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", (tmp_path / "meeting").as_uri(), rank=0, world_size=1)
    try:
        plan = replace(plan, options=plan.options.model_copy(update={"parallel": parallel}))
        train(dataset, tmp_path / parallel, plan, Probes(lambda _: 1), "cuda")
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close(weights(tmp_path / parallel), weights(tmp_path / "plain"), atol=3e-4, rtol=0)


def test_running_out_of_memory_names_the_remedies(dataset, tmp_path):
    huge = {"objective.dino.prototypes": 1 << 22, "augmentation.multicrop.local_views": 256}
    with pytest.raises(lemonkit.LemonError, match=r"out of memory; raise pretrain\.accumulation"):
        pretrain(dataset, tmp_path, CUDA | huge, batch_size=128)
