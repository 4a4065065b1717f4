"""Joins a backbone to any number of trained heads, which all read one forward pass of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor, nn

from lemonkit._io.files import AnyPath, list_files
from lemonkit._io.hashing import content_key, key_of
from lemonkit._nn.devices import infers_in_bf16
from lemonkit.errors import LemonError
from lemonkit.evaluation import SavedHead, backbone_key, load_encoder, load_head
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.plugins.networks import SequenceNetwork
from lemonkit.recipes import Recipe


class MultiHeadModel(nn.Module):
    """An encoder with its heads. Each temporal head has a memory, which a call takes and gives back.

    Attributes:
        heads: The trained heads, by the names that they have in the output.
        key: A key that changes with any of the weights, and with the precision.
        backbone_name: What the user called the backbone, for messages.
        bf16: Whether a stream runs the encoder in bf16.
    """

    def __init__(
        self, encoder: Encoder, heads: dict[str, SavedHead], key: str, backbone_name: str, bf16: bool = False
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = heads
        self.key = key
        self.backbone_name = backbone_name
        self.bf16 = bf16
        self.networks = nn.ModuleList(head.network for head in heads.values())
        self._depths_by_head = [encoder.depths(head.network.shape.reads) for head in heads.values()]
        self._all_depths = sorted(set().union(*self._depths_by_head))

    def initial_memories(self) -> list[Tensor]:
        """Return the temporal heads' memories before the first frame."""
        return [network.start() for network in self.networks if isinstance(network, SequenceNetwork)]

    def forward(self, pixels: Tensor, *memories: Tensor) -> tuple[Tensor, ...]:
        """Return the features of B x 3 x H x W bytes, each head's probabilities or mask logits, and new memories."""
        features, maps = self.encode(pixels)
        outputs, new_memories = self.run_heads(features, maps, memories)
        return features, *outputs, *new_memories

    def encode(self, pixels: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """Return the features of B x 3 x H x W bytes, and the feature maps that the heads read, by depth."""
        features, maps = self.encoder.outputs(pixels, self._all_depths)
        if not isinstance(features, Tensor):
            raise LemonError(f"the backbone's features must be a B x D tensor, and not a {type(features).__name__}")
        if features.ndim != 2 or features.shape[0] != pixels.shape[0]:
            problem = f"a batch of {pixels.shape[0]} gives the shape {tuple(features.shape)}"
            raise LemonError(f"the backbone's features must be B x D, with a vector for each image, but {problem}")
        return features, maps

    def run_heads(
        self, features: Tensor, maps: Mapping[int, Tensor], memories: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return each head's probabilities or mask logits, and the temporal heads' new memories."""
        old_memories = iter(memories)
        new_memories = []
        outputs = []
        for head, depths in zip(self.heads.values(), self._depths_by_head, strict=True):
            network = head.network
            if depths:
                logits = network([maps[depth] for depth in depths])
            elif isinstance(network, SequenceNetwork):
                logits, memory = network.stream(features, next(old_memories))
                new_memories.append(memory)
            else:
                logits = network(features)
            outputs.append(logits if head.segments else network.chances(logits))
        return outputs, new_memories


def load_model(backbone: AnyPath | Backbone, head_folders: Sequence[AnyPath], recipe: Recipe) -> MultiHeadModel:
    """Load a backbone with trained heads, and refuse a head that was trained on other weights."""
    component = recipe.backbone_named(backbone)
    weights_key = backbone_key(component, recipe.seed)
    heads = [load_head(folder) for folder in dict.fromkeys(Path(folder).resolve() for folder in head_folders)]
    for head in heads:
        if head.backbone_key != weights_key:
            given = component.reference
            trained_on = head.find_backbone(Path(given), recipe.backbone) or head.backbone
            raise LemonError(f"{head.folder}: was trained on {trained_on}, whose weights or size are not {given}'s")
    heads_by_name = dict(zip(_output_names(heads), heads, strict=True))

    encoder = load_encoder(component, recipe.device, recipe.seed)
    head_keys = [content_key(file) for head in heads for file in list_files(head.folder)]
    bf16 = infers_in_bf16(recipe.evaluate.precision, recipe.device)
    model = MultiHeadModel(encoder, heads_by_name, key_of(weights_key, head_keys, bf16), component.reference, bf16)
    return model.to(recipe.device).eval()


def _output_names(heads: Sequence[SavedHead]) -> list[str]:
    """Name each head by its folder, and by that folder's parent too if two would have the same name."""
    folder_names = Counter(head.folder.name for head in heads)
    names = []
    for head in heads:
        name = head.folder.name
        if folder_names[name] > 1:
            name = f"{head.folder.parent.name}-{name}"
        if name in names:
            raise LemonError(f"two heads would both be called {name}; rename the folder of one")
        names.append(name)
    return names
