"""Saves and restores a learner and its optimiser, in safetensors files, which hold no code.

A checkpoint fits any number of ranks. Each rank's file holds its rows of every sharded tensor, and rank 0's also holds
all other tensors. A tensor is called `learner/NAME`, or `step/NAME`, `exp_avg/NAME` or `exp_avg_sq/NAME` in AdamW.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from lemonkit._io.files import atomic
from lemonkit._nn.collectives import is_sharded, local_shard
from lemonkit.errors import LemonError
from lemonkit.runs import CheckpointFolder
from lemonkit.training.distributed import Rank

# A slow disk gets fewer checkpoints than `checkpoint_minutes` asks for, so that they take at most this share of a run.
MAX_TIME_SHARE = 0.01


class DamagedCheckpointError(LemonError):
    """A checkpoint is not as it was saved."""


class Checkpointer:
    """Saves and restores the state of a training. Every rank must call its methods."""

    def __init__(self, folder: Path, learner: nn.Module, optimiser: Optimizer, rank: Rank) -> None:
        self._folder = CheckpointFolder(folder)
        self._learner = learner
        self._optimiser = optimiser
        self._rank = rank
        self._has_checkpoint = False
        self._saved_at = time.monotonic()
        self._save_seconds: list[float] = []

    def is_due(self, minutes: float, is_last_step: bool) -> bool:
        """Tell whether to save now. The ranks' clocks differ, so their answers may.

        The last step is saved in place of an earlier checkpoint. A training too short to have one gets none.
        """
        if is_last_step:
            return self._has_checkpoint
        interval = 60 * minutes
        # One stall must not put off the next checkpoint for hours, so it takes two saves to call a disk slow.
        if len(self._save_seconds) >= 2:
            interval = max(interval, min(self._save_seconds[-2:]) / MAX_TIME_SHARE)
        return time.monotonic() - self._saved_at >= interval

    def save(self, step: int, trainer_state: dict[str, Any]) -> None:
        """Write a checkpoint in place of the earlier one."""
        start = time.monotonic()
        self._rank.run_on_zero(lambda: self._folder.begin(trainer_state, self._rank.count))
        self._rank.run_on_all(self._write_tensors)
        self._rank.run_on_zero(lambda: self._folder.commit(step))
        self._has_checkpoint = True
        self._saved_at = time.monotonic()
        self._save_seconds.append(self._saved_at - start)

    def load(self) -> dict[str, Any] | None:
        """Restore the latest checkpoint and return the trainer's state in it, or return None if there is none."""
        checkpoint = self._rank.run_on_zero(self._folder.latest)
        if checkpoint is None:
            return None
        self._has_checkpoint = True

        def damaged(detail: object) -> DamagedCheckpointError:
            return DamagedCheckpointError(f"{checkpoint.path}: damaged ({detail}); delete it to train from the start")

        def restore() -> dict[str, Any]:
            try:
                trainer_state, tensor_files = checkpoint.read_state()
                with ExitStack() as stack:
                    self._read_tensors([stack.enter_context(safe_open(path, "pt")) for path in tensor_files])
            except (SafetensorError, FileNotFoundError, KeyError) as error:
                raise damaged(error) from None
            return trainer_state

        changed_file = self._rank.run_on_zero(checkpoint.damaged_file)
        if changed_file is not None:
            raise damaged(f"{changed_file.name} has changed")
        return self._rank.run_on_all(restore)[0]

    def _write_tensors(self) -> None:
        from torch.distributed.checkpoint.state_dict import get_model_state_dict, get_optimizer_state_dict

        optimiser_state: Any = {}
        # torch would fill an empty optimiser's state by taking a step.
        if self._optimiser.state:
            optimiser_state = get_optimizer_state_dict(self._learner, self._optimiser)["state"]
        tensors = {}
        for name, tensor in _by_stored_name(get_model_state_dict(self._learner), optimiser_state).items():
            if is_sharded(tensor) or self._rank.is_zero:
                tensors[name] = local_shard(tensor).cpu().contiguous()
        with atomic(self._folder.unfinished.tensor_file(self._rank.index)) as partial:
            try:
                save_file(tensors, partial)
            except SafetensorError as error:
                raise LemonError(f"{self._folder.path}: cannot write a checkpoint: {error}") from None

    def _read_tensors(self, files: Sequence[Any]) -> None:
        """Restore the learner and the optimiser from the open files of all the ranks that saved them."""
        from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict

        files_by_name = defaultdict(list)
        for file in files:
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                files_by_name[name].append(file)

        # These have the shapes and the sharding of this training, and are filled in place.
        learner_state, optimiser_state = get_state_dict(self._learner, self._optimiser)
        state_by_parameter: Any = optimiser_state["state"]
        for parameter_name in list(state_by_parameter):
            if f"step/{parameter_name}" not in files_by_name:
                del state_by_parameter[parameter_name]  # it has been frozen so far
        for name, tensor in _by_stored_name(learner_state, state_by_parameter).items():
            if name not in files_by_name:
                raise KeyError(name)
            self._fill(tensor, name, files_by_name[name])
        set_state_dict(
            self._learner,
            self._optimiser,
            model_state_dict=learner_state,
            optim_state_dict=optimiser_state,
            options=StateDictOptions(strict=False),
        )

    @torch.no_grad()
    def _fill(self, tensor: Tensor, name: str, files: Sequence[Any]) -> None:
        """Fill this rank's rows of a tensor from the files that hold its rows in order, and read no other rows."""
        if tensor.ndim == 0:
            tensor.copy_(files[0].get_tensor(name))
            return
        shard = local_shard(tensor)
        shard_start = 0
        if is_sharded(tensor):
            shard_start = self._rank.index * math.ceil(len(tensor) / self._rank.count)
        file_start = 0
        for file in files:
            stored = file.get_slice(name)
            file_end = file_start + stored.get_shape()[0]
            start = max(shard_start, file_start)
            end = min(shard_start + len(shard), file_end)
            if start < end:
                shard[start - shard_start : end - shard_start] = stored[start - file_start : end - file_start]
            file_start = file_end


def _by_stored_name(learner_state: dict[str, Any], optimiser_state: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the tensors of a learner, and of its optimiser by parameter, under their names in a checkpoint."""
    tensors = {f"learner/{name}": tensor for name, tensor in learner_state.items()}
    for parameter_name, state in optimiser_state.items():
        for key, tensor in state.items():
            tensors[f"{key}/{parameter_name}"] = tensor
    return tensors
