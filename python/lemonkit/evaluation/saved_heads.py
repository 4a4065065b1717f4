"""Trained heads on disk, for prediction and export."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lemonkit.errors import LemonError
from lemonkit.evaluation.features import Extractor, Loader
from lemonkit.files import copy_folder, key_of, read_manifest, write_json
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Head, Segmentation, Task
from lemonkit.plugins.networks import Network, Shape
from lemonkit.plugins.weights import load_strictly, read_weights, save_weights

FORMAT = 1
MANIFEST, WEIGHTS, BACKBONE = "head.json", "head.safetensors", "backbone"


@dataclass(frozen=True)
class _Manifest:
    head: dict[str, Any]
    task: str
    classes: list[str]
    shape: Shape
    fps: float | None
    backbone: str
    backbone_key: str


@dataclass(frozen=True)
class SavedHead:
    """`backbone_key` tells the backbone that it was trained on, and `fps` the rate, if it sees frames in order."""

    folder: Path
    classes: list[str]
    fps: float | None
    backbone: str
    backbone_key: str
    network: Network

    @property
    def segments(self) -> bool:
        return "map" in self.network.shape.reads


def backbone_key(backbone: Backbone, seed: int) -> str:
    """Of the weights and the preprocessing, and not of the plugin's version, so that heads outlive upgrades."""
    return key_of(backbone.name, backbone.settings(), seed * backbone.is_random)


def save_head(
    folder: Path, network: Network, head: Head, task: Task | Segmentation, start: Extractor, tuned: Path | None
) -> None:
    """A fine-tuned backbone is kept with its head."""
    assert isinstance(start.load, Loader)
    name, key = start.label, backbone_key(start.load.backbone, start.load.seed)
    if tuned:
        copy_folder(tuned, folder / BACKBONE, but=[WEIGHTS])
        name, key = f"the {BACKBONE}/ in its folder", backbone_key(Backbone.named(str(folder / BACKBONE)), 0)
    fps = task.fps if isinstance(task, Task) and network.shape.reads == "sequence" else None
    manifest = _Manifest(head.record(), task.name, list(task.classes), network.shape, fps, name, key)
    write_json(folder / MANIFEST, {"format": FORMAT, **asdict(manifest)})
    save_weights(network, folder / WEIGHTS)


def load_head(folder: Path) -> SavedHead:
    if not (folder / MANIFEST).is_file():
        raise LemonError(f"{folder}: not a trained head; `lemon evaluate -o DIR` writes them under DIR/heads")
    try:
        saved = TypeAdapter(_Manifest).validate_python(read_manifest(folder / MANIFEST, FORMAT))
        network = Head.create(saved.head["name"], saved.head["options"]).network(saved.shape)
    except (ValidationError, KeyError):
        raise LemonError(f"{folder / MANIFEST}: damaged") from None
    if network is None:
        raise LemonError(f"{folder}: the head {saved.head['name']!r} is no network")
    load_strictly(network, read_weights(folder / WEIGHTS), folder / WEIGHTS)
    return SavedHead(folder, saved.classes, saved.fps, saved.backbone, saved.backbone_key, network.eval())
