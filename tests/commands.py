"""Running `lemon` as a user does, and the smallest settings that still exercise everything."""

import json
import signal
import subprocess
import sys
import time

from click.testing import CliRunner

from lemonkit.cli import main

LEMON = [sys.executable, "-m", "lemonkit"]
TINY_BACKBONE = {"backbone.timm.pretrained": False, "backbone.timm.size": 32}
TINY_TRAINING = TINY_BACKBONE | {
    "device": "cpu",
    "pretrain.backbone": "timm:test_vit",
    "pretrain.steps": 6,
    "pretrain.batch_size": 4,
    "pretrain.learning_rate": 1e-3,
    "augmentation.multicrop": {"global_size": 48, "local_size": 32, "local_views": 2},
    "objective.dino": {"prototypes": 64, "hidden": 32, "bottleneck": 16},
}


def as_options(settings):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from as_options({f"{key}.{name}": inner for name, inner in value.items()})
        else:
            yield from ("--set", f"{key}={json.dumps(value)}")


def lemon(*arguments):
    """In this process, which saves importing torch again. An unexpected exception is raised."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def error_of(*arguments):
    result = lemon(*arguments)
    assert result.exit_code == 1, result.output
    [line] = [line for line in result.stderr.splitlines() if not line.startswith(("Skipped", "Ignored"))]
    return line


def kill_once(ready, *arguments):
    """Start `lemon` in a process of its own, and kill it the moment that `ready()` is true."""
    with subprocess.Popen([*LEMON, *map(str, arguments)]) as process:
        while process.poll() is None and not ready():
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL


def files_of(folder):
    """The content of every file that does not depend on when and where the commands ran."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not _is_incidental(path))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def _is_incidental(path):
    return path.name == ".lock" or path.parent.name in ("runs", "tensorboard")
