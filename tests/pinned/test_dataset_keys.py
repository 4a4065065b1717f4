"""Pins a curated data set's fingerprint, the keys of its steps, and what becomes of each frame.

The inputs are uncompressed and made with integer arithmetic, so that their bytes are the same on any machine.
"""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import lemonkit

pytestmark = pytest.mark.slow

FPS = 2
VIDEO_COLUMNS = ["video", "case", "duration", "width", "height", "fps", "codec", "reason"]
FRAME_COLUMNS = ["video", "time", "kept", "reason", "rejected_by", "boxes", "selected", "duplicate_of"]
FRAME_COLUMNS += ["cluster", "fine_cluster"]


@pytest.fixture(autouse=True)
def _embed_in_fp32(monkeypatch):
    """Hide the processor's bf16, in which the embedder would otherwise run on some machines."""
    capabilities = dict(torch.cpu.get_capabilities()) | {"avx512_bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)


def write_video(path, images):
    """Write RGB images as a Y4M video in BT.601, each for a second."""
    height, width, _ = images[0].shape
    to_yuv = np.array([[66, 129, 25], [-38, -74, 112], [112, -94, -18]])
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F{FPS}:1 Ip A1:1 C444\n".encode())
        for image in images:
            yuv = (image.astype(int) @ to_yuv.T + 128) // 256 + [16, 128, 128]
            frame = b"FRAME\n" + yuv.astype(np.uint8).transpose(2, 0, 1).tobytes()
            file.write(frame * FPS)


def with_black_border(image):
    return np.pad(image, [(16, 16), (32, 32), (0, 0)])


def mosaic(seed):
    """Return coloured tiles around a random mean colour."""
    rng = np.random.RandomState(seed)
    tiles = rng.randint(40, 180, 3) + rng.randint(0, 70, (12, 16, 3))
    return tiles.repeat(8, axis=0).repeat(8, axis=1).astype(np.uint8)


def subfolders(folder):
    """Return the `ID/STEP-KEY` folders under `videos/`."""
    steps = [path for path in folder.glob("videos/*/*") if path.is_dir()]
    return sorted(f"{step.parent.name}/{step.name}" for step in steps)


def read_rows(table, columns):
    """Return a table's rows, each as one line of JSON."""
    return [json.dumps(row) for row in pq.read_table(table, columns=columns).to_pylist()]


def curate(inputs, output, settings):
    """Curate a folder, and return what is pinned of the data set."""
    lemonkit.curate(inputs, output, lemonkit.load_recipe(settings={"device": "cpu"} | settings))
    manifest = json.loads((output / "dataset.json").read_text())
    return {
        "fingerprint": manifest["fingerprint"],
        "recipe": manifest["recipe"],
        "packs": sorted(pack.name for pack in output.glob("stills/*")),
        "public_steps": subfolders(output),
        "private_steps": subfolders(output.with_suffix(".private")),
        "videos": read_rows(output / "videos.parquet", VIDEO_COLUMNS),
        "frames": read_rows(output / "frames.parquet", FRAME_COLUMNS),
    }


def test_a_tiny_embedder_with_clustering_and_selection(tmp_path, assert_pinned):
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    black = np.zeros_like(mosaic(0))
    first = [mosaic(seed) for seed in range(8)] + [black, mosaic(8), mosaic(9)]
    write_video(inputs / "first.y4m", [with_black_border(image) for image in first])
    write_video(inputs / "second.y4m", [mosaic(seed) for seed in range(10, 20)])
    Image.fromarray(mosaic(20)).save(inputs / "still.bmp")
    settings = {
        "backbone.random.size": 32,
        "curate.embedder": "random:test_vit",
        "curate.filters": ["titles", "picture", "blank", "trim"],
        "curate.select.levels": [6, 2],
    }
    assert_pinned(curate(inputs, tmp_path / "dataset", settings))


def test_the_default_recipe(stored_dataset, tmp_path, assert_pinned):
    stored = lemonkit.open_dataset(stored_dataset)
    images = stored.images(stored.rows("kept"))
    tissue = [images[index][:144, :176] for index in range(12)]
    slide = np.full_like(tissue[0], 245)
    slide[40:120, 30:60] = (50, 110, 190)
    slide[70:120, 90:120] = (50, 110, 190)
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    write_video(inputs / "surgery.y4m", [with_black_border(image) for image in [*tissue[:6], slide]])
    write_video(inputs / "lecture.y4m", [slide, slide])
    Image.fromarray(tissue[8]).save(inputs / "still.bmp")
    assert_pinned(curate(inputs, tmp_path / "dataset", {}))
