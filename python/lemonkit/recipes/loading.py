"""Reads a recipe, and lays the user's changes over it."""

import functools
import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from lemonkit.dataset import kept_settings
from lemonkit.errors import LemonError, suggestion
from lemonkit.plugins.backbones import Backbone
from lemonkit.recipes.recipe import Recipe
from lemonkit.training import choose_device

DEFAULT, ROOT = "adapt", "base"
LARGEST_FILE = 1 << 20
Table = dict[str, Any]


def load_recipe(
    recipe: str | os.PathLike[str] = DEFAULT,
    settings: Mapping[str, Any] | None = None,
    *,
    filters: Sequence[str] = (),
    device: str | None = None,
    continuing: str | os.PathLike[str] | None = None,
) -> Recipe:
    """A built-in recipe by name, or a TOML file of what differs from the one that it `extends`, by default `adapt`.

    `settings` maps dotted keys, such as "pretrain.steps", to values. `filters` are added to the recipe's.
    `continuing` is a data set, whose own settings for curation then come between the recipe and `settings`.
    """
    changes = merge({}, settings or {})
    if continuing is None or not (kept := _kept_by(Path(continuing), changes)):
        return _load(os.fspath(recipe), [changes], filters, device)
    try:
        return _load(os.fspath(recipe), [kept, changes], filters, device)
    except LemonError as error:
        _load(os.fspath(recipe), [changes], filters, device)  # the mistake may be the caller's own
        raise LemonError(f"{continuing} keeps its settings, unless --recipe is given: {error}") from None


def _kept_by(dataset: Path, changes: Table) -> Table:
    """The seed and other backbones' options are left out, since they also steer training."""
    kept = merge({}, kept_settings(dataset))
    with suppress(KeyError, TypeError):
        if "share" in changes["curate"]["select"]:
            del kept["curate"]["select"]["count"]  # it would overrule the share
    with suppress(KeyError, TypeError, AttributeError):
        embedder = kept["curate"]["embedder"].partition(":")[0]
        kept["backbone"] = {name: options for name, options in kept["backbone"].items() if name == embedder}
    return {table: kept[table] for table in ("curate", "filter", "backbone") if table in kept}


def _load(name: str, changes: Sequence[Table], filters: Sequence[str], device: str | None) -> Recipe:
    layers = [*_lineage(name), *map(dict, changes)]
    devices = ["auto", *(layer["device"] for layer in layers if "device" in layer)]
    device = choose_device(device or str(devices[-1]))

    tables = []
    for layer in layers:
        on_cpu = _pop_table(layer, "cpu", "on a CPU")
        tables += [layer, on_cpu] if device == "cpu" else [layer]
    from_scratch = [_pop_table(table, "from_scratch", "to a backbone with random weights") for table in tables]
    result = _combined(tables, device)
    if any(from_scratch) and _starts_random(result):
        result = _combined([table for pair in zip(tables, from_scratch, strict=True) for table in pair], device)
    if added := [name for name in filters if name not in result.curate.filters]:
        result = Recipe.parse(_merge(result.model_dump(), {"curate": {"filters": [*result.curate.filters, *added]}}))
    result.check_parts()
    return result


def _pop_table(layer: Table, key: str, condition: str) -> Table:
    """Take out of a layer the table of settings that apply only under a condition."""
    table = layer.pop(key, {})
    if not isinstance(table, dict):
        raise LemonError(f"{key} must be a table of the settings that apply {condition}")
    return dict(table)


def _combined(tables: Sequence[Table], device: str) -> Recipe:
    """Lay each table over those before it."""
    return Recipe.parse(functools.reduce(_merge, tables) | {"device": device})


def _starts_random(recipe: Recipe) -> bool:
    """Tell whether pretraining starts from random weights."""
    try:
        return Backbone.named(recipe.pretrain.backbone, recipe.backbone).starts_random
    except LemonError:
        return False  # the recipe's checks, or the training's, name the mistake


def _lineage(name: str) -> list[Table]:
    """The recipes that one builds on, from the root to itself."""
    table = _read(name)
    if name == ROOT:
        return [table]
    parent = table.pop("extends", DEFAULT)
    if not isinstance(parent, str) or parent not in _built_in():
        raise LemonError(f"{name}: `extends` must name a built-in recipe; {suggestion(str(parent), _built_in())}")
    return [*_lineage(parent), table]


def _built_in() -> dict[str, Traversable]:
    files = resources.files(__package__).iterdir()
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def _read(name: str) -> Table:
    built_in = _built_in()
    if name in built_in:
        return tomllib.loads(built_in[name].read_text())
    if not Path(name).is_file():
        raise LemonError(f"{name}: no such recipe or file; {suggestion(name, built_in)}")
    return read_toml(Path(name))


def read_toml(path: Path) -> Table:
    if path.stat().st_size > LARGEST_FILE:
        raise LemonError(f"{path}: it may have at most {LARGEST_FILE >> 20} MB")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise LemonError(f"{path}: it must be saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise LemonError(f"{path}: not valid TOML: {error}") from None


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Table:
    """Settings, whose keys may be dotted, as one nested table."""
    merged: Table = {}
    for key, value in [*base.items(), *changes.items()]:
        for name in reversed(key.split(".")):
            value = {name: value}
        merged = _merge(merged, value)
    return merged


def _merge(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged
