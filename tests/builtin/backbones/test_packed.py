"""The packed blocks against timm's own, which compute every sample, size and token."""

import copy

import pytest
import timm
import torch
from torch import nn

from lemonkit.builtin.backbones.encoder import TimmEncoder
from lemonkit.builtin.backbones.packed import convnext, vit
from lemonkit.builtin.backbones.packed.groups import draw_kept

VIT = {"img_size": 64, "patch_size": 16, "embed_dim": 16, "depth": 3, "num_heads": 2, "dynamic_img_size": True}
CONVNEXT = {"depths": (1, 2, 2, 1), "dims": (8, 8, 16, 16)}
MODELS = {
    "registers": ("vit_small_patch14_reg4_dinov2", VIT),
    "swiglu": ("vit_giant_patch14_reg4_dinov2", VIT | {"mlp_ratio": 4}),
    "no-layer-scale": ("vit_tiny_patch16_224", VIT | {"qk_norm": True, "pre_norm": True}),
    "mean-pooled": ("vit_tiny_patch16_224", VIT | {"global_pool": "avg"}),
    "convnext": ("convnext_large", CONVNEXT),
    "convolutional-mlp": ("convnext_atto", CONVNEXT),
    "convnext-v2": ("convnextv2_tiny", CONVNEXT),
}
VITS = ["registers", "swiglu", "no-layer-scale", "mean-pooled"]


def build(name):
    """Return an encoder, and timm's own model with the same weights, all of which matter."""
    torch.manual_seed(0)
    architecture, arguments = MODELS[name]
    plain = timm.create_model(architecture, num_classes=0, **arguments)
    for parameter in plain.parameters():
        nn.init.normal_(parameter, std=0.3)
    return TimmEncoder(copy.deepcopy(plain), 64, arguments), plain


def random_crops():
    return [torch.randint(256, (count, 3, side, side), dtype=torch.uint8) for count, side in [(5, 64), (8, 32)]]


class ReplayedDropPath(nn.Module):
    """Multiplies a whole branch by the factors that were drawn for a batch of its size."""

    def __init__(self):
        super().__init__()
        self.factors = {}

    def forward(self, branch):
        return branch * self.factors[len(branch)].view(-1, *[1] * (branch.ndim - 1))


def replay_draws(monkeypatch, plain):
    """Make timm's model drop the samples that the packed blocks are about to drop."""
    drop_paths = []
    for name, _ in list(plain.named_modules()):
        if "drop_path" in name:
            drop_paths.append(ReplayedDropPath())
            plain.set_submodule(name, drop_paths[-1])

    def draw_and_note(group, rate):
        kept = draw_kept(group, rate)
        factors = torch.ones(len(group))
        if kept is not None:
            factors = torch.zeros(len(group)).index_fill(0, kept.indices, len(group) / len(kept.indices))
        next(each for each in drop_paths if len(group) not in each.factors).factors[len(group)] = factors
        return kept

    monkeypatch.setattr(vit, "draw_kept", draw_and_note)
    monkeypatch.setattr(convnext, "draw_kept", draw_and_note)


def assert_same_output_and_gradients(output, encoder, reference, plain):
    torch.testing.assert_close(output, reference, rtol=1e-4, atol=1e-4)
    direction = torch.randn_like(output)
    gradients = torch.autograd.grad(output, list(encoder.parameters()), direction)
    reference_gradients = torch.autograd.grad(reference, list(plain.parameters()), direction)
    torch.testing.assert_close(gradients, reference_gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("rate", [0, 0.45])
@pytest.mark.parametrize("name", MODELS)
def test_the_features_of_crops_of_two_sizes(name, rate, monkeypatch):
    encoder, plain = build(name)
    if rate:
        encoder.drop_paths(rate)
        replay_draws(monkeypatch, plain)
    crops = random_crops()
    features = encoder.features_of_crops(crops)
    reference = torch.cat([plain(encoder.normalise(batch)) for batch in crops])
    assert_same_output_and_gradients(features, encoder, reference, plain)


@pytest.mark.parametrize("name", ["registers", "convnext"])
def test_one_batch_drops_samples_in_training_alone(name, monkeypatch):
    encoder, plain = build(name)
    encoder.drop_paths(0.45)
    encoder.blocks()[0].drop_rate = 0.45  # so that every stage draws
    pixels = random_crops()[0]
    assert torch.equal(encoder.eval()(pixels), plain(encoder.normalise(pixels).to(memory_format=torch.channels_last)))
    replay_draws(monkeypatch, plain)
    assert_same_output_and_gradients(encoder.train()(pixels), encoder, plain(encoder.normalise(pixels)), plain)


@pytest.mark.parametrize("rate", [0, 0.45])
@pytest.mark.parametrize("name", VITS)
def test_the_tokens_of_masked_patches(name, rate, monkeypatch):
    encoder, plain = build(name)
    if rate:
        encoder.drop_paths(rate)
        replay_draws(monkeypatch, plain)
    large, small = random_crops()
    is_masked = torch.rand(5, 16) < 0.3
    is_masked[[0, -1], [0, -1]] = True
    features, tokens = encoder.tokens_of_crops(
        [large, small], is_masked.flatten().nonzero()[:, 0], lambda patches: patches * ~is_masked[..., None]
    )
    with plain.patch_embed.register_forward_hook(lambda _, __, grid: grid * ~is_masked.view(5, 4, 4, 1)):
        all_tokens = plain.forward_features(encoder.normalise(large))
    patches = all_tokens[:, plain.num_prefix_tokens :]
    reference = torch.cat([plain.forward_head(all_tokens), plain(encoder.normalise(small)), patches[is_masked]])
    assert_same_output_and_gradients(torch.cat([features, tokens]), encoder, reference, plain)


def rows_of_each_mlp_call(encoder, run):
    rows = []
    for block in encoder.blocks():
        block.mlp.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].shape[:-1].numel()))
    run()
    return rows


def test_each_block_runs_once_on_the_kept_samples_and_a_vits_last_on_the_tokens_that_are_read():
    encoder, _ = build("registers")
    encoder.drop_paths(0.4)
    rows = rows_of_each_mlp_call(encoder, lambda: encoder.tokens_of_crops(random_crops(), torch.tensor([1, 40])))
    assert rows == [3 * 21 + 5 * 9, 3 * 21 + 5 * 9, 5 + 8 + 2]

    encoder, _ = build("convnext")
    encoder.drop_paths(0.5)
    rows = rows_of_each_mlp_call(encoder, lambda: encoder.features_of_crops(random_crops()))
    assert (len(rows), rows[0], rows[-1]) == (6, 5 * 16 * 16 + 8 * 8 * 8, 3 * 2 * 2 + 4)


@pytest.mark.parametrize(("count", "rate", "kept_count"), [(10, 0.3, 7), (128, 0.3, 90), (2, 0.99, 1)])
def test_no_more_than_the_rate_is_dropped_and_each_sample_equally_often(count, rate, kept_count):
    torch.manual_seed(0)
    draws = [draw_kept(torch.zeros(count), rate) for _ in range(1000)]
    assert {len(set(kept.indices.tolist())) for kept in draws} == {kept_count}
    mean_factors = torch.cat([kept.indices for kept in draws]).bincount() / len(draws) * draws[0].scale
    torch.testing.assert_close(mean_factors, torch.ones(count), rtol=0, atol=0.1)
