"""timm's models as encoders: dropping patches, and the export."""

import numpy as np
import pytest
import timm
import torch

from commands import pretrain
from lemonkit.builtin.backbones.encoder import TimmEncoder
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Backbone
from lemonkit.training.optim import freeze_first_layers

TINY_VIT = {"img_size": 48, "embed_dim": 16, "depth": 2, "num_heads": 2, "num_classes": 0}
PLAIN_VITS = [
    ("vit_tiny_patch16_224", {"dynamic_img_size": False}),
    ("vit_tiny_patch16_224", {"dynamic_img_size": True}),
    ("vit_small_patch14_reg4_dinov2", {"dynamic_img_size": True, "patch_size": 16, "init_values": 1.0}),
    ("vit_medium_patch16_reg4_gap_256", {"dynamic_img_size": True, "init_values": 1.0}),  # it has no class token
]


@pytest.mark.parametrize(("architecture", "arguments"), PLAIN_VITS)
def test_a_vit_runs_on_the_visible_patches_alone_each_at_its_position(architecture, arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, **TINY_VIT, **arguments)
    encoder = TimmEncoder(model, 48, {"dynamic_img_size": True}).eval()
    assert encoder.can_drop_patches
    images = torch.randn(2, 3, 48, 48)

    # With every patch visible, in any order, it gives what it gives for the whole image.
    features, tokens = encoder.tokens(images)
    shuffled = torch.rand(2, 9).argsort()
    expected = features, tokens.take_along_dim(shuffled[..., None], dim=1)
    torch.testing.assert_close(encoder.visible_tokens(images, shuffled), expected, atol=1e-4, rtol=0)

    token_counts = []
    model.blocks[0].register_forward_pre_hook(lambda _, inputs: token_counts.append(inputs[0].shape[1]))
    images.requires_grad_()
    features, tokens = encoder.visible_tokens(images, torch.tensor([[7, 2], [0, 4]]))
    (features * torch.randn_like(features)).sum().backward()
    has_influence = torch.nn.functional.max_pool2d(images.grad.abs().sum(1), 16).flatten(1) > 0
    assert has_influence.nonzero().tolist() == [[0, 2], [0, 7], [1, 0], [1, 4]]
    assert tokens.shape == (2, 2, 16)

    encoder.features(images)  # nothing is dropped afterwards
    assert token_counts == [model.num_prefix_tokens + 2, model.num_prefix_tokens + 9]


@pytest.mark.parametrize("architecture", ["test_convnext", "eva02_tiny_patch14_224", "vit_tiny_r_s16_p8_224"])
def test_other_architectures_say_that_they_cannot_drop_patches(architecture):
    encoder = Backbone.named(f"random:{architecture}").outline()
    assert not encoder.can_drop_patches
    with pytest.raises(LemonError, match="takes one of timm's plain ViTs"):
        encoder.visible_tokens(torch.zeros(1, 3, 224, 224), torch.zeros(1, 1, dtype=torch.int64))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext", "test_resnet"])
def test_plain_timm_loads_the_export_and_gives_the_same_features(small_dataset, tmp_path, architecture):
    run = pretrain(small_dataset, tmp_path, backbone=f"timm:{architecture}", drop_path=0.2, steps=3)
    plain = timm.create_model(f"local-dir:{run.backbone}", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(plain)
    assert config["input_size"] == (3, 32, 32)
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    normalised = torch.tensor((image / 255 - config["mean"]) / config["std"]).permute(2, 0, 1).float()
    features = Backbone.named(str(run.backbone)).load().eval().embed([image])
    np.testing.assert_allclose(plain(normalised[None]).detach(), features, atol=1e-4)


@pytest.mark.parametrize("registers", [0, 2])
def test_a_vit_that_is_split_after_its_frozen_blocks_gives_the_same_tokens(registers):
    model = timm.create_model("test_vit", num_classes=0, img_size=64, reg_tokens=registers, dynamic_img_size=True)
    encoder = TimmEncoder(model, 64, {}).eval()
    assert encoder.frozen_depth() == 0
    freeze_first_layers(encoder, 0.5)
    assert encoder.frozen_depth() == 3
    images = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    order = torch.arange(16).flip(0).expand(2, -1)
    features, tokens = encoder.from_frozen_tokens(encoder.frozen_tokens(images), order)
    torch.testing.assert_close((features, tokens.flip(1)), encoder.tokens(images))
