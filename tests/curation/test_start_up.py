"""A curation that runs no model does not import torch, which takes longer than all else that it does."""

import subprocess
import sys

import pytest

import lemonkit
from lemonkit._nn.gpu_diagnosis import has_gpu_driver

pytestmark = [pytest.mark.slow, pytest.mark.skipif(has_gpu_driver(), reason="torch has to look for the GPU")]


def run_and_list_imports(*arguments):
    """Run `lemon` in a new process, and return its messages and the modules that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "lemonkit", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stderr.splitlines()
    modules = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    return "\n".join(line for line in lines if not line.startswith("import time:")), modules


def test_a_curation_with_nothing_to_do(copy):
    lemonkit.curate([], copy)  # a copy is verified once
    messages, modules = run_and_list_imports("curate", "-o", copy)
    assert "up to date" in messages
    assert "pyarrow" in modules
    assert "torch" not in modules


def test_a_refused_recipe(videos, tmp_path):
    messages, modules = run_and_list_imports("curate", videos, "-o", tmp_path / "new", "--set", "filter.text.lingr=1")
    assert "filter.text.lingr" in messages
    assert "pydantic" in modules
    assert "torch" not in modules
