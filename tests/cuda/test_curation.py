"""Curation on GPUs finds what it finds on the CPU. The images are synthetic, and the embedder is random."""

import cv2
import numpy as np
import pytest
import torch

import lemonkit
from lemonkit._io.images import encode_jpeg, paint_boxes_black
from lemonkit.builtin.filters.deidentify.inset_network import inset_maps
from lemonkit.builtin.filters.deidentify.lettering import lettering_maps
from lemonkit.demo.tissue import ORGANS, Tissue
from lemonkit.plugins.filters import Filter

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
GPU = "cuda"


@pytest.fixture(scope="module")
def named_frames():
    """Return frames of synthetic tissue with a name on each, and the pixels of those names."""
    frames = []
    inks = []
    for number, organ in enumerate(["liver", "fat", "bowel", "omentum"]):
        frame = Tissue(ORGANS[organ], number).view(5.0).clip(0, 255).astype(np.uint8)
        layer = np.zeros(frame.shape[:2], np.uint8)
        cv2.putText(layer, "DOE, JANE 1970", (60, 50 + 60 * number), cv2.FONT_HERSHEY_SIMPLEX, 0.5 + 0.1 * number, 255)
        frame[layer > 127] = 255
        frames.append(frame)
        inks.append(layer > 127)
    return frames, inks


def test_the_lettering_network_follows_the_cpus(named_frames):
    frames, _ = named_frames
    for on_gpu, on_cpu in zip(lettering_maps(frames, GPU), lettering_maps(frames, "cpu"), strict=True):
        assert on_cpu.max() > 0.9
        np.testing.assert_allclose(on_gpu, on_cpu, atol=0.1)


def test_the_inset_network_follows_the_cpus(named_frames):
    frames = [frame.copy() for frame in named_frames[0]]
    for frame in frames:
        cv2.circle(frame, (300, 150), 60, (40, 90, 160), cv2.FILLED)
    whole_frame = np.ones(frames[0].shape[:2], bool)
    on_cpu = inset_maps(frames, whole_frame, "cpu")
    assert on_cpu.max() > 0.9
    np.testing.assert_allclose(inset_maps(frames, whole_frame, GPU), on_cpu, atol=0.15)


def test_no_name_stays(named_frames):
    frames, inks = named_frames
    whole_frame = np.ones(frames[0].shape[:2], bool)
    for boxes, ink in zip(Filter.create("text").on(GPU).find(frames, whole_frame), inks, strict=True):
        visible = paint_boxes_black(whole_frame, boxes)
        assert not visible[ink].any()
        assert visible.mean() > 0.8


def test_workers_on_every_gpu_embed_as_the_cpu_does(named_frames, tmp_path):
    frames, _ = named_frames
    gpu_count = torch.cuda.device_count()
    (tmp_path / "images").mkdir()
    for number in range(max(gpu_count, len(frames))):
        (tmp_path / f"images/{number}.jpg").write_bytes(encode_jpeg(frames[number % len(frames)], 95 - number))

    def embeddings(device, workers):
        settings = {"curate.embedder": "random:test_vit", "curate.filters": ["text"], "execution.workers": workers}
        recipe = lemonkit.load_recipe("endodino", settings, device=device)
        return lemonkit.curate(tmp_path / "images", tmp_path / f"on-{workers}", recipe).embeddings().astype(np.float32)

    on_cpu = embeddings("cpu", workers=1)
    on_gpus = embeddings(GPU, workers=max(2, gpu_count))
    assert len(on_gpus) >= len(frames)
    assert (on_gpus * on_cpu).sum(axis=1).min() > 0.99
