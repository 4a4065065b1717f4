"""Pins what short pretraining runs log, the weights that they export, and the keys under which they are stored."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import lemonkit

pytestmark = pytest.mark.slow

STEPS = 10
TOLERANCE = {"relative": 1e-3, "absolute": 1e-9}
SMALL_CROPS = {"global_size": 64, "local_size": 32, "local_views": 2}
SMALL_HEAD = {"prototypes": 64, "hidden": 32, "bottleneck": 16, "momentum": 0.9}
COMMON = {
    "device": "cpu",
    "backbone.random.size": 64,
    "pretrain.backbone": "random:test_vit",
    "pretrain.precision": "fp32",
    "pretrain.steps": STEPS,
    "pretrain.batch_size": 4,
    "pretrain.probes": 2,
    "pretrain.warmup": 0.2,
    "augmentation.multicrop": SMALL_CROPS,
    "augmentation.lemonfm": SMALL_CROPS,
    "objective.dino": SMALL_HEAD,
    "objective.dinov2": SMALL_HEAD,
}
# Each case is a built-in recipe, and the settings that are laid over it.
FROM_SCRATCH = {
    "dino-vit": ("base", {}),
    "dino-convnext": ("base", {"pretrain.backbone": "random:test_convnext", "pretrain.drop_path": 0.2}),
    "dinov2": ("endodino", {"pretrain.batch_size": 8, "pretrain.accumulation": 2}),
    "lemonfm": ("lemonfm", {"pretrain.backbone": "random:test_convnext", "pretrain.learning_rate": 0.02}),
}
# What turns the papers' recipes back into those of an earlier release, and the keys that it gave their trainings.
AS_RELEASED = {
    "dinov2": (
        {
            "pretrain.class_token_rate": 1,
            "pretrain.clip_scope": "all",
            "backbone.random.dinov2_init": False,
            "objective.dinov2.temperature_warmup": 0.3,
            "objective.dinov2.prototypes_held": 0.01,
            "objective.dinov2.learn_gains": False,
            "objective.dinov2.mask_token_as_input": False,
        },
        "9b679dc9d26ce263",
    ),
    "lemonfm": (
        {"pretrain.decay_layer_scale": False, "pretrain.clip_scope": "all", "objective.dino.teacher_drop_path": False},
        "4eb0a388c5b318b3",
    ),
}


def pretrain(dataset, output, recipe_name, settings):
    """Run a training, and return its folder under `training/`."""
    lemonkit.pretrain(dataset, output, lemonkit.load_recipe(recipe_name, settings=COMMON | settings))
    [training] = (output / "training").iterdir()
    return training


def read_curves(training):
    """Return each logged quantity's value at every step."""
    entries = [json.loads(line) for line in (training / "metrics.jsonl").read_text().splitlines()]
    assert len(entries) == STEPS
    curves = {}
    for entry in entries:
        for name, value in entry.items():
            curves.setdefault(name, []).append(value)
    return curves


def weight_updates(training, start):
    """Return the norm of each exported matrix's change since the start. The export is the EMA teacher.

    Biases are left out: some have no true gradient, and Adam turns their rounding errors into whole steps.
    """
    before = load_file(start / "model.safetensors")
    after = load_file(training / "last" / "model.safetensors")
    norms = {}
    for name, weights in after.items():
        if weights.ndim > 1:
            norms[name] = float(np.linalg.norm(weights - before[name]))
    return norms


def starting_weights(dataset, output, settings):
    """Export a random backbone's starting weights, by a step in which nothing is learnt."""
    no_learning = {"pretrain.steps": 1, "pretrain.probes": 1, "pretrain.learning_rate": 0}
    return pretrain(dataset, output, "base", settings | no_learning) / "last"


@pytest.mark.parametrize("case", FROM_SCRATCH)
def test_training_from_scratch(case, stored_dataset, tmp_path, assert_pinned):
    recipe_name, settings = FROM_SCRATCH[case]
    start = starting_weights(stored_dataset, tmp_path / "start", settings)
    training = pretrain(stored_dataset, tmp_path / "run", recipe_name, settings)
    result = {
        "key": training.name,
        "curves": read_curves(training),
        "weight_updates": weight_updates(training, start),
        "checkpoint_choice": json.loads((training / "choice.json").read_text()),
    }
    if case == "lemonfm":
        result["neighbours"] = np.load(training / "pools.npy").tolist()
    assert_pinned(result, **TOLERANCE)


@pytest.mark.parametrize("case", AS_RELEASED)
def test_the_settings_of_an_earlier_release_keep_their_key(case, stored_dataset, tmp_path):
    recipe_name, settings = FROM_SCRATCH[case]
    as_released, key = AS_RELEASED[case]
    assert pretrain(stored_dataset, tmp_path, recipe_name, settings | as_released).name == key


def test_adapting_pretrained_weights(stored_dataset, tmp_path, assert_pinned):
    """The key is not pinned: it hashes the starting weights, whose last bits depend on the processor."""
    start = starting_weights(stored_dataset, tmp_path / "start", {})
    # At the recipe's learning rate, the anchor term of ten steps would be mostly rounding error.
    settings = {"pretrain.backbone": str(start), "pretrain.learning_rate": 1e-3}
    training = pretrain(stored_dataset, tmp_path / "run", "adapt", settings)
    result = {
        "curves": read_curves(training),
        "weight_updates": weight_updates(training, start),
        "checkpoint_choice": json.loads((training / "choice.json").read_text()),
    }
    assert_pinned(result, relative=1e-3, absolute=1e-6)
