"""Heads that classify from feature maps, whether those are cached or not."""

import pytest
import torch
from safetensors.torch import load_file

from commands import evaluate
from labelled_data import LINEAR_ONLY, primary_estimates
from lemonkit.evaluation import load_head
from lemonkit.plugins import BrokenContractError, Encoder, Head, Network, Schedule, Task, check

POOLED = {"evaluate.heads": ["pooled"], "head.pooled": {"prototypes": 8, "steps": 20}}


class MaxPooling(Network):
    def __init__(self, shape):
        super().__init__(shape)
        self.layers = torch.nn.Sequential(
            torch.nn.BatchNorm2d(shape.widths[-1]), torch.nn.Conv2d(shape.widths[-1], shape.classes, 1)
        )

    def forward(self, maps):
        return self.layers(maps[-1]).amax((2, 3))


class HighestPatch(Head):
    """A plugin's head that classifies from maps, and is trained by its schedule."""

    def reads(self, task):
        return "last-map" if isinstance(task, Task) else None

    def network(self, shape):
        return MaxPooling(shape)

    def schedule(self):
        return Schedule(epochs=1, learning_rate=1e-2)


class UnpooledPatches(HighestPatch):
    def network(self, shape):
        network = MaxPooling(shape)
        network.forward = lambda maps: network.layers(maps[-1])
        return network


@pytest.mark.parametrize("backbone", ["random:test_vit", "random:test_convnext"])
def test_cached_maps_take_one_pass_and_uncached_ones_give_the_same_head(two_classes, tmp_path, monkeypatch, backbone):
    batch_sizes = []
    real_outputs = Encoder.outputs

    def counting_outputs(encoder, pixels, depths):
        batch_sizes.append(len(pixels))
        return real_outputs(encoder, pixels, depths)

    monkeypatch.setattr(Encoder, "outputs", counting_outputs)
    settings = POOLED | {"evaluate.heads": ["knn", "pooled"]}
    cached = evaluate("folder", two_classes, settings, backbone, output=tmp_path / "cached")
    assert sum(batch_sizes) == 16
    assert primary_estimates(cached)["class", "pooled"].value == 1

    evaluate("folder", two_classes, POOLED | {"evaluate.map_cache_gib": 0}, backbone, output=tmp_path / "uncached")
    assert not list(tmp_path.glob("uncached/evaluation/*.npy"))
    first, second = (load_file(file) for file in tmp_path.glob("*/refitted-heads/*/class-pooled/head.safetensors"))
    torch.testing.assert_close(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("finetune", [False, True])
def test_a_plugins_head_and_the_pooled_one_classify_from_maps_and_are_saved(tmp_path, named_data, finetune):
    settings = LINEAR_ONLY | POOLED | {"evaluate.heads": [HighestPatch(), "pooled"], "evaluate.finetune": finetune}
    settings["finetune.least_steps"] = 15
    result = evaluate("table", named_data / "cases.csv", settings, output=tmp_path)
    assert [estimate.value for estimate in primary_estimates(result).values()] == [1, 1]
    assert [load_head(folder).segments for folder in tmp_path.glob("heads/table/*")] == [False, False]


def test_the_contract_wants_a_classifier_of_maps_to_pool():
    check(HighestPatch())
    with pytest.raises(BrokenContractError, match="must pool"):
        check(UnpooledPatches())
