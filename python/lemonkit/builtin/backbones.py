"""timm's models as backbones."""

import inspect
import json
from pathlib import Path
from typing import Any

import timm
import torch
from pydantic import Field, field_validator
from safetensors.torch import save_file
from timm.models import group_parameters, split_model_name_tag
from torch import Tensor, nn

from lemonkit.errors import LemonError, suggestion
from lemonkit.files import content_key
from lemonkit.plugins.backbones import Backbone, Encoder

LOCAL = "local-dir:"
DEFAULT_SIZE = 224


class TimmEncoder(Encoder):
    def __init__(self, model: Any, size: int, model_args: dict[str, Any]) -> None:
        config = model.pretrained_cfg
        dimensions = getattr(model, "head_hidden_size", model.num_features)
        super().__init__(size, dimensions, config["mean"], config["std"])
        self.model, self._model_args = model, model_args

    def features(self, normalised: Tensor) -> Tensor:
        features: Tensor = self.model(normalised)
        return features

    def layers(self) -> list[list[nn.Parameter]]:
        groups = group_parameters(self.model, self.model.group_matcher(coarse=False), return_values=True)
        # timm files register tokens under the head, though they enter with the patches.
        tokens = dict.fromkeys(self.model.parameters(recurse=False))
        first, *others = ([p for p in groups[depth] if p not in tokens] for depth in sorted(groups))
        return [[*tokens, *first], *others]

    def export(self, folder: Path) -> None:
        source = self.model.pretrained_cfg
        preprocessing = {"input_size": [3, self.size, self.size], "crop_pct": 1.0, "crop_mode": "squash"}
        inherited = ("fixed_input_size", "interpolation", "mean", "std", "first_conv", "classifier", "license")
        config = {
            "architecture": source["architecture"],
            "num_classes": 0,
            "model_args": self._model_args,
            "pretrained_cfg": {"num_classes": 0, **preprocessing, **{k: source[k] for k in inherited if k in source}},
        }
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        weights = {name: value.cpu().contiguous() for name, value in self.model.state_dict().items()}
        save_file(weights, folder / "model.safetensors")


class Timm(Backbone):
    """`size` is the input's side: by default a folder's own, and 224 otherwise."""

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

    def settings(self) -> dict[str, Any]:
        if not self.model.startswith(LOCAL):
            return super().settings()
        files = sorted(file for file in Path(self.model.removeprefix(LOCAL)).iterdir() if file.is_file())
        return super().settings() | {"model": LOCAL + "-".join(map(content_key, files))}

    def load(self) -> Encoder:
        try:
            return self._load()
        except Exception as error:  # timm, the hub client and safetensors each have their own
            cause = str(error).strip().partition("\n")[0]
            raise LemonError(f"cannot load the backbone {self.model.removeprefix(LOCAL)}: {cause}") from error

    def _load(self) -> Encoder:
        size, model_args = self.size or DEFAULT_SIZE, {}
        if self.model.startswith(LOCAL):
            config = json.loads((Path(self.model.removeprefix(LOCAL)) / "config.json").read_bytes())
            size, model_args = self.size or config["pretrained_cfg"]["input_size"][-1], config.get("model_args", {})

        with torch.device("meta"):
            outline = timm.create_model(self.model)
        accepted = inspect.signature(type(outline)).parameters
        # Transformers are built for one size, unless told to take the smaller views of training too.
        flexible = {"img_size": size, "dynamic_img_size": True, "dynamic_img_pad": True}
        model_args |= {name: value for name, value in flexible.items() if name in accepted}
        model = timm.create_model(self.model, pretrained=self.pretrained, num_classes=0, **model_args)
        return TimmEncoder(model, size, model_args)


class DinoV2Small(Backbone):
    """It has no options, because the built-in gate is fitted to exactly this embedding."""

    def load(self) -> Encoder:
        return Timm(model="vit_small_patch14_reg4_dinov2.lvd142m").load()
