"""Measures how unsure a trained head is of some frames."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lemonkit._io.batching import batched
from lemonkit._io.files import AnyPath
from lemonkit._io.progress import progress_bar
from lemonkit._nn.devices import inference_batch_size
from lemonkit.dataset import FrameImages
from lemonkit.errors import LemonError
from lemonkit.evaluation import TRAINED, SavedHead, backbone_key, load_encoder, load_head
from lemonkit.plugins.backbones import Backbone
from lemonkit.recipes import Recipe, load_recipe


class HeadUncertainty:
    """A trained head with its backbone. Calling it gives the entropy of its prediction for each of some frames."""

    def __init__(self, folder: Path, backbone: AnyPath | Backbone | None, dataset: Path, device: str) -> None:
        self._head = load_head(folder)
        if self._head.network.shape.reads == "sequence":
            raise LemonError(f"{folder}: reads whole videos; picking needs a head of single frames, such as linear")
        recipe = load_recipe(device=device)
        self._encoder = load_encoder(_backbone_of(self._head, backbone, dataset, recipe), recipe.device, recipe.seed)
        self._batch_size = inference_batch_size(recipe.device)

    def __call__(self, images: FrameImages) -> NDArray[np.float32]:
        """Run the head on the frames."""
        entropies = []
        with progress_bar("Running the head", len(images)) as bar:
            for indices in batched(range(len(images)), self._batch_size):
                logits = self._head.logits(self._encoder, [images[index] for index in indices])
                entropies.append(_entropy(logits, self._head.network.shape.multilabel))
                bar.advance(len(indices))
        return torch.cat(entropies).numpy()


def _entropy(logits: Tensor, multilabel: bool) -> Tensor:
    """Return each image's entropy: over its classes, summed over its labels, or averaged over its pixels."""
    probabilities = logits.softmax(1)
    if multilabel:
        probabilities = torch.cat([logits, -logits], dim=1).sigmoid()
    entropies: Tensor = torch.special.entr(probabilities).sum(1)
    return entropies.reshape(len(logits), -1).mean(1)


def _backbone_of(head: SavedHead, given: AnyPath | Backbone | None, dataset: Path, recipe: Recipe) -> Backbone:
    """Return the given backbone, or else find the one that a head was trained on. One of other weights is refused."""
    name = given or head.finetuned_backbone or head.find_backbone(dataset, recipe.backbone)
    if name is None and head.backbone.startswith(("backbone-", TRAINED)):
        raise LemonError(f"{head.folder}: was trained on a backbone's folder or file; name that with --backbone")
    backbone = recipe.backbone_named(name or head.backbone)
    if backbone_key(backbone, recipe.seed) != head.backbone_key:
        raise LemonError(
            f"{head.folder}: was trained on other weights, or at another size, than those of {backbone.reference}; "
            "name its backbone with --backbone"
        )
    return backbone
