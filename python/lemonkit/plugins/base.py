"""The base of every component. A component's fields are its options."""

import pickle
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, SupportsIndex

from pydantic import AfterValidator, PrivateAttr

from lemonkit._io.files import list_files
from lemonkit._io.hashing import content_key, key_of
from lemonkit._io.options import Options
from lemonkit._io.progress import notice
from lemonkit.errors import LemonError
from lemonkit.plugins.local import code_version, pickle_by_value
from lemonkit.plugins.registry import LOCAL_PACKAGE, LocalEntry, RegistryEntry, registry
from lemonkit.plugins.signatures import CheckedSignatures, SignatureError, describe_missing_methods


def _resolve_existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError("no such file or folder")
    return path.resolve()


#: The type of an option that names a file, or a folder of files. Results depend on their content, and not on their
#: path.
ModelPath = Annotated[Path, AfterValidator(_resolve_existing)]


class BaseComponent(CheckedSignatures, Options):
    """A component with its options set. Creating one must be cheap, so load models on first use.

    Make one by name, with `create`, or by calling its class, which need not be installed.
    """

    kind: ClassVar[str]
    # For `lemon plugins check`: options to try it with, and those that have a default but must be set before it runs.
    trial_options: ClassVar[Mapping[str, Any]] = {}
    needed_to_run: ClassVar[tuple[str, ...]] = ()
    _entry: RegistryEntry | None = PrivateAttr(None)

    @classmethod
    def create(cls, name: str, options: Mapping[str, Any] | None = None) -> Self:
        """Create the registered component of this kind and name."""
        entry = registry().find(cls.kind, name)
        component_class = entry.load()
        subject = f"the {cls.kind} {name!r} of {entry.package}"
        if not (isinstance(component_class, type) and issubclass(component_class, cls)):
            raise LemonError(f"{subject} must be a subclass of {cls.__name__}")
        missing = describe_missing_methods(component_class)
        if missing:
            raise SignatureError(f"{subject} must define {missing}")
        component = component_class.parse(options or {}, f"{cls.kind}.{name}.")
        component._entry = entry
        return component.refreshed()

    @property
    def name(self) -> str:
        """The name by which recipes and stored results know this component."""
        return self._registered().name

    @property
    def reference(self) -> str:
        """What a recipe writes to ask for this component. For most kinds, that is its name."""
        return self.name

    def with_options(self, **changes: Any) -> Self:
        """Return a copy in which some options have other values, which are checked."""
        unchanged = {name: value for name, value in self if name in self.model_fields_set}
        changed = self.parse(unchanged | changes, f"{self.kind}.{self.name}.")
        changed._entry = self._entry
        return changed

    def refreshed(self) -> Self:
        """Return a copy that has cached nothing, so that it sees its files, and code that is not installed, anew."""
        nested = {name: value.refreshed() for name, value in self if isinstance(value, BaseComponent)}
        copy = self.model_copy(update=nested)
        for cached in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[cached]
        if isinstance(copy._entry, LocalEntry):
            copy._entry = None
        return copy

    def settings(self) -> dict[str, Any]:
        """Return all that this component's results depend on: its options, with each file as a hash of its content."""
        values = dict(self)
        options = self.model_dump(mode="json")
        return {name: self._hash_paths(values.get(name), as_json) for name, as_json in options.items()}

    def record(self) -> dict[str, Any]:
        """Return what data sets and runs store of this component."""
        entry = self._registered()
        return {"name": entry.name, "package": entry.package, "version": entry.version, "options": self.settings()}

    def announce_version_change(self, package: str, version: str, weights: Path) -> None:
        """Say if stored weights were trained with other code than this component's, where that is not installed."""
        entry = self._registered()
        if LOCAL_PACKAGE in (package, entry.package) and (package, version) != (entry.package, entry.version):
            notice(
                f"{weights}: the {self.kind} {self.name!r} has changed since this was trained, so results may be wrong."
            )

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Let a class in a script or notebook be found by name as soon as it is defined."""
        super().__init_subclass__(**keywords)
        if cls.__module__ == "__main__" and hasattr(cls, "kind"):
            registry().add_local(cls.kind, cls)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle a class that is not installed by value, so that workers and ranks need not import it."""
        if not isinstance(self._registered(), LocalEntry):
            return super().__reduce_ex__(protocol)
        return _unpickle_local, (pickle_by_value(type(self), self.__getstate__()),)

    def _hash_paths(self, value: object, as_json: Any) -> Any:
        """Return an option's JSON form with a hash for each path in it, since a path can name a person.

        A `Path` stands for its content. An absolute path in plain text stands only for itself.
        """
        if isinstance(value, Path):
            if value not in self._content_keys:
                self._content_keys[value] = "-".join(map(content_key, list_files(value)))
            return self._content_keys[value]
        if isinstance(value, str) and Path(value).is_absolute():
            return key_of(value)
        if isinstance(value, list | tuple) and isinstance(as_json, list):
            return list(map(self._hash_paths, value, as_json))
        if isinstance(value, dict) and isinstance(as_json, dict):
            return dict(zip(as_json, map(self._hash_paths, value.values(), as_json.values()), strict=True))
        return as_json

    @cached_property
    def _content_keys(self) -> dict[Path, str]:
        """The hash of each file that has been read, since weights are large."""
        return {}

    def _registered(self) -> RegistryEntry:
        """Return this component's entry. One that was made by calling its class gets it on first use."""
        if self._entry is None:
            self._entry = _entry_of_class(self.kind, type(self))
        return self._entry


class DeviceComponent(BaseComponent):
    """A component that is told on which device its model should run."""

    _device: str = PrivateAttr("cpu")

    @property
    def device(self) -> str:
        """The torch device for its model, such as "cpu" or "cuda:1"."""
        return self._device

    def on(self, device: str) -> Self:
        """Set the device, and return this component."""
        self._device = device
        return self

    def with_options(self, **changes: Any) -> Self:
        """Return a copy with other options, on the same device."""
        return super().with_options(**changes).on(self.device)


def _entry_of_class(kind: str, component_class: type) -> RegistryEntry:
    """Return the entry under which a package offers a class, or else register the class in this process."""
    top_package = component_class.__module__.partition(".")[0]
    for entry in registry().entries:
        module, _, class_name = entry.factory.partition(":")
        # Names are compared first, so that no unrelated plugin is imported.
        may_match = class_name == component_class.__qualname__ and module.partition(".")[0] == top_package
        if entry.kind == kind and may_match and entry.load() is component_class:
            return entry
    entry = registry().add_local(kind, component_class)
    if entry.name in registry().names(kind):
        package = registry().find(kind, entry.name).package
        raise LemonError(
            f"the class {entry.factory} would be the {kind} {entry.name!r}, "
            f"which {package} already offers; give the class another name"
        )
    return replace(entry, version=code_version(component_class))


def _unpickle_local(pickled: bytes) -> BaseComponent:
    """Rebuild a component whose class is not installed, and let this process find the class by name."""
    component_class, state = pickle.loads(pickled)
    component: BaseComponent = component_class.__new__(component_class)
    component.__setstate__(state)
    registry().add_local(component.kind, component_class)
    return component
