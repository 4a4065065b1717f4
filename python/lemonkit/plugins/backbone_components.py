"""The contract of a backbone's component, which says which network to build. Naming one does not import torch."""

import os
import shutil
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PrivateAttr

from lemonkit._io.files import read_json
from lemonkit._io.hashing import verify_weights
from lemonkit._io.options import Options
from lemonkit.errors import LemonError
from lemonkit.plugins.base import BaseComponent
from lemonkit.plugins.registry import UnknownComponentError

if TYPE_CHECKING:
    from lemonkit.plugins.backbones import Encoder

#: The file in a backbone's folder that describes its network.
CONFIG_FILE = "config.json"
#: The file in a backbone's folder that holds its weights.
WEIGHTS_FILE = "model.safetensors"
_KNOWN_WEIGHTS_FILES = (WEIGHTS_FILE, "pytorch_model.bin")
# A key of a folder's config, and the backbone plugin that opens folders which have it.
_PLUGIN_BY_CONFIG_KEY = {"plugin": "saved", "architecture": "timm", "model_type": "transformers"}


class Origin(Options):
    """Names the plugin that builds an exported network again, and its options.

    `files` lists the options that are paths within the export.
    """

    format: Literal[1] = 1
    plugin: str
    package: str
    version: str
    options: dict[str, Any]
    files: tuple[str, ...] = ()

    def _with_files_copied_to(self, export: Path) -> Self:
        """Copy the files that the options name into an export, which then needs and reveals no path outside it."""
        options = dict(self.options)
        (export / "options").mkdir(exist_ok=True)
        for name in self.files:
            source = Path(options[name])
            if source.is_dir():
                options[name] = f"options/{name}"
                shutil.copytree(source, export / options[name], ignore=shutil.ignore_patterns(".*"))
            else:
                options[name] = f"options/{name}{source.suffix}"
                shutil.copyfile(source, export / options[name])
        return self.model_copy(update={"options": options})


def stored_origin(folder: Path) -> Origin | None:
    """Return the origin that an exported folder records, or None if the folder is in another library's layout."""
    config = read_json(folder / CONFIG_FILE)
    if isinstance(config, dict) and "plugin" in config:
        return Origin.parse(config, f"{folder / CONFIG_FILE}: ")
    return None


class Backbone(BaseComponent):
    """A component that says which network to build, and with which weights."""

    kind = "backbone"
    _given_name: str | None = PrivateAttr(None)

    @abstractmethod
    def load(self) -> "Encoder":
        """Build the network, with its weights."""

    @property
    def reference(self) -> str:
        """The name by which a recipe asks for it. That is the one that `named` got, or else its plugin and model."""
        if self._given_name is not None:
            return self._given_name
        if "model" in type(self).model_fields:
            return f"{self.name}:{dict(self)['model']}"
        return self.name

    @property
    def is_random(self) -> bool:
        """Whether the seed may decide its weights. If not, all seeds share its cached features."""
        return True

    @property
    def starts_random(self) -> bool:
        """Whether its weights are untrained. Override it if that is known without building the network."""
        return self.is_random and not self.outline().pretrained

    @property
    def folder(self) -> Path | None:
        """The folder that holds its weights, if that may be a run's export."""
        return None

    @property
    def has_custom_weights(self) -> bool:
        """Whether the user supplies its weights, as a file or a folder, so that they may already know endoscopy."""
        return any(isinstance(value, Path) for _, value in self)

    def outline(self) -> "Encoder":
        """Build the same network for a dry run, which needs its shapes and not its weights.

        Override it if the weights are slow to get, for example by building on the meta device.
        """
        return encoder_of(self)

    @classmethod
    def named(cls, name: str, options: Mapping[str, Mapping[str, Any]] | None = None) -> Self:
        """Return the backbone that a plugin's name, `PLUGIN:MODEL`, a model's folder or a checkpoint file stands for.

        `options` holds each backbone plugin's options under the plugin's name.
        """
        backbone = cls._from_name(name, options or {})
        backbone._given_name = name
        return backbone

    @classmethod
    def _from_name(cls, name: str, options: Mapping[str, Mapping[str, Any]]) -> Self:
        path = Path(name)
        if _is_file(path / CONFIG_FILE):
            plugin = _plugin_for_folder(path)
            if plugin is None:
                raise LemonError(f"{path / CONFIG_FILE}: written by neither lemonkit, timm nor transformers")
            verify_weights(path)
            return cls._with_model(plugin, f"local-dir:{name}" if plugin == "timm" else name, options)
        if _is_file(name):
            if path.name in _KNOWN_WEIGHTS_FILES and not options.get("file") and _plugin_for_folder(path.parent):
                return cls.named(str(path.parent), options)  # the config tells what the tensors cannot
            return cls._with_model("file", name, options)
        if ":" in name:
            plugin, model = name.split(":", 1)
            return cls._with_model(plugin, model, options)
        try:
            return cls.create(name, options.get(name))
        except UnknownComponentError as error:
            raise _explain_unknown_backbone(name, error) from None

    @classmethod
    def _with_model(cls, plugin: str, model: str, options: Mapping[str, Mapping[str, Any]]) -> Self:
        return cls.create(plugin, {**options.get(plugin, {}), "model": model})


def encoder_of(backbone: Backbone) -> "Encoder":
    """Load a backbone's network and note its origin, so that it can be exported."""
    from lemonkit.plugins.backbones import Encoder

    encoder = backbone.load()
    if not isinstance(encoder, Encoder):
        raise LemonError(f"the backbone {backbone.name!r} must load an Encoder, and not a {type(encoder).__name__}")
    if encoder.origin is None:
        record = backbone.record()
        encoder.origin = Origin(
            plugin=backbone.name,
            package=record["package"],
            version=record["version"],
            options=backbone.model_dump(mode="json"),
            files=tuple(name for name, value in backbone if isinstance(value, Path)),
        )
    return encoder


def _is_file(path: str | Path) -> bool:
    """Tell whether a file exists. Unlike `Path.is_file`, this also takes a name that is too long to be a path."""
    return os.path.isfile(path)  # noqa: PTH113


def _plugin_for_folder(folder: Path) -> str | None:
    """Return the name of the backbone plugin that opens a folder, or None if it has no config that one knows."""
    if not _is_file(folder / CONFIG_FILE):
        return None
    config = read_json(folder / CONFIG_FILE)
    if not isinstance(config, dict):
        return None
    for key, plugin in _PLUGIN_BY_CONFIG_KEY.items():
        if key in config:
            return plugin
    return None


def _explain_unknown_backbone(name: str, error: UnknownComponentError) -> LemonError:
    """Return an error that guesses what was meant by a name which is no plugin's, file's or model folder's."""
    path = Path(name)
    if _is_file(path / "backbone" / CONFIG_FILE):
        return LemonError(f"{name}: a run, and not a backbone; did you mean {path / 'backbone'}?")
    hint = "name timm's models as timm:MODEL"
    if "/" in name or path.suffix:
        return LemonError(f"{name}: neither a checkpoint file nor a backbone folder; {hint}")
    return UnknownComponentError(f"{error} ({hint})")
