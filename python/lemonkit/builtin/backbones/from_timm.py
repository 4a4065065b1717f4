"""timm's models: by name, from the Hugging Face Hub, and from folders such as those that runs export."""

from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from pydantic import Field

from lemonkit.builtin.backbones.dinov2_models import initialise_as_dinov2, is_dinov2_vit, swiglu_variant
from lemonkit.builtin.backbones.encoder import TimmEncoder
from lemonkit.builtin.backbones.timm_models import (
    DEFAULT_SIZE,
    PLAIN_RELU,
    Pooling,
    TimmName,
    is_dinov3_vit,
    size_and_pooling_args,
    use_plain_relu,
)
from lemonkit.plugins import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    Backbone,
    Encoder,
    LemonError,
    added_option,
    content_key,
    create_pretrained_timm_model,
    explain_download_errors,
    first_line,
    load_strictly,
    read_json,
    read_safetensors,
    verify_weights,
)

FOLDER_PREFIX = "local-dir:"
HUB_PREFIXES = ("hf-hub:", "hf_hub:")


class TimmBackbone(Backbone):
    """Loads one of timm's models (Wightman), named as `timm:MODEL`, or a folder in timm's layout, such as a run's.

    `model` is a name in timm's registry, `hf-hub:OWNER/NAME`, or `local-dir:FOLDER`.
    `size` is the side of the input, in pixels. By default it is that of a folder's config, and otherwise 224.
    `pretrained` loads the released weights. A folder's weights are always loaded.
    `pooling` overrides a ViT's usual features: "token" for the class token, or "avg" for the mean of the patch tokens.
    """

    trial_options = MappingProxyType({"model": "test_vit", "pretrained": False})
    model: TimmName
    size: int | None = Field(default=None, ge=16, le=2048)
    pretrained: bool = True
    pooling: Pooling | None = None

    @property
    def is_random(self) -> bool:
        """Whether no weights are loaded."""
        return not self.pretrained and self.folder is None

    @property
    def starts_random(self) -> bool:
        """Whether no weights are loaded, which is known without building the network."""
        return self.is_random

    @property
    def has_custom_weights(self) -> bool:
        """Whether the weights are those of a folder or a hub repository, and not of timm's registry."""
        return self.folder is not None or self._repository is not None

    def settings(self) -> dict[str, Any]:
        """Return the options, with a folder as the hashes of its files."""
        settings = _with_pooling(super().settings(), self.pooling_override())
        if self.folder:
            files = sorted(file for file in self.folder.iterdir() if file.is_file())
            settings["model"] = FOLDER_PREFIX + "-".join(map(content_key, files))
        return settings

    def load(self) -> Encoder:
        """Build the model, and load its weights if it has any."""
        if self.folder:
            verify_weights(self.folder)
        return self._build_encoder(with_weights=not self.is_random)

    def outline(self) -> Encoder:
        """Build the model on the meta device."""
        with torch.device("meta"):
            return self._build_encoder(with_weights=False)

    def pooling_override(self) -> Pooling | None:
        """Return the pooling that replaces the one that timm would use, if any."""
        config = self._config
        if not is_dinov3_vit(config.get("architecture", self.model)):
            return self.pooling

        pooling = self.pooling
        # A classifier or a run's export keeps the pooling that it was trained with. Only timm writes `global_pool`.
        is_classifier = bool(config.get("num_classes"))
        is_run_export = bool(config) and "global_pool" not in config
        if pooling is None and not is_classifier and not is_run_export:
            pooling = "token"
        if pooling == self._stored_model_args.get("global_pool", "avg"):
            return None
        return pooling

    @property
    def folder(self) -> Path | None:
        """The folder of a `local-dir:` model."""
        return Path(self.model.removeprefix(FOLDER_PREFIX)) if self.model.startswith(FOLDER_PREFIX) else None

    @property
    def _repository(self) -> str | None:
        return self.model.partition(":")[2] if self.model.startswith(HUB_PREFIXES) else None

    @cached_property
    def _config(self) -> dict[str, Any]:
        """The config of a folder or a hub repository. A model in timm's registry has none."""
        path = self._fetch(CONFIG_FILE)
        if path is None:
            return {}
        config = read_json(path)
        if not isinstance(config, dict) or not isinstance(config.get("architecture"), str):
            remedy = "if it is a model of the transformers library, name a folder that holds it, with no prefix"
            raise LemonError(f"{self.model}: its {CONFIG_FILE} names no architecture of timm's; {remedy}")
        return config

    @property
    def _stored_model_args(self) -> dict[str, Any]:
        """The config's arguments for the architecture, without the size of its classifier."""
        model_args = dict(self._config.get("model_args") or {})
        model_args.pop("num_classes", None)
        return model_args

    @property
    def _input_size(self) -> int:
        if self.size:
            return self.size
        if not self.folder:
            return DEFAULT_SIZE
        size: int = self._config.get("pretrained_cfg", self._config)["input_size"][-1]
        return size

    def _fetch(self, name: str) -> Path | None:
        """Return a file of the folder, or download it from the hub repository. A name in the registry has no files."""
        if self._repository:
            repository, _, revision = self._repository.partition("@")
            with explain_download_errors(repository):
                return Path(hf_hub_download(repository, name, revision=revision or None))
        return self.folder / name if self.folder else None

    def _build_encoder(self, with_weights: bool) -> Encoder:
        try:
            adapted_args = size_and_pooling_args(self.model, {}, self._input_size, self.pooling_override())
            model = self._create_model(with_weights, adapted_args)
            return TimmEncoder(model, self._input_size, self._stored_model_args | adapted_args, with_weights)
        except LemonError:
            raise
        except Exception as error:  # timm, the hub's client and safetensors each raise other kinds
            name = self.model.removeprefix(FOLDER_PREFIX)
            raise LemonError(f"cannot load the backbone {name}: {first_line(error)}") from error

    def _create_model(self, with_weights: bool, model_args: dict[str, Any]) -> Any:
        if self._repository:
            with explain_download_errors(self._repository):
                return self._create_from_config(with_weights, model_args)
        if self.folder:
            return self._create_from_config(with_weights, model_args)
        if with_weights:
            return create_pretrained_timm_model(self.model, num_classes=0, **model_args)
        return timm.create_model(self.model, num_classes=0, **model_args)

    def _create_from_config(self, with_weights: bool, model_args: dict[str, Any]) -> Any:
        """Create the model of a folder or a hub repository. timm adds the `model_args` of its config."""
        model = timm.create_model(self.model, num_classes=0, **model_args)
        if PLAIN_RELU in self._config:
            use_plain_relu(model)
            weights_file = self._fetch(WEIGHTS_FILE) if with_weights else None
            if weights_file:
                load_strictly(model, read_safetensors(weights_file), weights_file)
        elif with_weights:
            # timm overlooks missing weights whenever it drops a classifier, so the model is first loaded whole.
            weights = timm.create_model(self.model, pretrained=True, **model_args).state_dict()
            model.load_state_dict({name: weights[name] for name in model.state_dict()})
        return model


def _with_pooling(settings: dict[str, Any], pooling: Pooling | None) -> dict[str, Any]:
    """Name the pooling only where it differs from timm's, so that a stored key changes only when the features do."""
    settings = {name: value for name, value in settings.items() if name != "pooling"}
    if pooling:
        settings["pooling"] = pooling
    return settings


class RandomBackbone(Backbone):
    """Builds one of timm's architectures with random weights, named as `random:MODEL`.

    `model` is a name in timm's registry.
    `size` is the side of the input, in pixels.
    `pooling` overrides a ViT's usual features: "token" for the class token, or "avg" for the mean of the patch tokens.
    Two options apply only to DINOv2's architectures. `dinov2_init` initialises the weights as DINOv2's code does, and
    `swiglu` gives a smaller ViT the SwiGLU layers of ViT-g.
    """

    trial_options = MappingProxyType({"model": "test_convnext"})
    model: str
    size: int = Field(default=DEFAULT_SIZE, ge=16, le=2048)
    pooling: Pooling | None = None
    dinov2_init: bool = added_option(False)
    swiglu: bool = added_option(False)

    @property
    def starts_random(self) -> bool:
        """Whether its weights are untrained, as they are unless `model` is a folder."""
        return self._timm_backbone().starts_random

    def settings(self) -> dict[str, Any]:
        """Return the options, with the pooling only if it is not timm's."""
        return _with_pooling(super().settings(), self._timm_backbone().pooling_override())

    def load(self) -> Encoder:
        """Build timm's model, or DINOv2's version of it."""
        backbone = self._timm_backbone()
        if not is_dinov2_vit(self.model):
            return backbone.load()
        architecture, model_args = swiglu_variant(self.model) if self.swiglu else (self.model, {})
        model_args |= size_and_pooling_args(architecture, model_args, self.size, self.pooling)
        model = timm.create_model(architecture, num_classes=0, **model_args)
        if self.dinov2_init:
            initialise_as_dinov2(model)
        return TimmEncoder(model, self.size, model_args, pretrained=False)

    def outline(self) -> Encoder:
        """Build the model on the meta device."""
        if not is_dinov2_vit(self.model):
            return self._timm_backbone().outline()
        with torch.device("meta"):
            return self.load()

    def _timm_backbone(self) -> TimmBackbone:
        options = self.model_dump(include={"model", "size", "pooling"})
        return TimmBackbone.parse(options | {"pretrained": False}, "backbone.random.")
