"""Features: their precision, their files, those of whole videos, and backbones that lack the maps that a head reads."""

import threading
from pathlib import Path

import numpy as np
import pytest
from sklearn.preprocessing import normalize

import lemonkit
from commands import QUICK_EVALUATION, evaluate
from lemonkit.builtin.backbones.encoder import TimmEncoder
from lemonkit.evaluation.features import FeatureExtractor, typicality_weighted_mean
from lemonkit.evaluation.images import CHUNK_SIZE
from lemonkit.plugins.backbones import Encoder


class Noise:
    """Two chunks of images, which say when the second is read."""

    def __init__(self):
        self.second_is_read = threading.Event()

    def __len__(self):
        return CHUNK_SIZE + 3

    def identity(self, rows):
        return rows.start

    def read(self, rows, size):
        if CHUNK_SIZE in rows:
            self.second_is_read.set()
        return [np.random.default_rng(row).integers(0, 256, (size, size, 3), np.uint8) for row in rows]


def extractor_in(folder, precision="auto"):
    recipe = lemonkit.load_recipe(settings=QUICK_EVALUATION | {"evaluate.precision": precision})
    return FeatureExtractor.of_backbone("tiny", recipe.backbone_named("random:test_vit"), recipe.evaluation(), folder)


def test_bf16_features_are_near_those_of_fp32_and_are_cached_apart(tmp_path):
    features = {
        precision: extractor_in(tmp_path, precision).features(Noise()) for precision in ("bf16", "auto", "fp32")
    }
    assert len(list(tmp_path.glob("*.npy"))) == 2 * 2
    assert features["bf16"].dtype == np.float32
    assert 0 < abs(features["bf16"] - features["fp32"]).max() < 0.1
    np.testing.assert_array_equal(features["auto"], extractor_in(tmp_path / "anew", "fp32").features(Noise()))


def test_the_next_chunk_is_read_while_the_backbone_runs(tmp_path, monkeypatch):
    images = Noise()
    outputs = Encoder.outputs

    def wait_for_the_reader(*arguments):
        assert images.second_is_read.wait(10)
        return outputs(*arguments)

    monkeypatch.setattr(Encoder, "outputs", wait_for_the_reader)
    assert len(extractor_in(tmp_path).features(images)) == len(images)


def test_cached_maps_are_those_computed_and_no_file_stays_mapped(tmp_path):
    extractor = extractor_in(tmp_path)
    rows = np.array([CHUNK_SIZE + 2, 0, 5, CHUNK_SIZE])
    cached = extractor.feature_maps(Noise(), [-1, -3])
    np.testing.assert_allclose(cached.read(rows), extractor.uncached_maps(Noise(), [-1, -3]).read(rows), atol=0.01)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_typical_frames_weigh_more():
    frames = np.random.default_rng(0).normal(size=(30, 6)).astype(np.float32)
    cosine_distances = 1 - normalize(frames) @ normalize(frames).T
    weights = 1 / np.sort(cosine_distances, axis=1)[:, 1:6].mean(axis=1)
    np.testing.assert_allclose(typicality_weighted_mean(frames, 5), np.average(frames, 0, weights), atol=1e-5)
    np.testing.assert_allclose(typicality_weighted_mean(frames[:1], 5), frames[0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("finetune", [False, True])
def test_a_backbone_without_the_maps_that_a_head_reads_is_refused(kvasir_seg, finetune):
    settings = {"evaluate.heads": ["dpt"], "evaluate.finetune": finetune, "backbone.random.size": 224}
    with pytest.raises(lemonkit.LemonError, match="pit_ti_224 has fewer than the 4 stages"):
        evaluate("kvasir-seg", kvasir_seg, settings, "random:pit_ti_224")


def test_a_backbone_that_fails_to_give_maps_is_named_with_the_head(kvasir_seg, monkeypatch):
    def fail(self, normalised, depths):
        raise IndexError("list index out of range")

    monkeypatch.setattr(TimmEncoder, "maps", fail)
    with pytest.raises(lemonkit.LemonError, match="'dpt' reads 4 feature maps, which random:test_vit cannot give"):
        evaluate("kvasir-seg", kvasir_seg, {"evaluate.heads": ["dpt"]})
