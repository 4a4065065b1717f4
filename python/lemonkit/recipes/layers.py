"""Lays the tables of a recipe, of those that it extends and of the user's changes over each other."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lemonkit.errors import LemonError

Table = dict[str, Any]
FROM_SCRATCH = "from_scratch"
DISTILLING = "distilling"
# The tables that apply only under a condition. They come right after the table that holds them, in this order.
_CONDITIONS = {DISTILLING: "to the objective distillation", FROM_SCRATCH: "to a backbone with random weights"}


@dataclass(frozen=True)
class Layer:
    """One table of settings.

    Attributes:
        is_built_in: False if the user wrote it.
        condition: The name of the condition under which it applies, or None if it always does.
    """

    settings: Table
    is_built_in: bool
    condition: str | None = None


def split_into_layers(table: Mapping[str, Any], is_built_in: bool, device: str) -> list[Layer]:
    """Return a file's plain and conditional settings as layers, and then those of its `cpu` table if that applies."""
    plain = dict(table)
    on_cpu = _pop_table(plain, "cpu", "on a CPU")
    layers = []
    for settings in [plain, on_cpu] if device == "cpu" else [plain]:
        conditional = {name: _pop_table(settings, name, meaning) for name, meaning in _CONDITIONS.items()}
        layers.append(Layer(settings, is_built_in))
        layers.extend(Layer(inner, is_built_in, name) for name, inner in conditional.items() if inner)
    return layers


def combine(layers: Sequence[Layer], conditions: Sequence[str] = ()) -> Table:
    """Lay each layer that applies under some conditions over those before it."""
    tables = [layer.settings for layer in layers if layer.condition is None or layer.condition in conditions]
    return functools.reduce(_merge_tables, tables, {})


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Table:
    """Lay `changes` over `base`, and return one nested table. The keys of both may be dotted."""
    merged: Table = {}
    for key, value in [*base.items(), *changes.items()]:
        for name in reversed(key.split(".")):
            value = {name: value}
        merged = _merge_tables(merged, value)
    return merged


def _pop_table(settings: Table, key: str, condition: str) -> Table:
    """Take out of some settings the table of those that apply only under a condition."""
    table = settings.pop(key, {})
    if not isinstance(table, dict):
        raise LemonError(f"{key} must be a table of the settings that apply {condition}")
    return dict(table)


def _merge_tables(base: Table, changes: Table) -> Table:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge_tables(base[key], value)
        else:
            merged[key] = value
    return merged
