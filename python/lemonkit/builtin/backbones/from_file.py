"""Checkpoint files from other projects, each with the input size and normalisation that it was trained with."""

import functools
from typing import Any

import timm
import torch
from pydantic import Field
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from lemonkit.builtin.backbones.checkpoints.layouts import (
    CheckpointLayout,
    is_masked_autoencoder,
    is_vit_classifier,
    recognise_layout,
)
from lemonkit.builtin.backbones.checkpoints.prefixes import StateDict, candidate_prefixes, stem_names, weights_under
from lemonkit.builtin.backbones.checkpoints.timm_search import (
    build_plausible_models,
    find_exact_matches,
    releases_by_normalisation,
    timm_layout,
)
from lemonkit.builtin.backbones.encoder import TimmEncoder
from lemonkit.builtin.backbones.timm_models import (
    ChannelMeans,
    ChannelStds,
    Pooling,
    TimmName,
    create_meta_model,
    is_dinov3_vit,
    size_and_pooling_args,
    use_plain_relu,
)
from lemonkit.plugins import (
    Backbone,
    Encoder,
    LemonError,
    ModelPath,
    find_weights_mismatch,
    first_line,
    load_strictly,
    notice,
    read_checkpoint,
)

MAX_NAMES_SHOWN = 12
MAX_KEYS_SHOWN = 4
_notice_once = functools.cache(notice)


class _LayoutMismatchError(Exception):
    """The weights under one prefix do not fit the network that they resemble. Those under another prefix still may."""


class FileBackbone(Backbone):
    """Loads a checkpoint file, whose network is recognised from its tensors. No code in the file runs.

    `model` is the file.
    `size` is the side of the input, in pixels. By default it is that of the file's position embedding, or else 224.
    `mean` and `std` normalise the input's channels, on a scale of 0 to 1.
    `architecture` and `model_args` are timm's name and arguments for a network that is not recognised.
    `prefix` picks one of several networks in the file, such as `student.backbone`.
    `pooling` chooses a ViT's features: "token" for the class token, or "avg" for the mean of the patch tokens.
    """

    model: ModelPath
    size: int | None = Field(default=None, ge=16, le=2048)
    mean: ChannelMeans = IMAGENET_DEFAULT_MEAN
    std: ChannelStds = IMAGENET_DEFAULT_STD
    architecture: TimmName | None = None
    model_args: dict[str, Any] | None = None
    prefix: str | None = None
    pooling: Pooling | None = None

    @property
    def is_random(self) -> bool:
        """False, since the file's weights are loaded."""
        return False

    def settings(self) -> dict[str, Any]:
        """Return the options that are set, so that the others change no stored key."""
        settings = {name: value for name, value in super().settings().items() if value is not None or name == "size"}
        # ImageNet's statistics overrule those of a timm architecture only if the user gives them.
        fields = type(self).model_fields
        gives_a_default = any(value == fields[name].default for name, value in self._known_statistics.items())
        if self.name == "file" and gives_a_default:
            settings["given"] = sorted(self._known_statistics)
        return settings

    def load(self) -> Encoder:
        """Recognise the file's network, build it with timm, and load the weights."""
        layout, weights = self._read_network(mmap=False)
        model_args = self._model_args(layout)
        model = self._create_model(layout, model_args)
        load_strictly(model, layout.to_timm(weights, model), self.model)
        return TimmEncoder(model, self._input_size(layout), model_args)

    def outline(self) -> Encoder:
        """Recognise the file's network from its memory-mapped tensors, and build it on the meta device."""
        layout, _ = self._read_network(mmap=True)
        model_args = self._model_args(layout)
        with torch.device("meta"):
            return TimmEncoder(self._create_model(layout, model_args), self._input_size(layout), model_args)

    def default_size(self, layout: CheckpointLayout) -> int:
        """Return the input size for a file of this layout, where the user sets none."""
        return layout.size

    def _input_size(self, layout: CheckpointLayout) -> int:
        return self.size or self.default_size(layout)

    @property
    def _known_statistics(self) -> dict[str, Any]:
        """The mean and std that are known, from the user or from the project that the component is named after."""
        statistics = {"mean": self.mean, "std": self.std}
        if self.name != "file":
            return statistics
        return {name: value for name, value in statistics.items() if name in self.model_fields_set}

    def _recipe_key(self, option: str) -> str:
        return f"backbone.{self.name}.{option}"

    def _read_network(self, mmap: bool) -> tuple[CheckpointLayout, StateDict]:
        """Return the layout and the weights of the file's one backbone, and tell the user what was assumed."""
        checkpoint = read_checkpoint(self.model, mmap)
        tensors = checkpoint.tensors
        layouts = self._find_layouts(tensors, checkpoint.architecture)
        prefix, *other_prefixes = layouts
        layout = layouts[prefix]
        weights = weights_under(prefix, tensors)
        if not all(_are_equal(weights, weights_under(other, tensors)) for other in other_prefixes):
            remedy = f"set {self._recipe_key('prefix')} to one of {', '.join(layouts)}"
            raise LemonError(f"{self.model}: holds several networks; {remedy}")
        if is_masked_autoencoder(weights) and not self._known_statistics:
            remedy = "name it as endovit:FILE, or set backbone.file.mean and backbone.file.std"
            raise LemonError(f"{self.model}: a masked autoencoder, whose normalisation cannot be told; {remedy}")

        if self.prefix is None and not all(name.startswith(prefix) for name in stem_names(tensors)):
            remedy = f"{self._recipe_key('prefix')} picks another."
            _notice_once(f"{self.model}: of its networks, {prefix}* is used; {remedy}")
        if layout.assumption and not self._known_statistics and not self.model_args:
            remedy = "If it is another, set backbone.file.architecture."
            _notice_once(f"{self.model}: read as {layout.assumption}, with ImageNet's normalisation. {remedy}")
        return layout, weights

    def _find_layouts(self, tensors: StateDict, named_architecture: str | None) -> dict[str, CheckpointLayout]:
        """Find each network in the file, by its prefix: in a published layout, or else in one of timm's."""
        candidates = {prefix: weights_under(prefix, tensors) for prefix in self._candidate_prefixes(tensors)}
        layouts: dict[str, CheckpointLayout] = {}
        mismatches = []
        for prefix, weights in candidates.items():
            if prefix.startswith(tuple(layouts)):
                continue  # it lies inside a network that has been found
            try:
                layout = self._expected_layout(weights, prefix)
            except _LayoutMismatchError as mismatch:
                mismatches.append(str(mismatch))
                continue
            if layout:
                layouts[prefix] = layout
        if not layouts and not self.architecture:
            layouts = self._search_timm(candidates, tensors, named_architecture)
        if layouts:
            return layouts

        if mismatches:
            # A named architecture is tried under every prefix, and the shortest complaint is the nearest miss.
            raise LemonError(f"{self.model}: {min(mismatches, key=len)}")
        keys = ", ".join(list(tensors)[:MAX_KEYS_SHOWN])
        remedy = f"if timm can build it, set {self._recipe_key('architecture')} and {self._recipe_key('model_args')}"
        raise LemonError(f"{self.model}: fits no network that lemonkit knows; its keys begin {keys}; {remedy}")

    def _candidate_prefixes(self, tensors: StateDict) -> list[str]:
        """Return the prefixes to try, which lie under the user's if there is one."""
        start = f"{self.prefix.rstrip('.*')}." if self.prefix else ""
        weights = weights_under(start, tensors)
        if not weights:
            raise LemonError(f"{self.model}: no key begins with {start}; its first layers are {stem_names(tensors)}")
        return [start + prefix for prefix in candidate_prefixes(weights)]

    def _expected_layout(self, weights: StateDict, prefix: str) -> CheckpointLayout | None:
        """Return the user's architecture, or the published layout that the weights resemble, if any.

        Raises _LayoutMismatchError if the weights do not fit it.
        """
        if is_vit_classifier(weights) and not self.architecture and not self._known_statistics:
            remedy = "set backbone.file.architecture, or backbone.file.mean and backbone.file.std"
            raise _LayoutMismatchError(f"a ViT classifier, whose normalisation cannot be told; {remedy}")
        try:
            layout = timm_layout(self.architecture) if self.architecture else recognise_layout(weights, prefix)
            if layout is None:
                return None
            model = create_meta_model(layout.architecture, **self._model_args(layout))
            if layout.plain_relu:
                use_plain_relu(model)
            mismatch = find_weights_mismatch(model, layout.to_timm(weights, model))
        except LemonError:
            raise
        except KeyError as error:
            cause = f"it lacks the key {error}" if isinstance(error.args[0], str) else f"its width is {error}"
            raise _LayoutMismatchError(f"fits no network that lemonkit knows: {cause}") from error
        except Exception as error:  # timm's constructors and converters fail in many ways on other networks' weights
            network = self.architecture or "the network that it resembles"
            raise _LayoutMismatchError(f"does not fit {network}: {first_line(error)}") from error
        if mismatch:
            raise _LayoutMismatchError(mismatch)
        return layout

    def _search_timm(
        self, candidates: dict[str, StateDict], tensors: StateDict, named_architecture: str | None
    ) -> dict[str, CheckpointLayout]:
        """Find timm's architectures among the candidates, by prefix."""
        models = build_plausible_models(tensors)
        layouts: dict[str, CheckpointLayout] = {}
        for prefix, weights in candidates.items():
            if prefix.startswith(tuple(layouts)):
                continue
            matches = find_exact_matches(models, weights)
            if matches:
                layouts[prefix] = timm_layout(self._choose_architecture(matches, named_architecture))
        return layouts

    def _choose_architecture(self, matches: list[str], named_architecture: str | None) -> str:
        """Return the match that the checkpoint names, or the only one. Refuse weights that can be read in two ways."""
        if named_architecture and named_architecture.partition(".")[0] in matches:
            return named_architecture
        if not self._known_statistics:
            matches = [release for match in matches for release in releases_by_normalisation(match)]
        if len(matches) == 1:
            return matches[0]
        choices = ", ".join(matches[:MAX_NAMES_SHOWN])
        if len(matches) > MAX_NAMES_SHOWN:
            choices += ", ..."
        cause = "several of timm's models have these tensors, and may give different features"
        raise LemonError(f"{self.model}: {cause}; set {self._recipe_key('architecture')} to one of {choices}")

    def _model_args(self, layout: CheckpointLayout) -> dict[str, Any]:
        """Return all of timm's arguments for a layout."""
        model_args = layout.model_args | (self.model_args or {})
        pooling = self.pooling
        if pooling is None and is_dinov3_vit(layout.architecture) and "global_pool" not in model_args:
            pooling = "token"
        return model_args | size_and_pooling_args(layout.architecture, model_args, self._input_size(layout), pooling)

    def _create_model(self, layout: CheckpointLayout, model_args: dict[str, Any]) -> Any:
        """Create a layout's timm model, with the file's normalisation and as yet random weights."""
        statistics = self._known_statistics if layout.is_timm_model else {"mean": self.mean, "std": self.std}
        # The licence and the tag that timm names are those of timm's weights.
        overlay = statistics | {"license": "unknown", "tag": None}
        arguments: dict[str, Any] = model_args | {"num_classes": 0, "pretrained_cfg_overlay": overlay}
        model = timm.create_model(layout.architecture, **arguments)
        if layout.plain_relu:
            use_plain_relu(model)
        return model


def _are_equal(first: StateDict, second: StateDict) -> bool:
    return first.keys() == second.keys() and all(torch.equal(value, second[name]) for name, value in first.items())


class LemonFM(FileBackbone):
    """Loads LemonFM (Che et al.), a ConvNeXt pretrained on the surgical videos of LEMON, named as `lemonfm:FILE`.

    Its options are those that `lemon plugins show file` explains.
    """


class PLStitch(FileBackbone):
    """Loads PL-Stitch, a ViT-B/16 pretrained on surgical videos, named as `pl-stitch:FILE`.

    Its options are those that `lemon plugins show file` explains. ImageNet's normalisation is an assumption.
    """


class EndoViT(FileBackbone):
    """Loads EndoViT (Batić et al.), a ViT-B/16 pretrained as a masked autoencoder, named as `endovit:FILE`.

    Its options are those that `lemon plugins show file` explains. `mean` and `std` are by default EndoViT's.
    """

    mean: ChannelMeans = (0.3464, 0.2280, 0.2228)
    std: ChannelStds = (0.2520, 0.2128, 0.2093)


class SurgeNet(FileBackbone):
    """Loads a CAFormer, ConvNeXt-V2, PVTv2 or ViT of SurgeNet (Jaspers et al.), named as `surgenet:FILE`.

    Its options are those that `lemon plugins show file` explains. ImageNet's normalisation is an assumption.
    """

    def default_size(self, layout: CheckpointLayout) -> int:
        """Return 336 for the DINOv3 models, which have no position embedding to tell it."""
        return 336 if "dinov3" in layout.architecture else layout.size


class GastroNet(FileBackbone):
    """Loads a ResNet-50 or a ViT pretrained on GastroNet-5M, named as `gastronet:FILE`.

    Its options are those that `lemon plugins show file` explains. ImageNet's normalisation is an assumption.
    """

    def default_size(self, layout: CheckpointLayout) -> int:
        """Return 336 for the DINOv2 model, which is the one with registers."""
        return 336 if "reg_tokens" in layout.model_args else layout.size
