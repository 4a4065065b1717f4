"""Fine-tuning, and what it leaves on disk."""

import json

import pytest
import torch
from safetensors.torch import load_file

import lemonkit
from commands import QUICK_EVALUATION, as_options, error_of, evaluate, lemon
from labelled_data import LINEAR_ONLY, stored_images
from lemonkit.evaluation.finetuning import SupervisedLearner

pytestmark = pytest.mark.slow


def test_fine_tuning_moves_the_backbone_and_keeps_it_with_each_head(cholec80, tmp_path):
    command = "evaluate", "random:test_convnext", "--benchmark", "cholec80", "--data", cholec80, "-o", tmp_path
    options = *as_options(QUICK_EVALUATION), "--finetune", "--head", "linear", "--head", "tcn", "--json"
    result = json.loads(lemon(*command, *options).stdout)
    assert result["protocol"].startswith("fine-tuned")
    assert min(score["backbones"]["random:test_convnext"]["value"] for score in result["scores"]) > 0.7

    backbones = {head.name: load_file(head / "backbone/model.safetensors") for head in tmp_path.glob("heads/*/*")}
    assert len(list(tmp_path.glob("evaluation/tuned-*"))) == 2  # the TCN is on the linear head's backbone
    torch.testing.assert_close(backbones["phase-tcn"], backbones["phase-linear"])
    assert not torch.equal(backbones["tool-linear"]["stem.0.weight"], backbones["phase-linear"]["stem.0.weight"])

    head = tmp_path / "heads/cholec80/phase-tcn"
    assert lemonkit.predict(head / "backbone", cholec80 / "frames/video80", [head], tmp_path / "out").frames == 14
    assert "no usable video" in error_of("inspect", tmp_path), "stored test images were taken for footage"


def test_fine_tuning_without_an_output_leaves_no_image_behind(two_classes, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = evaluate("folder", two_classes, LINEAR_ONLY | {"evaluate.finetune": True})
    assert result.protocol.startswith("fine-tuned")
    assert stored_images(tmp_path) == []


@pytest.mark.parametrize("backbone", ["random:test_vit", "random:test_convnext"])
def test_activation_checkpointing_keeps_less_and_trains_the_same(kvasir_seg, tmp_path, monkeypatch, backbone):
    forward = SupervisedLearner.forward
    kept_bytes = []

    def measured_forward(learner, *arguments):
        assert len(learner.blocks()) == len(set(learner.blocks())), "FSDP would shard a block twice"
        kept_bytes.append(0)

        def keep(tensor):
            kept_bytes[-1] += tensor.nbytes
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return forward(learner, *arguments)

    monkeypatch.setattr(SupervisedLearner, "forward", measured_forward)
    weights = []
    for is_checkpointed in False, True:
        settings = {"evaluate.heads": ["boosted"], "evaluate.finetune": True, "finetune.least_steps": 2}
        settings["pretrain.activation_checkpointing"] = is_checkpointed
        output = tmp_path / str(is_checkpointed)
        evaluate("kvasir-seg", kvasir_seg, settings, backbone, output=output)
        weights.append([load_file(file) for file in sorted(output.glob("evaluation/tuned-*/last/*.safetensors"))])
    assert kept_bytes[-1] < 0.6 * kept_bytes[0]
    assert weights[0]
    torch.testing.assert_close(weights[1], weights[0])
