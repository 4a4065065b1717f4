"""Finds the installed plugins, and looks up their components by name."""

import functools
import inspect
import pkgutil
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import pluggy

from lemonkit.errors import LemonError, suggestion
from lemonkit.plugins import hooks
from lemonkit.plugins.signatures import SignatureError

#: The kinds of component.
KINDS = (
    "reader",
    "filter",
    "selection",
    "augmentation",
    "backbone",
    "objective",
    "head",
    "benchmark",
    "metric",
    "command",
)
KIND_BY_HOOK = {f"lemonkit_{kind}s": kind for kind in KINDS}
#: The version of the plugin API. It goes up when the contracts gain something that a plugin may need.
API = 2
LOCAL_PACKAGE = "(not installed)"
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_+")
_REMEDY = "install what it lacks, or upgrade or uninstall it"


class UnknownComponentError(LemonError):
    """No component has the name that was asked for."""


@dataclass(frozen=True)
class RegistryEntry:
    """A component's description, with the package that offers it."""

    kind: str
    name: str
    summary: str
    factory: str
    package: str
    version: str

    def load(self) -> Any:
        """Import the component's class, or its command."""
        subject = f"the {self.kind} {self.name!r} of {self.package}"
        try:
            return pkgutil.resolve_name(self.factory)
        except SignatureError as error:
            raise SignatureError(f"{subject}: {error}") from None
        except Exception as error:
            raise LemonError(f"{subject} fails to load: {error!r}; {_REMEDY}") from error


@dataclass(frozen=True)
class LocalEntry(RegistryEntry):
    """The entry of a class that no package offers. It holds the class, and each instance works out its version."""

    component_class: type = field(compare=False)

    def load(self) -> Any:
        """Return the class."""
        return self.component_class


class Registry:
    """Holds the components of all plugins.

    `entries` lists the installed ones. `failures` has a message for each package or name that cannot be used.
    """

    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        self.entries: list[RegistryEntry] = []
        self.failures: list[str] = []
        self._local: dict[tuple[str, str], RegistryEntry] = {}
        # pluggy's loader would stop at the first broken plugin.
        for entry_point in entry_points:
            self._add_plugin(entry_point)
        counts = Counter((entry.kind, entry.name) for entry in self.entries)
        for (kind, name), count in counts.items():
            if count > 1:
                self.failures.append(self._describe_conflict(kind, name))

    def names(self, kind: str) -> list[str]:
        """Return the names of the installed components of one kind."""
        return [entry.name for entry in self.entries if entry.kind == kind]

    def find(self, kind: str, name: str) -> RegistryEntry:
        """Return the one component of this kind and name."""
        installed = self._installed(kind, name)
        if len(installed) > 1:
            raise LemonError(self._describe_conflict(kind, name))
        if installed:
            return installed[0]
        if (kind, name) in self._local:
            return self._local[kind, name]
        hints = [suggestion(name, self.names(kind)), *self.failures]
        raise UnknownComponentError(f"unknown {kind} {name!r}; {'; '.join(hints)}")

    def matching(self, name: str) -> list[RegistryEntry]:
        """Return the installed components that have this name, this KIND:NAME or this package."""
        found = [entry for entry in self.entries if name in (entry.name, f"{entry.kind}:{entry.name}", entry.package)]
        if not found:
            known = {entry.name for entry in self.entries} | {entry.package for entry in self.entries}
            hints = [suggestion(name, known), *self.failures]
            raise UnknownComponentError(f"no component or package {name!r}; {'; '.join(hints)}")
        return found

    def add_local(self, kind: str, component_class: type) -> LocalEntry:
        """Let this process find, by name, a class that no package offers. A later class of that name replaces it.

        `RedOut` gets the name "red-out". An installed component of that name still comes first.
        """
        name = _WORD_START.sub("-", component_class.__name__).strip("-").lower()
        factory = f"{component_class.__module__}:{component_class.__qualname__}"
        entry = LocalEntry(kind, name, "", factory, LOCAL_PACKAGE, "", component_class)
        self._local[kind, name] = entry
        return entry

    def _add_plugin(self, entry_point: metadata.EntryPoint) -> None:
        """Add a plugin's components, or else note why it is ignored."""
        package = entry_point.dist.name if entry_point.dist else entry_point.module
        version = entry_point.dist.version if entry_point.dist else "unknown"
        try:
            self.entries += _call_hooks(entry_point.load(), package, version)
        except LemonError as error:
            self.failures.append(f"the plugin {package} is ignored: {error}")
        except (Exception, SystemExit) as error:
            self.failures.append(f"the plugin {package} is ignored: {error!r}; {_REMEDY}")

    def _installed(self, kind: str, name: str) -> list[RegistryEntry]:
        return [entry for entry in self.entries if entry.kind == kind and entry.name == name]

    def _describe_conflict(self, kind: str, name: str) -> str:
        packages = " and ".join(entry.package for entry in self._installed(kind, name))
        return f"{packages} both offer the {kind} {name!r}; uninstall one of them, or rename its component"


@functools.cache
def registry() -> Registry:
    """Return the registry of the plugins in this environment, the built-in one among them."""
    return Registry(metadata.entry_points(group=hooks.PROJECT))


def _call_hooks(plugin: object, package: str, version: str) -> list[RegistryEntry]:
    """Ask one plugin for its components."""
    required_api = getattr(plugin, "LEMONKIT_API", API)
    if required_api > API:
        remedy = "upgrade lemonkit, or install an older release of the plugin"
        raise LemonError(f"it needs plugin API {required_api}, and this lemonkit has {API}; {remedy}")
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    _check_hooks(plugin, manager)
    manager.register(plugin, package)

    entries = []
    for hook, kind in KIND_BY_HOOK.items():
        for returned in getattr(manager.hook, hook)():
            for component in _as_components(returned, hook):
                description = component.name, component.summary, component.factory
                entries.append(RegistryEntry(kind, *description, package, component.version or version))
    return entries


def _as_components(returned: object, hook: str) -> list[hooks.Component]:
    """Return what a hook gave as a list, if it holds nothing but components."""
    if isinstance(returned, Iterable):
        components = list(returned)
        if all(isinstance(component, hooks.Component) for component in components):
            return components
    raise LemonError(f"its {hook} must return a list of Component")


def _check_hooks(plugin: object, manager: pluggy.PluginManager) -> None:
    """Refuse a hook that is misspelt, lacks its decorator or takes arguments."""
    for name in dir(plugin):
        marker = manager.parse_hookimpl_opts(plugin, name)
        if marker is None:
            if name in KIND_BY_HOOK:
                raise LemonError(f"its {name} lacks the decorator @hookimpl")
            continue
        hook = marker.get("specname") or name
        if hook not in KIND_BY_HOOK:
            if not marker.get("optionalhook"):
                raise LemonError(f"there is no hook {name}; {suggestion(name, KIND_BY_HOOK)}")
            continue
        try:
            inspect.signature(getattr(plugin, name)).bind()
        except TypeError:
            raise SignatureError(f"its {name} takes arguments; write `def {hook}() -> list[Component]`") from None
