"""What the shell offers for an option's value. It imports nothing heavy, since it runs at every Tab."""

import re
import tomllib
from collections.abc import Callable, Iterable
from importlib import resources

import click
from click.shell_completion import CompletionItem

from lemonkit.plugins import registry

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
RECIPES = resources.files("lemonkit") / "recipes"


def _among(names: Callable[[], Iterable[str]], or_files: bool = False) -> Completer:
    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        found = [CompletionItem(name) for name in sorted(set(names())) if name.startswith(typed)]
        return found or [CompletionItem(typed, type="file")] * or_files

    return complete


def parts(*kinds: str) -> Completer:
    return _among(lambda: (name for kind in kinds for name in registry().names(kind)), kinds == ("backbone",))


def _keys(table: dict[str, object], prefix: str = "") -> Iterable[str]:
    for key, value in table.items():
        yield from _keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]


def _every_key() -> Iterable[str]:
    """Those with no default are comments in the file."""
    text = re.sub(r"(?m)^# (?=\w+ = )", "", (RECIPES / "base.toml").read_text())
    return _keys(tomllib.loads(text) | {"cpu": {}})


def _runnable() -> set[str]:
    return {file.name.removesuffix(".toml") for file in RECIPES.iterdir() if file.name.endswith(".toml")} - {"base"}


recipes, keys = _among(_runnable, or_files=True), _among(_every_key)
