"""Checkpoints: one safetensors file, which holds no code and fits any number of ranks."""

from collections import defaultdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from lemonkit.errors import LemonError
from lemonkit.files import atomic


def save_checkpoint(path: Path, steps_done: int, learner: nn.Module, optimiser: Optimizer) -> None:
    tensors = {f"learner.{name}": value for name, value in learner.state_dict().items()}
    for parameter, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{parameter}.{name}": value for name, value in state.items()}
    tensors["steps_done"] = torch.tensor(steps_done)
    with atomic(path) as partial:
        save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial)


def load_checkpoint(path: Path, learner: nn.Module, optimiser: Optimizer) -> int:
    """Restore both, and return the number of steps done."""
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise LemonError(f"{path}: damaged ({error}); delete it to train from the start") from None
    steps_done = int(tensors.pop("steps_done"))
    weights: dict[str, Tensor] = {}
    states: defaultdict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        owner, name = key.split(".", 1)
        if owner == "learner":
            weights[name] = value
        else:
            parameter, name = name.split(".", 1)
            states[int(parameter)][name] = value
    learner.load_state_dict(weights)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
    return steps_done
