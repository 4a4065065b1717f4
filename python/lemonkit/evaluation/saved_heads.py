"""Saves trained heads, and loads them for prediction and export."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python
from torch import Tensor

from lemonkit._io.files import copy_folder, write_json
from lemonkit._io.folders import read_manifest
from lemonkit._io.hashing import CHECKSUMS_FILE, find_damaged_file, write_checksums
from lemonkit._io.images import RGBImage
from lemonkit._io.weights import load_strictly, read_weights, save_weights
from lemonkit.errors import LemonError
from lemonkit.evaluation.cache import backbone_key
from lemonkit.evaluation.config import TaskSetup
from lemonkit.evaluation.results import backbone_id
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.evaluation import Head, Task
from lemonkit.plugins.networks import Network, Shape
from lemonkit.runs import exported_backbones

FORMAT = 1
MANIFEST_FILE = "head.json"
WEIGHTS_FILE = "head.safetensors"
BACKBONE_FOLDER = "backbone"
OPTIONS_FOLDER = "options"
FINETUNED_BACKBONE_NAME = f"the {BACKBONE_FOLDER}/ in its folder"


@dataclass(frozen=True)
class _HeadManifest:
    """The content of head.json. `option_files` are the option values that name a file or folder beside it."""

    head: dict[str, Any]
    task: str
    classes: list[str]
    shape: Shape
    fps: float | None
    backbone: str
    backbone_key: str
    option_files: list[str] = field(default_factory=list)
    refitted: bool = False


@dataclass(frozen=True)
class SavedHead:
    """A trained head, as it was loaded from its folder.

    Attributes:
        fps: The rate at which it must see frames, if it is a sequence head.
        backbone: The name or the id of the backbone that it was trained on.
        backbone_key: The key of that backbone's weights and preprocessing.
        refitted: Whether it was trained on all the labels, test labels included.
    """

    folder: Path
    classes: list[str]
    fps: float | None
    backbone: str
    backbone_key: str
    network: Network
    refitted: bool = False

    @property
    def segments(self) -> bool:
        """Whether it predicts masks."""
        return self.network.shape.segments

    @property
    def finetuned_backbone(self) -> Path | None:
        """The folder of the backbone that was fine-tuned with it, if one was."""
        return self.folder / BACKBONE_FOLDER if self.backbone == FINETUNED_BACKBONE_NAME else None

    @torch.inference_mode()
    def logits(self, encoder: Encoder, images: Sequence[RGBImage]) -> Tensor:
        """Return its logits for a batch of unrelated images, on the CPU. It must not be a sequence head."""
        depths = encoder.depths(self.network.shape.reads)
        features, maps = encoder.outputs(encoder.pixels(images), sorted(set(depths)))
        network = self.network.to(features.device)
        logits: Tensor = network([maps[depth] for depth in depths] if depths else features)
        return logits.cpu()

    def find_backbone(self, near: Path, options: Mapping[str, Mapping[str, Any]]) -> Path | None:
        """Return the folder of this head's backbone, if a run that holds the head, or the path `near`, has kept it."""
        for possible_run in dict.fromkeys([*self.folder.parents, *near.resolve().parents]):
            for folder in exported_backbones(possible_run):
                if backbone_key(Backbone.named(str(folder), options), 0) == self.backbone_key:
                    return folder
        return None


def save_head(
    folder: Path,
    network: Network,
    setup: TaskSetup,
    backbone_label: str,
    starting_key: str,
    *,
    finetuned_backbone: Path | None = None,
    refitted: bool = False,
) -> None:
    """Write a head with all that it needs: the files that its options name, and its backbone if that was fine-tuned.

    `starting_key` is the `backbone_key` of the backbone that was evaluated.
    """
    if finetuned_backbone:
        copy_folder(finetuned_backbone, folder / BACKBONE_FOLDER, exclude=[WEIGHTS_FILE])
        key = backbone_key(Backbone.named(str(folder / BACKBONE_FOLDER)), 0)
        backbone_name = FINETUNED_BACKBONE_NAME
    else:
        key = starting_key
        backbone_name = backbone_id(backbone_label, key)

    task = setup.task
    options, option_files = _copy_option_files(setup.head, folder)
    manifest = _HeadManifest(
        head=setup.head.record() | {"options": options},
        task=task.name,
        classes=list(task.classes),
        shape=network.shape,
        fps=task.fps if isinstance(task, Task) and network.shape.reads == "sequence" else None,
        backbone=backbone_name,
        backbone_key=key,
        option_files=option_files,
        refitted=refitted,
    )
    write_json(folder / MANIFEST_FILE, {"format": FORMAT, **asdict(manifest)})
    save_weights(network, folder / WEIGHTS_FILE)
    write_checksums(folder)


def load_head(folder: Path) -> SavedHead:
    """Open a saved head, and refuse one that is damaged."""
    manifest_file = folder / MANIFEST_FILE
    if not manifest_file.is_file():
        raise LemonError(f"{folder}: not a trained head; `lemon evaluate -o DIR` writes them under DIR/heads")
    if (folder / CHECKSUMS_FILE).exists():  # the first release wrote no checksums
        damaged_file = find_damaged_file(folder)
        if damaged_file:
            raise LemonError(f"{damaged_file}: damaged or changed; run the command that trained this head again")
    try:
        manifest = TypeAdapter(_HeadManifest).validate_python(read_manifest(manifest_file, FORMAT))
        name = manifest.head["name"]
        stored_options = manifest.head["options"]
    except (ValidationError, KeyError):
        raise LemonError(f"{manifest_file}: damaged") from None

    def resolve_path(value: Any) -> Any:
        return str(folder / value) if value in manifest.option_files else value

    try:
        head = Head.create(name, _map_values(stored_options, resolve_path))
        network = head.network(manifest.shape)
    except LemonError as error:
        raise LemonError(f"{folder}: {error}") from None
    if network is None:
        raise LemonError(f"{folder}: the head {name!r} is no network")
    head.announce_version_change(manifest.head.get("package", ""), manifest.head.get("version", ""), folder)
    load_strictly(network, read_weights(folder / WEIGHTS_FILE), folder / WEIGHTS_FILE)
    network.eval()
    return SavedHead(
        folder, manifest.classes, manifest.fps, manifest.backbone, manifest.backbone_key, network, manifest.refitted
    )


def _copy_option_files(head: Head, folder: Path) -> tuple[dict[str, Any], list[str]]:
    """Copy the files that a head's options name into its folder. Return the options with the copies, and the copies."""
    copies: list[str] = []

    def copy_if_path(value: Any) -> Any:
        if not isinstance(value, Path):
            return value
        name = f"{OPTIONS_FOLDER}/{len(copies)}"  # a number, since the file's name may identify someone
        if value.is_dir():
            copy_folder(value, folder / name)
        else:
            name += value.suffix
            (folder / OPTIONS_FOLDER).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(value, folder / name)
        copies.append(name)
        return name

    options = _map_values(head.model_dump(), copy_if_path)
    return to_jsonable_python(options), copies


def _map_values(options: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each value of some options, also inside their lists and tables."""
    if isinstance(options, dict):
        return {name: _map_values(value, change) for name, value in options.items()}
    if isinstance(options, list | tuple):
        return [_map_values(value, change) for value in options]
    return change(options)
