"""timm's models: their configs, pooling and feature maps."""

from collections import Counter

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

import lemonkit
from commands import pretrain
from lemonkit import LemonError
from lemonkit.plugins.backbones import Backbone

IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
DINOV3 = "vit_small_patch16_dinov3"


def load(name, **options):
    return Backbone.named(str(name), dict.fromkeys(("timm", "random"), options)).load().eval()


@torch.no_grad()
def tokens_of(model):
    config = model.pretrained_cfg
    normalised = torch.tensor((IMAGE / 255 - config["mean"]) / config["std"]).permute(2, 0, 1).float()
    return model.eval().forward_features(normalised[None])


def test_a_classifiers_folder_that_lacks_a_tensor_is_refused(tmp_path):
    save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["blocks.0.attn.qkv.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(LemonError, match="cannot load the backbone"):
        load(tmp_path)


@pytest.mark.slow
def test_dinov3_gives_its_class_token_from_every_source_unless_told_otherwise(tmp_path, monkeypatch, load_pretrained):
    model = timm.create_model(DINOV3)
    folder = tmp_path / "folder"
    folder.mkdir()
    save_for_hf(model, folder, safe_serialization=True)
    file = tmp_path / f"{DINOV3}.lvd1689m.safetensors"
    save_file(model.state_dict(), file)
    monkeypatch.setenv("LEMON_WEIGHTS", str(tmp_path))
    tokens = tokens_of(model)
    for name in f"timm:{DINOV3}", folder, file:
        np.testing.assert_allclose(load_pretrained(name, size=64).embed([IMAGE]), tokens[:, 0], atol=1e-4)
        averaging = load_pretrained(name, size=64, pooling="avg")
        averaging.export(tmp_path)
        for loaded in averaging, load_pretrained(tmp_path):
            np.testing.assert_allclose(loaded.embed([IMAGE]), tokens[:, 5:].mean(1), atol=1e-4)


@pytest.mark.slow
def test_an_export_that_names_no_pooling_keeps_the_mean_that_it_was_trained_with(tmp_path, load_pretrained):
    averaging = load(f"random:{DINOV3}", size=64, pooling="avg")
    averaging.export(tmp_path)
    assert "global_pool" not in (tmp_path / "config.json").read_text()
    assert "pooling" not in Backbone.named(str(tmp_path)).settings()
    np.testing.assert_array_equal(load_pretrained(tmp_path).embed([IMAGE]), averaging.embed([IMAGE]))


def test_the_mean_of_patches_keeps_a_vits_final_norm(tmp_path):
    model = timm.create_model("test_vit", img_size=64)
    torch.nn.init.uniform_(model.norm.weight)
    save_for_hf(model, tmp_path, model_args={"img_size": 64}, safe_serialization=True)
    found = load(tmp_path, size=64, pooling="avg").embed([IMAGE])
    np.testing.assert_allclose(found, tokens_of(model)[:, 1:].mean(1), atol=1e-5)
    with pytest.raises(LemonError, match="test_resnet has no choice between a class token and the mean"):
        load("random:test_resnet", pooling="token")


def test_a_stored_key_changes_only_where_the_features_have():
    def options(name, **changes):
        return Backbone.named(name, {"timm": changes, "random": changes}).record()["options"]

    assert options("dinov2-small") == {}
    assert options("random:test_vit") == {"model": "test_vit", "size": 224}
    assert options("timm:resnet18") == {"model": "resnet18", "size": None, "pretrained": True}
    assert options(f"timm:{DINOV3}", pooling="avg") == {"model": DINOV3, "size": None, "pretrained": True}
    assert options(f"timm:{DINOV3}")["pooling"] == options(f"random:{DINOV3}")["pooling"] == "token"


@pytest.mark.slow
@pytest.mark.parametrize(("size", "side"), [(64, 2), (100, 4)])
@torch.no_grad()
def test_a_hybrid_vit_gives_the_grid_of_its_tokens(size, side):
    hybrid = load("random:vit_small_r26_s32_224", size=size)
    pixels = hybrid.pixels([IMAGE])
    depths = hybrid.depths("spread-maps")
    assert [12 + depth for depth in depths] == [2, 5, 8, 11]
    features, maps = hybrid.outputs(pixels, depths)
    assert {layer.shape for layer in maps.values()} == {(1, 384, side, side)}
    tokens = hybrid.model.forward_features(hybrid.normalise(pixels))
    torch.testing.assert_close(maps[-1].flatten(2).mT, tokens[:, 1:], atol=1e-4, rtol=0)
    torch.testing.assert_close(features, hybrid(pixels))


@pytest.mark.slow
def test_saved_heads_of_a_cait_still_read_the_same_blocks():
    assert Backbone.named("random:cait_xxs24_224").outline().depths("spread-maps") == [-20, -14, -7, -1]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["xcit_nano_12_p16_224", "hiera_tiny_224", "poolformer_s12"])
def test_other_families_give_maps_and_layers(architecture):
    network = load(f"random:{architecture}")
    pixels = network.pixels([IMAGE])
    with torch.no_grad():
        features, maps = network.outputs(pixels, network.depths("spread-maps"))
        torch.testing.assert_close(features, network(pixels))
    assert [layer.shape[2] == layer.shape[3] for layer in maps.values()] == [True] * 4
    assert len(network.layers()) > 4
    assert Counter(parameter for layer in network.layers() for parameter in layer) == Counter(network.parameters())


@pytest.mark.slow
def test_what_an_architecture_cannot_do_is_refused():
    network = load("random:efficientvit_m0")
    with pytest.raises(LemonError, match="efficientvit_m0 has fewer than the 4 stages"):
        network.outputs(network.pixels([IMAGE]), network.depths("spread-maps"))
    with pytest.raises(LemonError, match="cannot take images of 224 pixels; set the backbone's `size` to 240"):
        load("random:crossvit_tiny_240")


@pytest.mark.parametrize("settings", [{}, {"pretrain.backbone": "timm:test_vit", "backbone.timm.pretrained": False}])
def test_adapt_trains_every_layer_of_random_weights_at_a_rate_that_can_learn(settings):
    settings = {"pretrain.backbone": "random:test_vit"} | settings
    options = lemonkit.load_recipe("adapt", settings, device="cpu").pretrain
    assert (options.frozen_layers, options.heads_first, options.layer_decay) == (0, 0, 1)
    assert options.learning_rate >= 5e-4
    chosen = lemonkit.load_recipe("adapt", settings | {"pretrain.learning_rate": 2e-5}, device="cpu").pretrain
    assert chosen.learning_rate == 2e-5


def test_adapts_dino_stays_gentle_with_trained_weights(tmp_path):
    load("random:test_vit").export(tmp_path)
    for backbone in "dinov2-small", "timm:resnet18", str(tmp_path):
        settings = {"pretrain.backbone": backbone, "pretrain.objective": "dino"}
        options = lemonkit.load_recipe("adapt", settings, device="cpu").pretrain
        assert (options.learning_rate, options.frozen_layers) == (1e-5, 0.5)


@pytest.mark.slow
def test_a_flipped_bit_in_a_runs_backbone_is_noticed(small_dataset, tmp_path):
    folder = pretrain(small_dataset, tmp_path, steps=1).last
    content = bytearray((folder / "model.safetensors").read_bytes())
    content[-5] ^= 1
    (folder / "model.safetensors").write_bytes(content)
    for name in folder, f"timm:local-dir:{folder}":
        with pytest.raises(LemonError, match="damaged"):
            load(name)
