"""Gathers the helpers for weights, layers and ranks that plugins may use."""

from lemonkit._io.weights import (
    find_weights_mismatch,
    load_strictly,
    read_checkpoint,
    read_safetensors,
    read_weights,
    save_weights,
)
from lemonkit._nn.collectives import gather_from_ranks
from lemonkit._nn.devices import fast_precision
from lemonkit._nn.downloads import create_pretrained_timm_model, explain_download_errors
from lemonkit._nn.layers import evenly_spaced_depths, group_parameters_by_block
