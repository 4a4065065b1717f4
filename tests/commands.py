"""Running `lemon` as a user does, and the smallest settings that still exercise everything."""

import json
import signal
import subprocess
import sys
import time

from click.testing import CliRunner
from safetensors.torch import load_file

import lemonkit
from lemonkit.cli import main

LEMON = [sys.executable, "-m", "lemonkit"]
TINY_BACKBONE = {"backbone.timm.pretrained": False, "backbone.timm.size": 32}
TINY_VIEWS = {"global_size": 48, "local_size": 32, "local_views": 2}
TINY_HEAD = {"prototypes": 64, "hidden": 32, "bottleneck": 16}
TINY_TEACHER = {"teacher_temperature": 0.04, "momentum": 0.9, "koleo": 0.1}
TINY_TRAINING = TINY_BACKBONE | {
    "device": "cpu",
    "pretrain.backbone": "timm:test_vit",
    "pretrain.steps": 6,
    "pretrain.batch_size": 4,
    "pretrain.learning_rate": 1e-3,
    # The weights are random only to spare a download, so they get the settings of released ones.
    "pretrain.layer_decay": 0.9,
    "pretrain.heads_first": 0.2,
    "pretrain.frozen_layers": 0.5,
    "objective.dino": TINY_HEAD | TINY_TEACHER,
    "objective.dinov2": TINY_HEAD | TINY_TEACHER | {"final_teacher_temperature": 0.07},
    "pretrain.precision": "fp32",
    "pretrain.checkpoint_minutes": 0,  # so short a training would otherwise have no checkpoint
    "augmentation.multicrop": TINY_VIEWS | {"hue": 0.1},
    "augmentation.lemonfm": TINY_VIEWS,
}


QUICK_EVALUATION = {
    "device": "cpu",
    "backbone.random.size": 32,
    "evaluate.resamples": 100,
    "pretrain.precision": "fp32",
    "head.dpt.width": 8,
    "head.tcn": {"layers": 2, "learning_rate": 1e-2},
    "finetune": {"least_steps": 30, "epochs": 1, "batch_size": 8, "probes": 2, "head_learning_rate": 0.03},
}


def evaluate(benchmark, data, settings=(), backbone="random:test_vit", **options):
    """Evaluate a tiny backbone with the quick settings."""
    recipe = lemonkit.load_recipe(settings=QUICK_EVALUATION | dict(settings))
    return lemonkit.evaluate(backbone, benchmark, data, recipe, **options)


def tiny(settings=(), **changes):
    """Return the settings of the tiny training, with dotted `settings` and with `changes` to its pretrain table."""
    return TINY_TRAINING | dict(settings) | {f"pretrain.{key}": value for key, value in changes.items()}


def pretrain(dataset, output, settings=(), **changes):
    """Run the tiny training."""
    return lemonkit.pretrain(dataset, output, lemonkit.load_recipe(settings=tiny(settings, **changes)))


def weights(run):
    """Return the weights of a run's last step."""
    return load_file(run / "last/model.safetensors")


def as_options(settings):
    """Yield settings as --set options."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from as_options({f"{key}.{name}": inner for name, inner in value.items()})
        else:
            yield from ("--set", f"{key}={json.dumps(value)}")


def lemon(*arguments, exit_code=0):
    """Run a command and check its exit code. It runs in this process, which saves importing torch again."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def error_of(*arguments):
    """Run a command that must fail, and return its one line of error."""
    result = lemon(*arguments, exit_code=1)
    notices = (
        "Skipped",
        "Ignored",
        "Found ",
        "  case ",
        "If these are not the patients",
        "The method is",
        "Training took",
    )
    [line] = [line for line in result.stderr.splitlines() if not line.startswith(notices)]
    return line


def kill_once(ready, *arguments):
    """Start `lemon` in a new process, and kill it the moment that `ready()` is true."""
    with subprocess.Popen([*LEMON, *map(str, arguments)]) as process:
        while process.poll() is None and not ready():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL


def files_of(folder):
    """Return the content of every file that does not depend on when and where the commands ran."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not _is_incidental(path))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def _is_incidental(path):
    return path.name.endswith((".lock", "timings.json")) or path.parent.name in ("runs", "tensorboard")
