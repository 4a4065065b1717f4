import json
import subprocess
import sys

import pytest

import lemonkit
from commands import error_of, lemon
from lemonkit.plugins import registry
from lemonkit.plugins.part import Part

PLUGIN = """
import click
import numpy as np
from lemonkit.plugins import Component, hookimpl
from lemonkit.plugins.filters import FrameFilter

class Late(FrameFilter):
    after: float = 3

    def score(self, frames):
        return np.zeros(len(frames.pictures))

    def judge(self, scores, times):
        return ["late" if time > self.after else None for time in times]

hello = click.Command("hello", callback=lambda: click.echo("hello from a plugin"))

@hookimpl
def lemonkit_filters():
    return [Component("late", "Rejects late frames", f"{__name__}:Late")]

@hookimpl
def lemonkit_commands():
    return [Component("hello", "Greets", f"{__name__}:hello")]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package as pip would."""

    def install(name, source):
        info = tmp_path / "site" / f"{name}-2.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 2.0\n")
        (info / "entry_points.txt").write_text(f"[lemonkit]\n{name} = {name}\n")
        (info.parent / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        sys.modules.pop(name, None)
        registry.cache_clear()

    yield install
    registry.cache_clear()


def test_every_built_in_is_listed_and_keeps_its_contract():
    listed = [entry for entry in json.loads(lemon("plugins", "--json").stdout) if entry["package"] == "lemonkit"]
    assert {entry["kind"] for entry in listed} == {
        "filter",
        "augmentation",
        "backbone",
        "objective",
        "head",
        "benchmark",
    }
    for entry in (entry for entry in registry().entries if entry.kind != "command"):
        assert issubclass(entry.load(), Part)
        assert entry.load().kind == entry.kind
        assert not entry.load().__abstractmethods__


def test_an_outside_plugin_joins_the_pipeline_and_is_recorded(install, videos, tmp_path):
    install("outsider", PLUGIN)
    assert lemon("hello").stdout == "hello from a plugin\n"
    lemon("curate", videos / "SMITH_b.mp4", "-o", tmp_path / "data", "--filter", "late", "--set", "filter.late.after=5")
    dataset = lemonkit.open_dataset(tmp_path / "data")
    assert {(row["time"] > 5, row["reason"] == "late") for row in dataset.frames.to_pylist()} == {(1, 1), (0, 0)}
    assert dataset.recipe["filters"][-1] == {
        "name": "late",
        "package": "outsider",
        "version": "2.0",
        "options": {"after": 5},
    }


@pytest.mark.parametrize("source", ["raise RuntimeError", PLUGIN.replace("lemonkit_filters", "lemonkit_filter")])
def test_a_broken_plugin_is_named_and_the_others_work(install, source):
    install("broken", source)
    result = lemon("plugins")
    assert "the plugin broken is ignored" in result.stderr
    assert "dinov2-small" in result.stdout


def test_two_parts_with_one_name_are_refused(install, tmp_path):
    install("rival", PLUGIN.replace('Component("late"', 'Component("inside"'))
    assert "both offer the filter 'inside'" in error_of("curate", tmp_path, "-o", tmp_path / "data")


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["plugins"]])
def test_help_and_listing_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "lemonkit", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "pyarrow", "pydantic"}
