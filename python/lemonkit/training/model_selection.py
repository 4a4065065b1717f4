"""Validates checkpoints during a training, and keeps the weights of the best."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lemonkit._io.progress import console
from lemonkit._nn.collectives import copy_full_state
from lemonkit.plugins.backbones import Encoder
from lemonkit.runs import BestCheckpoint, Candidate, FrameIndex, Run
from lemonkit.training.batch_norm import PreciseBatchNorm
from lemonkit.training.distributed import Rank


@dataclass(frozen=True)
class ValidationContext:
    """A checkpoint to measure. Every rank is called with one, so that they can share the work.

    Attributes:
        encoder: A plain copy of the encoder, in eval mode and on the rank's device. It is the same on every rank.
        scratch: An empty folder that all ranks see, and that is deleted afterwards.
    """

    encoder: Encoder
    rank: Rank
    scratch: Path


@dataclass(frozen=True)
class Validation:
    """Scores an encoder on labelled images.

    Attributes:
        name: What messages call the data.
        identity: All that the score depends on, for the training's key.
        images: The content keys of its files, which may not test the backbone afterwards.
        score: Returns an encoder's score. Higher is better.
        cases: The names that the user gave its patients.
    """

    name: str
    identity: Any
    images: Sequence[str]
    score: Callable[[ValidationContext], float]
    cases: Sequence[str] = ()


@dataclass(frozen=True)
class ValidationCallbacks:
    """What the trainer measures of each candidate checkpoint. They are sent to other processes, so they must pickle.

    Attributes:
        effective_rank: Returns the effective rank of an encoder's features, which needs no labels.
        validation: Decides the best checkpoint, where it is given.
    """

    effective_rank: Callable[[ValidationContext], float] | None
    validation: Validation | None = None


class ModelSelector:
    """Runs the validation callbacks, and keeps the best weights on rank 0. Every rank must call its methods.

    Attributes:
        best: The candidates so far, which is the same on every rank.
    """

    def __init__(
        self,
        encoder: Encoder,
        callbacks: ValidationCallbacks,
        min_rank_fraction: float,
        batch_norm_frames: FrameIndex | None,
        run: Run,
        rank: Rank,
    ) -> None:
        """Start with no candidates. The encoder must not have been prepared for training yet."""
        self._callbacks = callbacks
        self._run = run
        self._rank = rank
        # Validation and export use this copy, which is neither sharded nor compiled.
        self._plain_encoder = copy.deepcopy(encoder).eval()
        self._batch_norm = None
        if batch_norm_frames is not None:
            self._batch_norm = PreciseBatchNorm(self._plain_encoder, batch_norm_frames)
        # Most candidates are beaten before the next checkpoint, and so need never be written.
        self._unsaved_best: Encoder | None = None
        if not encoder.pretrained:
            min_rank_fraction = 0.0  # random weights are nothing to fall back on
        name = callbacks.validation.name if callbacks.validation else None
        self.best = BestCheckpoint(candidates=[], validation=name, least_rank=min_rank_fraction)

    def validate(self, step: int, encoder: Encoder) -> Candidate:
        """Score the encoder as it is after `step` steps, and keep its weights if they are the best so far."""
        self._copy_for_export(encoder)
        self._take_buffers_of_rank_zero()
        scratch = self._rank.run_on_zero(lambda: self._run.make_validation_scratch(step))
        with _silent_unless(self._rank.is_zero):
            measured = self._measure(step, scratch)
        self._plain_encoder.cpu()
        candidate = self._rank.run_on_zero(lambda: measured)
        self._rank.run_on_zero(self._run.delete_validation_scratch)

        self.best.candidates.append(candidate)
        if self._rank.is_zero and self.best.chosen is candidate:
            self._unsaved_best = copy.deepcopy(self._plain_encoder)
        return candidate

    def save_best(self) -> None:
        """Write the best weights so far, unless they are written. Call this before a checkpoint names them."""
        self._rank.run_on_zero(self._write_best)

    def delete_beaten_candidates(self) -> None:
        """Delete all weights but the best. Call this only once a checkpoint records which those are."""
        self._rank.run_on_zero(lambda: self._run.delete_other_candidates(self.best.chosen.step))

    def finish(self, encoder: Encoder) -> None:
        """Save the final weights beside the best ones, which completes the training."""
        self._copy_for_export(encoder)
        self._plain_encoder.cpu()
        self.save_best()
        self.delete_beaten_candidates()
        images = self._callbacks.validation.images if self._callbacks.validation else ()
        self._rank.run_on_zero(lambda: self._run.finish(self._plain_encoder, self.best, images))

    def _copy_for_export(self, encoder: Encoder) -> None:
        """Copy the weights into the plain encoder, on the rank's device, and refit rank 0's batch-norm statistics."""
        self._plain_encoder.to(self._rank.device)
        copy_full_state(encoder, self._plain_encoder)
        if self._batch_norm is not None:
            self._rank.run_on_zero(self._batch_norm.refit)

    def _take_buffers_of_rank_zero(self) -> None:
        """Give all ranks the batch-norm statistics that would be exported, which are those of rank 0."""
        if self._rank.count == 1:
            return
        buffers = list(self._plain_encoder.buffers())
        exported = self._rank.run_on_zero(lambda: [buffer.cpu() for buffer in buffers])
        for buffer, value in zip(buffers, exported, strict=True):
            buffer.copy_(value)

    def _measure(self, step: int, scratch: Path) -> Candidate:
        context = ValidationContext(self._plain_encoder, self._rank, scratch)
        candidate = Candidate(step=step, effective_rank=None)
        if self._callbacks.validation:
            candidate.validation = float(self._callbacks.validation.score(context))
        if self._callbacks.effective_rank:
            candidate.effective_rank = float(self._callbacks.effective_rank(context))
        return candidate

    def _write_best(self) -> None:
        if self._unsaved_best is not None:
            self._run.save_candidate(self.best.chosen.step, self._unsaved_best)
            self._unsaved_best = None


@contextmanager
def _silent_unless(speaks: bool) -> Iterator[None]:
    """Hide this rank's notices and progress bars, which would be drawn over those of rank 0."""
    was_quiet = console.quiet
    console.quiet = was_quiet or not speaks
    try:
        yield
    finally:
        console.quiet = was_quiet
