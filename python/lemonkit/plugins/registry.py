"""Finds the installed plugins and what they offer."""

import functools
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import pluggy

from lemonkit.errors import LemonError, suggestion
from lemonkit.plugins import hooks

KINDS = ("filter", "augmentation", "backbone", "objective", "head", "benchmark", "command")


@dataclass(frozen=True)
class Entry:
    """A component, and where it came from."""

    kind: str
    name: str
    summary: str
    factory: str
    package: str
    version: str

    def load(self) -> Any:
        try:
            return pkgutil.resolve_name(self.factory)
        except Exception as error:
            raise LemonError(f"the {self.kind} {self.name!r} of {self.package} fails to load: {error!r}") from error


class Registry:
    """`entries` lists every component. `failures` names the packages that could not be loaded."""

    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        self.entries: list[Entry] = []
        self.failures: list[str] = []
        # pluggy's own loader would stop at the first broken plugin.
        for point in entry_points:
            package, version = (point.dist.name, point.dist.version) if point.dist else (point.module, "unknown")
            try:
                self.entries += _entries_of(point.load(), package, version)
            except Exception as error:
                self.failures.append(f"the plugin {package} is ignored: {error!r}")

    def names(self, kind: str) -> list[str]:
        return [entry.name for entry in self.entries if entry.kind == kind]

    def find(self, kind: str, name: str) -> Entry:
        found = [entry for entry in self.entries if (entry.kind, entry.name) == (kind, name)]
        if not found:
            hints = [suggestion(name, self.names(kind)), *self.failures]
            raise LemonError(f"unknown {kind} {name!r}; {'; '.join(hints)}")
        if len(found) > 1:
            packages = " and ".join(entry.package for entry in found)
            raise LemonError(f"{packages} both offer the {kind} {name!r}; uninstall one of them")
        return found[0]


def _entries_of(plugin: object, package: str, version: str) -> list[Entry]:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(plugin, package)
    manager.check_pending()
    return [
        Entry(kind, component.name, component.summary, component.factory, package, component.version or version)
        for kind in KINDS
        for components in getattr(manager.hook, f"lemonkit_{kind}s")()
        for component in components
    ]


@functools.cache
def registry() -> Registry:
    """The plugins installed in this environment, the built-in ones among them."""
    return Registry(metadata.entry_points(group=hooks.PROJECT))
