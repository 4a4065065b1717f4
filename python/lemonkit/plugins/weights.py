"""Reads other people's weight files without running them, and loads them only if they fit exactly."""

import argparse
import pickle
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from lemonkit.errors import LemonError

Weights = dict[str, Tensor]
# Where training scripts put the weights, in order of preference, and what they put before each name.
WRAPPERS = ("teacher", "net", "model", "state_dict", "student")
PREFIXES = ("module.", "teacher.", "backbone.")
KEYS_SHOWN = 8

# Plain data that training scripts save beside the weights: their arguments, and losses as NumPy numbers.
_scalar = np.float64().__reduce__()[0]
_HARMLESS: list[Any] = [argparse.Namespace, _scalar, (_scalar, "numpy.core.multiarray.scalar"), np.dtype]
_HARMLESS += [np.dtypes.Float32DType, np.dtypes.Float64DType, np.dtypes.Int64DType]


def read_weights(path: Path) -> Weights:
    """The network's tensors in a safetensors or PyTorch file, without wrappers, prefixes and projection heads."""
    content = _read(path)
    while isinstance(content, Mapping) and (key := next((key for key in WRAPPERS if key in content), None)):
        content = content[key]
    items = content.items() if isinstance(content, Mapping) else []
    weights = {str(name): value for name, value in items if isinstance(value, Tensor)}
    if not weights:
        raise LemonError(f"{path}: holds no weights, neither at its top nor under {', '.join(WRAPPERS)}")
    for prefix in PREFIXES:
        if inner := {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}:
            weights = inner
    return weights


def save_weights(network: nn.Module, path: Path) -> None:
    """Each tensor is copied, since safetensors refuses two that share memory."""
    save_file({name: own.to("cpu", copy=True).contiguous() for name, own in network.state_dict().items()}, path)


def read_safetensors(path: Path) -> Weights:
    """All of a file that lemonkit wrote, under the names that it has."""
    return dict(_read(path))


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(9)
    try:
        if start.endswith(b"{"):
            return load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # each format has many of its own
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise LemonError(f"{path}: not loaded, because it would run {found[1]}; save its weights alone") from None
        raise LemonError(f"{path}: not a whole PyTorch or safetensors file; was the download complete?") from None


def load_strictly(network: nn.Module, weights: Weights, path: Path) -> None:
    own = network.state_dict()
    faults = {
        "missing": [name for name in own if name not in weights and not name.endswith("num_batches_tracked")],
        "unexpected": [name for name in weights if name not in own],
        "of another shape": [name for name in weights if name in own and weights[name].shape != own[name].shape],
    }
    if any(faults.values()):
        listed = "; ".join(f"{len(names)} {fault} ({_some(names)})" for fault, names in faults.items() if names)
        raise LemonError(f"{path}: its keys do not fit the network: {listed}")
    network.load_state_dict(own | weights)


def _some(names: Collection[str]) -> str:
    return ", ".join(list(names)[:KEYS_SHOWN]) + ", ..." * (len(names) > KEYS_SHOWN)
