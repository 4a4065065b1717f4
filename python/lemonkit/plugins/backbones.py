"""The contract of backbones: networks that turn an image into a feature vector."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PrivateAttr
from torch import Tensor, nn

from lemonkit._io.files import read_json
from lemonkit._io.hashing import verify_weights
from lemonkit._io.images import RGBImage, resize
from lemonkit._io.options import Options
from lemonkit._io.weights import save_weights
from lemonkit.errors import LemonError
from lemonkit.plugins.base import BaseComponent
from lemonkit.plugins.networks import Reads
from lemonkit.plugins.registry import UnknownComponentError
from lemonkit.plugins.signatures import CheckedSignatures

# The files of a backbone's folder.
CONFIG_FILE = "config.json"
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


class Encoder(CheckedSignatures, nn.Module, ABC):
    """A backbone's network, with the input size and the normalisation that go with its weights.

    A subclass must define `features`. Each other method that it overrides opens more objectives and heads to it.

    Attributes:
        size: The side of its input images, in pixels.
        dimensions: The length of its feature vectors.
        patch_size: The side of a patch, in pixels, if it defines `tokens`.
        can_drop_patches: Whether it defines `visible_tokens`.
        pretrained: False if its weights are random.
        origin: The plugin that built it, which an export records.
        model_name: The name of its architecture and weights, which its students' exports record.
        licence: The licence of its weights, which they record too.
    """

    mean: Tensor
    std: Tensor
    patch_size: int | None = None
    can_drop_patches = False
    pretrained = True
    origin: Origin | None = None
    model_name: str | None = None
    licence: str | None = None

    def __init__(self, size: int, dimensions: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.size = size
        self.dimensions = dimensions
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)

    @abstractmethod
    def features(self, normalised: Tensor) -> Tensor:
        """Return the B x `dimensions` features of B x 3 x H x W normalised images."""

    def export(self, folder: Path) -> None:
        """Write the network into an empty folder, which `Backbone.named` opens. timm's models use timm's layout."""
        origin = self.origin
        if origin is None:
            raise LemonError("an encoder can only be exported if `encoder_of` has built it")
        if origin.files:
            origin = origin._with_files_copied_to(folder)
        (folder / CONFIG_FILE).write_text(origin.model_dump_json(indent=2) + "\n")
        save_weights(self, folder / WEIGHTS_FILE)

    def layers(self) -> list[list[nn.Parameter]]:
        """Return every parameter, grouped from input to output, for freezing and layer-wise learning-rate decay."""
        return [list(self.parameters())]

    def blocks(self) -> list[nn.Module]:
        """Return the repeated blocks, which are the units of sharding, compiling and activation checkpointing."""
        return []

    def drop_paths(self, rate: float) -> None:
        """Switch on stochastic depth: in training, each image skips a residual branch with this probability."""
        raise LemonError("it has no residual branches to drop; set pretrain.drop_path=0")

    def tokens(self, normalised: Tensor, hide: Callable[[Tensor], Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Return the features, and the B x patches x `dimensions` patch tokens, row by row.

        `hide` masks patches, as iBOT does: it gets the embedded patches, before their positions are added, and
        returns what replaces them. A partial patch at the right or bottom edge counts as a patch.
        """
        raise LemonError("it has no patch tokens")

    def features_of_crops(self, crops: Sequence[Tensor]) -> Tensor:
        """Return the features of several batches of bytes, each of its own size, as one tensor.

        Override it and `tokens_of_crops` if the sizes can share a pass, or if what nothing reads can be left out.
        """
        return torch.cat([self(batch) for batch in crops])

    def tokens_of_crops(
        self, crops: Sequence[Tensor], patches: Tensor, hide: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return as `features_of_crops` does, and the tokens of some patches of the first batch.

        `patches` are indices into all of that batch's patches, image by image. `hide` masks that batch, as in `tokens`.
        """
        first, *others = crops
        features, tokens = self.tokens(self.normalise(first), hide)
        if others:
            features = torch.cat([features, self.features_of_crops(others)])
        return features, tokens.flatten(0, 1).index_select(0, patches)

    def visible_tokens(self, normalised: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Drop all patches but the visible ones, as MAE does, and return the features and the visible patches' tokens.

        `visible` is B x K indices into the patches, row by row, and the tokens are B x K x `dimensions`, in its order.
        The blocks run on those K tokens, each with its position embedding, and on any class and register tokens.
        """
        raise LemonError("it cannot drop patches, which takes one of timm's plain ViTs, with or without registers")

    def frozen_depth(self) -> int:
        """Count the blocks that `frozen_tokens` runs: those from the input up in which, and below which, none learns.

        0 means that the network cannot be split in two, as only timm's plain ViTs can.
        """
        return 0

    def frozen_tokens(self, normalised: Tensor) -> Tensor:
        """Return all tokens after the first `frozen_depth` blocks. They never change, so they can be cached."""
        raise LemonError("it cannot be split after its frozen blocks")

    def from_frozen_tokens(self, tokens: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Run the remaining blocks on the `visible` patches of `frozen_tokens`. Return as `visible_tokens` does."""
        raise LemonError("it cannot be split after its frozen blocks")

    def depths(self, reads: Reads) -> list[int]:
        """Return the depths of the feature maps that a head reads, counted back from -1, the last."""
        if reads == "last-map":
            return [-1]
        if reads in ("last-maps", "spread-maps"):
            return [-4, -3, -2, -1]
        return []

    def maps(self, normalised: Tensor, depths: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """Return the features, and a B x C x h x w feature map for each of the ascending `depths`, from one pass."""
        raise LemonError("the backbone gives no feature maps, so it cannot segment")

    def outputs(self, pixels: Tensor, depths: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """Return the features of B x 3 x H x W bytes, and their feature maps by depth."""
        if not depths:
            return self(pixels), {}
        features, maps = self.maps(self.normalise(pixels), depths)
        return features, dict(zip(depths, maps, strict=True))

    def pixels(self, pictures: Sequence[RGBImage]) -> Tensor:
        """Return images of any size as B x 3 x `size` x `size` bytes on the encoder's device, each squashed to fit."""
        resized = np.stack([resize(image, self.size, self.size) for image in pictures])
        return torch.from_numpy(resized).to(self.mean.device).permute(0, 3, 1, 2)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Return B x 3 x H x W bytes as floats, normalised by the mean and deviation that the weights expect."""
        return (pixels - self.mean) / self.std

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the features of B x 3 x H x W bytes."""
        return self.features(self.normalise(pixels))

    @torch.inference_mode()
    def embed(self, pictures: Sequence[RGBImage]) -> NDArray[np.float32]:
        """Return the features of images of any size, as a NumPy array."""
        features: Tensor = self(self.pixels(pictures))
        return features.float().cpu().numpy()


class Backbone(BaseComponent):
    """A component that says which network to build, and with which weights."""

    kind = "backbone"
    _given_name: str | None = PrivateAttr(None)

    @abstractmethod
    def load(self) -> Encoder:
        """Build the network, with its weights."""

    @property
    def reference(self) -> str:
        """What a recipe writes to ask for this backbone: the name that `named` was given, or else `PLUGIN:MODEL`."""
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

    def outline(self) -> Encoder:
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


def encoder_of(backbone: Backbone) -> Encoder:
    """Load a backbone's network and note its origin, so that it can be exported."""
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
