"""Folders that the transformers library saved. That library builds the network and reads its weights."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from lemonkit.builtin.backbones.timm_models import DEFAULT_SIZE, ChannelMeans, ChannelStds, Pooling
from lemonkit.plugins import (
    CONFIG_FILE,
    Backbone,
    Encoder,
    LemonError,
    ModelPath,
    Reads,
    evenly_spaced_depths,
    first_line,
    group_parameters_by_block,
    read_json,
)

PREPROCESSOR_CONFIG = "preprocessor_config.json"
PROCESSOR_CONFIG = "processor_config.json"


@dataclass(frozen=True)
class ModelFamily:
    """What differs between the library's vision models.

    Attributes:
        model_class: The name of the library's class for the model without a head.
        final_norm: The name of a ViT's last norm. ConvNets and Swin have none here, and their depths are stages.
        uses_pooler: Whether the features are the library's pooled output, and not a ViT's class token.
        interpolates_on_request: Whether the position embedding is fitted to another input size only on request.
        has_imagenet_statistics: Whether all of its releases have ImageNet's normalisation.
    """

    model_class: str
    final_norm: str | None = None
    uses_pooler: bool = False
    interpolates_on_request: bool = False
    has_imagenet_statistics: bool = True


_CLIP = ModelFamily(
    "CLIPVisionModel", "post_layernorm", uses_pooler=True, interpolates_on_request=True, has_imagenet_statistics=False
)
_SIGLIP = ModelFamily(
    "SiglipVisionModel", "post_layernorm", uses_pooler=True, interpolates_on_request=True, has_imagenet_statistics=False
)
_MAE = ModelFamily("ViTMAEModel", "layernorm", interpolates_on_request=True)
# By the `model_type` of a folder's config.
FAMILIES = {
    "vit": ModelFamily("ViTModel", "layernorm", interpolates_on_request=True, has_imagenet_statistics=False),
    "deit": ModelFamily("DeiTModel", "layernorm", interpolates_on_request=True),
    "vit_mae": _MAE,
    "vit_msn": ModelFamily("ViTMSNModel", "layernorm", interpolates_on_request=True),
    "dinov2": ModelFamily("Dinov2Model", "layernorm"),
    "dinov2_with_registers": ModelFamily("Dinov2WithRegistersModel", "layernorm"),
    "dinov3_vit": ModelFamily("DINOv3ViTModel", "norm"),
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
    "siglip": _SIGLIP,
    "siglip_vision_model": _SIGLIP,
    "resnet": ModelFamily("ResNetModel", uses_pooler=True),
    "convnext": ModelFamily("ConvNextModel", uses_pooler=True),
    "convnextv2": ModelFamily("ConvNextV2Model", uses_pooler=True),
    "dinov3_convnext": ModelFamily("DINOv3ConvNextModel", uses_pooler=True),
    "swin": ModelFamily("SwinModel", uses_pooler=True),
    "swinv2": ModelFamily("Swinv2Model", uses_pooler=True),
}


@dataclass(frozen=True)
class _Preprocessing:
    """The side of a model's input, and its normalisation on a scale of 0 to 1."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]


class TransformersBackbone(Backbone):
    """Loads a vision model from a folder that Hugging Face's transformers library saved. No code in the folder runs.

    `model` is the folder.
    `size` is the side of the input, in pixels, and `mean` and `std` normalise its channels. By default, all three are
    those of the folder's image processor.
    `pooling` chooses a ViT's features: "token" for the class token, or "avg" for the mean of the patch tokens.
    """

    model: ModelPath
    size: int | None = Field(default=None, ge=16, le=2048)
    mean: ChannelMeans | None = None
    std: ChannelStds | None = None
    pooling: Pooling | None = None

    @property
    def is_random(self) -> bool:
        """False, since the folder's weights are loaded."""
        return False

    @property
    def folder(self) -> Path:
        """The model's folder."""
        return self.model

    def load(self) -> Encoder:
        """Have the library build the model, and load the folder's weights."""
        return self._build_encoder(with_weights=True)

    def outline(self) -> Encoder:
        """Build the model from the folder's config alone, on the meta device."""
        return self._build_encoder(with_weights=False)

    def _build_encoder(self, with_weights: bool) -> Encoder:
        config = read_json(self.model / CONFIG_FILE)
        model_type = config.get("model_type") if isinstance(config, dict) else None
        if not isinstance(model_type, str) or model_type not in FAMILIES:
            raise LemonError(f"{self.model}: its model is a {model_type}, and lemonkit reads {', '.join(FAMILIES)}")
        family = FAMILIES[model_type]
        pooling = self.pooling or config.get("lemonkit_pooling")
        if pooling and (family.final_norm is None or family is _SIGLIP):
            raise LemonError(f"{self.model}: a {model_type} has no class token; leave `pooling` out")

        try:
            with _quiet_transformers() as transformers:
                model = self._create_model(getattr(transformers, family.model_class), family, with_weights)
                stored = self._stored_preprocessing(transformers, family)
        except LemonError:
            raise
        except Exception as error:  # transformers, torch and safetensors each raise other kinds
            raise LemonError(f"cannot load the backbone {self.model}: {first_line(error)}") from error

        model.config.lemonkit_pooling = pooling
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(not name.endswith("mask_token"))  # DDP waits for the gradients of all others
        preprocessing = _Preprocessing(self.size or stored.size, self.mean or stored.mean, self.std or stored.std)
        with torch.device(model.device):
            return TransformersEncoder(model, family, preprocessing)

    def _create_model(self, model_class: Any, family: ModelFamily, with_weights: bool) -> Any:
        """Create the network with a class of the library itself, so that no code in the folder runs."""
        model_args: dict[str, Any] = {}
        if family.model_class in ("ViTModel", "DeiTModel"):
            model_args["add_pooling_layer"] = False
        config_changes = {"mask_ratio": 0.0} if family is _MAE else {}

        if not with_weights:
            config = model_class.config_class.from_pretrained(self.model, local_files_only=True, **config_changes)
            with torch.device("meta"):
                return model_class(config, **model_args)

        model, report = model_class.from_pretrained(
            self.model,
            local_files_only=True,
            weights_only=True,
            dtype=torch.float32,
            output_loading_info=True,
            **model_args,
            **config_changes,
        )
        # The library fills what is missing with random numbers.
        missing = sorted(name for name in report["missing_keys"] if not name.endswith("mask_token"))
        if missing:
            raise LemonError(f"{self.model}: lacks {len(missing)} of the network's tensors, such as {missing[0]}")
        return model

    def _stored_preprocessing(self, transformers: Any, family: ModelFamily) -> _Preprocessing:
        """Return the preprocessing of the folder's image processor, or else ImageNet's if that is safe to assume."""
        if not any((self.model / name).exists() for name in (PREPROCESSOR_CONFIG, PROCESSOR_CONFIG)):
            if not family.has_imagenet_statistics and (self.mean is None or self.std is None):
                remedy = "add it, or set backbone.transformers.mean and backbone.transformers.std"
                raise LemonError(f"{self.model}: has no {PREPROCESSOR_CONFIG} to tell its normalisation; {remedy}")
            return _Preprocessing(DEFAULT_SIZE, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)

        processor = transformers.AutoImageProcessor.from_pretrained(self.model, trust_remote_code=False)
        sides = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
        size = sides.get("height") or sides.get("shortest_edge") or DEFAULT_SIZE
        white_level = 255 * processor.rescale_factor if processor.do_rescale else 255

        def per_channel(statistic: float | Sequence[float]) -> list[float]:
            return (torch.tensor(statistic, dtype=torch.double) / white_level).expand(3).tolist()

        if not processor.do_normalize:
            return _Preprocessing(size, per_channel(0.0), per_channel(1.0))
        return _Preprocessing(size, per_channel(processor.image_mean), per_channel(processor.image_std))


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    """Import transformers, and silence its progress bars and its reports of unused heads meanwhile."""
    try:
        import transformers
    except ImportError:
        raise LemonError(
            "a transformers folder needs that library; install lemonkit with its `transformers` extra"
        ) from None
    logging: Any = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


class TransformersEncoder(Encoder):
    """One of the library's vision models. It exports a folder in the library's layout."""

    def __init__(self, model: Any, family: ModelFamily, preprocessing: _Preprocessing) -> None:
        config = model.config
        dimensions = config.hidden_sizes[-1] if "hidden_sizes" in vars(config) else config.hidden_size
        super().__init__(preprocessing.size, dimensions, preprocessing.mean, preprocessing.std)
        self.model = model.train()
        self._family = family
        self._preprocessing = preprocessing
        if family.final_norm:
            self.patch_size = config.patch_size

    def features(self, normalised: Tensor) -> Tensor:
        """Return the class token, the library's pooled output, or the mean of the patch tokens."""
        return self._pool(self._run(normalised), normalised)

    def tokens(self, normalised: Tensor, hide: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Return a ViT's features and patch tokens, after `hide` has masked the output of its patch embedding."""
        if self.patch_size is None:
            return super().tokens(normalised)

        def mask_patches(_module: nn.Module, _inputs: object, patch_grid: Tensor) -> Tensor:
            if hide is None:
                return patch_grid
            return hide(patch_grid.flatten(2).mT).mT.reshape(patch_grid.shape)

        # Objectives count a partial patch, which the library would drop.
        height, width = normalised.shape[2:]
        normalised = functional.pad(normalised, (0, -width % self.patch_size, 0, -height % self.patch_size))
        patch_embedding = next(module for module in self.model.modules() if isinstance(module, nn.Conv2d))
        with patch_embedding.register_forward_hook(mask_patches):
            outputs = self._run(normalised)
        features = self._pool(outputs, normalised)
        # CLIP applies its final norm to the class token alone.
        return features, self._patch_tokens(outputs.last_hidden_state, normalised, apply_norm=self._family == _CLIP)

    def depths(self, reads: Reads) -> list[int]:
        """Spread a ViT's feature maps over all of its blocks, if the head asks for that."""
        if reads == "spread-maps" and self.patch_size:
            return evenly_spaced_depths(len(self.blocks()))
        return super().depths(reads)

    def maps(self, normalised: Tensor, depths: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """Return the features, and the token grids of a ViT's blocks or the outputs of another network's stages."""
        blocks = self.blocks()
        if -depths[0] > len(blocks):
            raise LemonError(f"the backbone has {len(blocks)} stages or blocks, and the head reads {-depths[0]}")
        if self._family.model_class.startswith("Swin"):
            return self._swin_maps(normalised, depths)

        maps: list[Tensor] = []

        def collect(_module: nn.Module, _inputs: object, output: Tensor) -> None:
            maps.append(output)

        with ExitStack() as hooks:
            for depth in depths:
                hooks.enter_context(blocks[depth].register_forward_hook(collect))
            features = self.features(normalised)
        if not self.patch_size:
            return features, maps
        rows = normalised.shape[2] // self.patch_size
        patch_tokens = [self._patch_tokens(tokens, normalised, apply_norm=True) for tokens in maps]
        return features, [tokens.mT.unflatten(2, (rows, -1)) for tokens in patch_tokens]

    def blocks(self) -> list[nn.Module]:
        """Return a ViT's blocks, or the stages of another network, which are the first list of modules in it."""
        return list(next(module for module in self.model.modules() if isinstance(module, nn.ModuleList)))

    def layers(self) -> list[list[nn.Parameter]]:
        """Group the parameters by block."""
        return group_parameters_by_block(self, self.blocks())

    def export(self, folder: Path) -> None:
        """Write the model and an image processor, which the library loads without lemonkit."""
        with _quiet_transformers():
            self.model.save_pretrained(folder)
        processor = {
            "image_processor_type": "ViTImageProcessor",
            "size": {"height": self.size, "width": self.size},
            "image_mean": list(self._preprocessing.mean),
            "image_std": list(self._preprocessing.std),
        }
        (folder / PREPROCESSOR_CONFIG).write_text(json.dumps(processor, indent=2) + "\n")

    def _run(self, normalised: Tensor, **arguments: Any) -> Any:
        """Return all of the model's outputs."""
        if self._family.interpolates_on_request:
            arguments["interpolate_pos_encoding"] = True
        if self._family.model_class == _MAE.model_class:
            # MAE shuffles the patches by this noise, also when it masks none. Ascending noise keeps their order.
            ascending = torch.arange(self._patch_count(normalised), device=normalised.device)
            arguments["noise"] = ascending.float().expand(len(normalised), -1)
        return self.model(normalised, **arguments)

    def _pool(self, outputs: Any, normalised: Tensor) -> Tensor:
        """Return the features among the model's outputs."""
        if self.model.config.lemonkit_pooling == "avg":
            patches = self._patch_tokens(outputs.last_hidden_state, normalised, apply_norm=self._family.uses_pooler)
            return patches.mean(1)
        features: Tensor = (
            outputs.pooler_output.flatten(1) if self._family.uses_pooler else outputs.last_hidden_state[:, 0]
        )
        return features

    def _swin_maps(self, normalised: Tensor, depths: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        # A stage's output has been downsampled for the next stage, so its input is what has its size and width.
        outputs = self._run(normalised, output_hidden_states=True)
        *earlier_inputs, _last_input, last_output = outputs.reshaped_hidden_states
        stage_maps = [*earlier_inputs, last_output]
        return self._pool(outputs, normalised), [stage_maps[depth] for depth in depths]

    def _patch_count(self, normalised: Tensor) -> int:
        assert self.patch_size
        return (normalised.shape[2] // self.patch_size) * (normalised.shape[3] // self.patch_size)

    def _patch_tokens(self, tokens: Tensor, normalised: Tensor, apply_norm: bool) -> Tensor:
        """Drop a ViT's class and register tokens, and apply its final norm if asked."""
        patches = tokens[:, -self._patch_count(normalised) :]
        if apply_norm:
            patches = getattr(self.model, str(self._family.final_norm))(patches)
        return patches
