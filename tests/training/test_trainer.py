"""The training loop and its step, on one rank."""

import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional

from commands import TINY_TRAINING, error_of, files_of, lemon, pretrain, tiny, weights
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.training import Learner
from lemonkit.runs import Run
from lemonkit.training import Batch, BatchLoader, TrainerOptions, TrainingJob, ValidationCallbacks, run_training
from trainings import assert_weights_close, losses, pretrain_arguments

pytestmark = pytest.mark.slow

# KoLeo, Sinkhorn-Knopp and a warm centre's first value each depend on how a batch is split.
SPLIT_FREE = {"objective.dino.koleo": 0, "objective.dino.balancing": "centring", "objective.dino.warm_centre": False}


@dataclass(frozen=True)
class BlackOrWhite(BatchLoader):
    sample_count = 2

    def make_batch(self, draws):
        labels = torch.tensor([self.sample_index(draw) for draw in draws])
        images = (255 * labels).byte().view(-1, 1, 1, 1).expand(-1, 3, 32, 32)
        return Batch([images, labels])

    def preview(self, draw):
        return [np.zeros((32, 32, 3), np.uint8)] * 2


class Classifier(Learner):
    def __init__(self, encoder):
        super().__init__()
        self.student = encoder
        self.head = torch.nn.Linear(encoder.dimensions, 2)

    def forward(self, views, progress):
        images, labels = views
        return {"loss": functional.cross_entropy(self.head(self.student(images)), labels)}


def test_it_trains_a_model_that_is_no_pretraining_method(tmp_path):
    optimisation = {"batch_size": 4, "learning_rate": 3e-3, "weight_decay": 0, "gradient_clip": 1, "warmup": 0}
    execution = {"devices": 1, "parallel": "ddp", "accumulation": 1, "activation_checkpointing": False}
    execution |= {"compile": False, "workers": 0, "checkpoint_minutes": 10, "precision": "fp32", "probes": 1}
    job = TrainingJob(
        build_encoder=Backbone.named("random:test_vit", {"random": {"size": 32}}).load,
        build_learner=Classifier,
        loader=BlackOrWhite(batch_size=4, seed=0),
        steps=10,
        options=TrainerOptions.parse(optimisation | execution),
        seed=0,
        callbacks=ValidationCallbacks(effective_rank=None),
    )
    run = Run(tmp_path, "black or white", {"steps": 10}, [])
    run_training(job, run, "cpu")
    assert losses(run)[-1] < losses(run)[0] / 5
    assert run.is_exported
    assert run.choice.chosen.step == 10


def test_frozen_layers_stay_and_the_others_learn(small_dataset, tmp_path):
    start = weights(pretrain(small_dataset, tmp_path / "start", learning_rate=0, steps=1).path)
    trained = weights(pretrain(small_dataset, tmp_path / "trained").path)
    assert torch.equal(start["cls_token"], trained["cls_token"])
    assert torch.equal(start["blocks.0.attn.qkv.weight"], trained["blocks.0.attn.qkv.weight"])
    assert not torch.equal(start["blocks.5.attn.qkv.weight"], trained["blocks.5.attn.qkv.weight"])


@pytest.mark.parametrize(("frozen_for", "stay"), [(1, True), (0.5, False)])
def test_parameters_that_the_learner_freezes_do_not_move(small_dataset, tmp_path, frozen_for, stay):
    run = pretrain(small_dataset, tmp_path, {"objective.dino.prototypes_held": frozen_for})
    [file] = run.checkpoints.glob("*/rank-0.safetensors")
    saved = load_file(file)
    assert torch.equal(saved["learner/student_head.prototypes"], saved["learner/teacher_head.prototypes"]) == stay


@pytest.mark.parametrize(
    ("drop_path", "change"), [(0, {"accumulation": 2}), (0.3, {"activation_checkpointing": True})], ids=str
)
def test_saving_memory_changes_no_result(small_dataset, tmp_path, drop_path, change):
    plain = pretrain(small_dataset, tmp_path / "plain", SPLIT_FREE, drop_path=drop_path)
    frugal = pretrain(small_dataset, tmp_path / "frugal", SPLIT_FREE, drop_path=drop_path, **change)
    assert_weights_close(frugal, plain, 1e-4)


def test_bf16_follows_fp32(small_dataset, tmp_path):
    [fp32] = pretrain(small_dataset, tmp_path, objective="dinov2", precision="fp32", steps=1).metrics()
    [bf16] = pretrain(small_dataset, tmp_path, objective="dinov2", precision="bf16", steps=1).metrics()
    assert bf16["dino"] != fp32["dino"]
    assert bf16["dino"] == pytest.approx(fp32["dino"], rel=0.02)


@pytest.mark.parametrize(
    ("method", "most_graphs"),
    [
        ({"objective": "dinov2"}, 11),
        # Its 12 blocks have four widths, and keep different numbers of samples.
        ({"backbone": "timm:convnext_atto", "batch_size": 16}, 14),
    ],
    ids=["vit", "convnext"],
)
def test_compiled_blocks_and_losses_follow_the_plain_ones(small_dataset, tmp_path, monkeypatch, method, most_graphs):
    """The tracer runs, and the graphs are counted. Generating their code takes minutes, so the CUDA tests do that.

    The compiled training is also sharded and checkpoints its activations, since all three wrap the same blocks.
    """
    graphs = []
    real_compile = torch.compile

    def record_graph(graph, _inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda model, **options: real_compile(model, backend=record_graph, **options))
    settings = tiny(drop_path=0.4, frozen_layers=0.0, **method)
    plain = pretrain(small_dataset, tmp_path / "plain", settings)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", (tmp_path / "rendezvous").as_uri(), rank=0, world_size=1)
    try:
        wrapping = {"compile": True, "activation_checkpointing": True, "parallel": "fsdp"}
        compiled = pretrain(small_dataset, tmp_path / "compiled", settings, **wrapping)
    finally:
        dist.destroy_process_group()
    assert_weights_close(compiled, plain, 1e-5)
    assert 3 < len(graphs) <= most_graphs  # not one for each block, nor for each step


def test_it_needs_no_sources_table_and_logs_to_tensorboard(small_dataset, tmp_path):
    anonymous = shutil.copytree(small_dataset.path, tmp_path / "dataset", ignore=shutil.ignore_patterns("sources.*"))
    run = pretrain(anonymous, tmp_path / "run")
    events = EventAccumulator(str(run.tensorboard)).Reload().Scalars("train/loss")
    assert len(events) == 6
    assert [event.value for event in events] == losses(run)


def test_other_options_destroy_no_earlier_training(small_dataset, tmp_path):
    first = files_of(pretrain(small_dataset, tmp_path).backbone)
    assert files_of(pretrain(small_dataset, tmp_path, steps=3).backbone) != first
    assert "up to date" in lemon(*pretrain_arguments(small_dataset, tmp_path, TINY_TRAINING)).stderr
    assert files_of(tmp_path / "backbone") == first


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pretrain.learning_rate": 1e30, "pretrain.probes": 1}, "not finite at step"),
        ({"objective.dino.teacher_temperature": 5, "pretrain.collapse_patience": 4}, "the same flat target; lower"),
    ],
)
def test_a_failing_run_stops_with_its_cause_and_exports_nothing(small_dataset, tmp_path, settings, cause):
    assert cause in error_of(*pretrain_arguments(small_dataset, tmp_path, tiny(settings)))
    assert not (tmp_path / "backbone").exists()


def test_no_collapse_is_counted_during_the_grace(small_dataset, tmp_path):
    flat = tiny({"objective.dino.teacher_temperature": 5}, collapse_patience=2, collapse_grace=3)
    assert "collapsed, at step 5" in error_of(*pretrain_arguments(small_dataset, tmp_path, flat))
