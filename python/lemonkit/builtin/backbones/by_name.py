"""timm's models by name, and the folders that runs export."""

import json
from abc import abstractmethod
from pathlib import Path
from types import MappingProxyType
from typing import Any

import timm
import torch
from pydantic import Field, field_validator
from safetensors.torch import load_file
from timm.models import split_model_name_tag

from lemonkit.builtin.backbones.encoder import PLAIN_RELU, TimmEncoder, flexible_args, use_plain_relu
from lemonkit.builtin.downloads import with_released_weights
from lemonkit.errors import LemonError, first_line, suggestion
from lemonkit.files import content_key
from lemonkit.plugins.backbones import Backbone, Encoder

LOCAL = "local-dir:"
DEFAULT_SIZE = 224


class Timm(Backbone):
    """`size` is the input's side: by default a folder's own, and 224 otherwise. A folder's weights always load."""

    trial_options = MappingProxyType({"model": "test_vit", "pretrained": False})
    model: str
    size: int | None = Field(default=None, ge=16, le=2048)
    pretrained: bool = True

    @field_validator("model")
    @classmethod
    def _known_to_timm(cls, model: str) -> str:
        if ":" not in model and not timm.is_model(model):
            close = suggestion(split_model_name_tag(model)[0], timm.list_models())
            raise ValueError(f"timm has no such model{f'; {close}' if close.endswith('?') else ''}")
        return model

    @property
    def _folder(self) -> Path | None:
        return Path(self.model.removeprefix(LOCAL)) if self.model.startswith(LOCAL) else None

    def settings(self) -> dict[str, Any]:
        if not self._folder:
            return super().settings()
        files = sorted(file for file in self._folder.iterdir() if file.is_file())
        return super().settings() | {"model": LOCAL + "-".join(map(content_key, files))}

    @property
    def is_random(self) -> bool:
        return not (self.pretrained or self._folder)

    def load(self) -> Encoder:
        return self._explained(with_weights=not self.is_random)

    def outline(self) -> Encoder:
        with torch.device("meta"):
            return self._explained(with_weights=False)

    def _explained(self, with_weights: bool) -> Encoder:
        try:
            return self._build(with_weights)
        except LemonError:
            raise
        except Exception as error:  # timm, the hub client and safetensors each have their own
            name = self.model.removeprefix(LOCAL)
            raise LemonError(f"cannot load the backbone {name}: {first_line(error)}") from error

    def _build(self, with_weights: bool) -> Encoder:
        config = json.loads((self._folder / "config.json").read_bytes()) if self._folder else {}
        size = self.size or (config["pretrained_cfg"]["input_size"][-1] if config else DEFAULT_SIZE)
        model_args = config.get("model_args", {}) | flexible_args(self.model, size)
        altered = PLAIN_RELU in config
        create = with_released_weights if with_weights and not altered else timm.create_model
        model = create(self.model, num_classes=0, **model_args)
        if altered:
            use_plain_relu(model)
            if with_weights and self._folder:
                model.load_state_dict(load_file(self._folder / "model.safetensors"))
        return TimmEncoder(model, size, model_args, with_weights)


class _Preset(Backbone):
    """A short name for one of timm's models."""

    @abstractmethod
    def _timm(self) -> Timm: ...

    def load(self) -> Encoder:
        return self._timm().load()

    def outline(self) -> Encoder:
        return self._timm().outline()


class Untrained(_Preset):
    """One of timm's architectures, with random weights."""

    trial_options = MappingProxyType({"model": "test_convnext"})
    model: str
    size: int = Field(default=DEFAULT_SIZE, ge=16, le=2048)

    def _timm(self) -> Timm:
        return Timm.parse({"model": self.model, "size": self.size, "pretrained": False}, "backbone.random.")


class DinoV2Small(_Preset):
    """It has no options, because the built-in gate is fitted to exactly this embedding."""

    @property
    def is_random(self) -> bool:
        return False

    def _timm(self) -> Timm:
        return Timm(model="vit_small_patch14_reg4_dinov2.lvd142m")
