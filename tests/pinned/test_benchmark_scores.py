"""Pins the scores and intervals of every head on small synthetic benchmarks, and the keys of the cache.

The classes overlap, so that the scores lie between guessing and perfection, where a change shows.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import lemonkit

pytestmark = pytest.mark.slow

SIZE = 64
PATIENTS = 6
CLASSES = ["red", "green", "blue"]
COMMON = {
    "device": "cpu",
    "backbone.random.size": SIZE,
    "pretrain.precision": "fp32",
    "evaluate.resamples": 100,
    "benchmark.folder.folds": 2,
    "benchmark.table.folds": 2,
    "benchmark.masks.folds": 2,
    # At a higher learning rate, rounding errors grow until they move the scores.
    "head.dpt": {"width": 8, "learning_rate": 3e-5},
    "head.tcn": {"layers": 2, "channels": 8, "epochs": 10, "learning_rate": 1e-2},
    "finetune": {"least_steps": 10, "epochs": 1, "batch_size": 8, "probes": 2, "head_learning_rate": 0.01},
}


def noisy_image(rng, channels):
    """Return random tiles in a random tint, brighter in the given colour channels."""
    tiles = rng.randint(0, 120, (8, 8, 3)) + rng.randint(0, 60, 3)
    tiles[..., channels] += 35
    return tiles.repeat(SIZE // 8, axis=0).repeat(SIZE // 8, axis=1).astype(np.uint8)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def write_class_folders(folder):
    rng = np.random.RandomState(0)
    for channel, name in enumerate(CLASSES):
        for patient in range(PATIENTS):
            for frame in range(4):
                save(noisy_image(rng, [channel]), folder / name / f"patient{patient}" / f"{frame}.bmp")


def write_multilabel_table(folder):
    rng = np.random.RandomState(1)
    lines = ["path,case,labels"]
    for number in range(60):
        channels = sorted(set(rng.randint(0, 3, 2)))
        save(noisy_image(rng, channels), folder / f"{number}.bmp")
        labels = ";".join(CLASSES[channel] for channel in channels)
        lines.append(f"{number}.bmp,patient{number % PATIENTS},{labels}")
    (folder / "labels.csv").write_text("\n".join(lines))


def write_phase_videos(folder):
    """Write uncompressed videos of three phases, whose YUV planes stand for the classes."""
    rng = np.random.RandomState(2)
    folder.mkdir()
    lines = ["path,case,time,label"]
    for patient in range(PATIENTS):
        video = f"YUV4MPEG2 W{SIZE} H{SIZE} F1:1 Ip A1:1 C444\n".encode()
        phases = np.repeat([0, 1, 2], rng.randint(4, 9, 3))
        for second, phase in enumerate(phases):
            planes = noisy_image(rng, [phase]).transpose(2, 0, 1) // 2 + 80
            video += b"FRAME\n" + planes.tobytes()
            lines.append(f"{patient}.y4m,patient{patient},{second},{CLASSES[phase]}")
        (folder / f"{patient}.y4m").write_bytes(video)
    (folder / "labels.csv").write_text("\n".join(lines))


def write_masks(folder):
    rng = np.random.RandomState(3)
    for patient in range(PATIENTS):
        for frame in range(3):
            top, left = rng.randint(0, SIZE // 2, 2)
            mask = np.zeros((SIZE, SIZE), np.uint8)
            mask[top : top + SIZE // 2, left : left + SIZE // 2] = 255
            image = noisy_image(rng, [])
            image[mask > 0, 0] += 70
            save(image, folder / "images" / f"patient{patient}_{frame}.bmp")
            save(mask, folder / "masks" / f"patient{patient}_{frame}.png")


# Each case is a benchmark, the function that writes its data, and settings.
CASES = {
    "single-label": ("folder", write_class_folders, {}),
    "multi-label": ("table", write_multilabel_table, {}),
    "label-fraction": ("folder", write_class_folders, {"evaluate.label_fraction": 0.5}),
    "phases": ("table", write_phase_videos, {"evaluate.heads": ["linear", "tcn"]}),
    "segmentation": ("masks", write_masks, {"evaluate.heads": ["linear", "boosted", "dpt"]}),
    "fine-tuning": ("folder", write_class_folders, {"evaluate.heads": ["linear"], "evaluate.finetune": True}),
}


def evaluate(benchmark, data, settings, output):
    recipe = lemonkit.load_recipe(settings=COMMON | settings)
    return lemonkit.evaluate("random:test_vit", benchmark, data, recipe, output=output)


@pytest.mark.parametrize("case", CASES)
def test_scores(case, tmp_path, assert_pinned):
    benchmark, write_data, settings = CASES[case]
    write_data(tmp_path / "data")
    result = evaluate(benchmark, tmp_path / "data", settings, tmp_path / "output")
    scores = {}
    for score in result.scores:
        estimate = score.backbones["random:test_vit"].model_dump()
        if case == "segmentation":
            del estimate["chosen"]  # on a plateau, a single pixel decides which epoch is best
        scores[f"{score.task} {score.head} {score.metric}"] = estimate | {"baseline": score.baseline}
    assert_pinned({"groups": result.groups, "tested": result.tested, "scores": scores}, absolute=3e-3)


@pytest.fixture
def fixed_folder():
    """Yield a folder whose path is the same on every machine, since the cache's keys hash the images' paths."""
    folder = Path("/tmp/lemonkit-pinned-benchmark")
    with FileLock(folder.with_suffix(".lock"), mode=0o666):
        shutil.rmtree(folder, ignore_errors=True)
        yield folder
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize("case", ["single-label", "fine-tuning"])
def test_cache_keys(case, fixed_folder, tmp_path, assert_pinned):
    benchmark, write_data, settings = CASES[case]
    write_data(fixed_folder)
    for image in fixed_folder.rglob("*.bmp"):
        os.utime(image, (1_700_000_000, 1_700_000_000))  # the keys also hash the modification times
    evaluate(benchmark, fixed_folder, settings, tmp_path / "output")
    cached = list((tmp_path / "output" / "evaluation").iterdir())
    if case == "fine-tuning":
        # The keys of its feature files hash the trained weights, whose last bits depend on the processor.
        cached = [path for path in cached if path.is_dir()]
    assert_pinned(sorted(path.name for path in cached))
