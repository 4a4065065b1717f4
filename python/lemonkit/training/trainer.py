"""The training loop and its step. `run_training` is the way in, and `Trainer.train_step` is one optimiser step."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from lemonkit._io.files import locked
from lemonkit._io.progress import notice, progress_bar
from lemonkit._nn.collectives import mean_over_ranks
from lemonkit._nn.devices import has_fast_bf16
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Encoder
from lemonkit.plugins.training import Learner
from lemonkit.runs import BestCheckpoint, FrameIndex, Run
from lemonkit.training.checkpoint import Checkpointer
from lemonkit.training.clipping import clip_gradients
from lemonkit.training.config import TrainerOptions
from lemonkit.training.data import Batch, BatchLoader, derive_seed
from lemonkit.training.distributed import Rank, check_ranks, join_process_group, launch_ranks, on_sigterm, parallelise
from lemonkit.training.model_selection import ModelSelector, ValidationCallbacks
from lemonkit.training.monitoring import MetricsLogger, Stopwatch, write_contact_sheet
from lemonkit.training.optim import apply_schedules, build_optimiser, freeze_first_layers, parameter_scales
from lemonkit.training.output_cache import open_output_cache


class DivergedError(LemonError):
    """A loss or a gradient is not finite."""


class CollapsedError(LemonError):
    """The learner has reported a collapse for too many steps in a row."""


class TrainingStoppedError(LemonError):
    """A SIGTERM has stopped the training, after it saved a checkpoint."""


@dataclass(frozen=True)
class TrainingJob:
    """A model to train, its data, and how to validate it. It is sent to other processes, so it must pickle.

    Attributes:
        build_encoder: Returns the encoder with its starting weights. Each rank calls it with the same torch seed.
        build_learner: Puts the heads and the loss around that encoder.
        min_rank_fraction: Without validation data, the best checkpoint is the latest whose features keep this fraction
            of the starting weights' effective rank.
        cache_gigabytes: The disk budget of the learner's `cache`.
        batch_norm_frames: The frames on which a checkpoint's batch-norm statistics are refitted. None skips that.
    """

    build_encoder: Callable[[], Encoder]
    build_learner: Callable[[Encoder], Learner]
    loader: BatchLoader
    steps: int
    options: TrainerOptions
    seed: int
    callbacks: ValidationCallbacks
    min_rank_fraction: float = 0.0
    cache_gigabytes: float = 0.0
    batch_norm_frames: FrameIndex | None = None


def run_training(job: TrainingJob, run: Run, device: str, prepare: Callable[[], None] | None = None) -> None:
    """Train on as many ranks as the options ask for, from the latest checkpoint on, and export the run's backbones.

    Under torchrun, every rank calls this. Rank 0 calls `prepare` first, if there is training left to do.
    """
    check_ranks(job.options, device)
    with join_process_group(device) as rank, ExitStack() as lock:
        rank.run_on_zero(partial(_lock_run, run, lock))
        if rank.run_on_zero(lambda: run.finished):
            rank.run_on_zero(lambda: notice("The backbone is up to date."))
        else:
            if prepare is not None:
                rank.run_on_zero(prepare)
            if job.options.devices > 1:
                launch_ranks(partial(_train_on_rank, job, run), job.options.devices, device)
            else:
                _train_on_rank(job, run, rank)
        rank.run_on_zero(run.export)


def _lock_run(run: Run, stack: ExitStack) -> None:
    stack.enter_context(locked(run.path))


def _train_on_rank(job: TrainingJob, run: Run, rank: Rank) -> None:
    try:
        Trainer(job, run, rank).train()
    except torch.OutOfMemoryError:
        raise LemonError(
            f"{rank.device} is out of memory; raise pretrain.accumulation, "
            'or set pretrain.activation_checkpointing=true or pretrain.parallel="fsdp"'
        ) from None


def _check_terms(terms: object) -> None:
    """Refuse what a learner's `forward` has returned, unless it is a loss and other scalars by name."""
    if isinstance(terms, dict) and "loss" in terms:
        are_scalars = [torch.is_tensor(term) and term.ndim == 0 for term in terms.values()]
        if all(are_scalars):
            return
    raise LemonError('a learner\'s `forward` must return scalar tensors by name, as in {"loss": loss}')


class Trainer:
    """Trains a job on one rank. Every rank has one, and they move in step.

    Attributes:
        learner: The networks and the loss.
        model: What a step calls: the learner, or DDP's wrapper around it.
    """

    def __init__(self, job: TrainingJob, run: Run, rank: Rank) -> None:
        options = job.options
        self.stopwatch = Stopwatch()
        self.job = job
        self.options = options
        self.run = run
        self.rank = rank
        self.loader = replace(job.loader, rank=rank.index, rank_count=rank.count)
        self.use_bf16 = has_fast_bf16(rank.device) if options.precision == "auto" else options.precision == "bf16"

        torch.manual_seed(job.seed)
        encoder = job.build_encoder()
        self.selector = ModelSelector(encoder, job.callbacks, job.min_rank_fraction, job.batch_norm_frames, run, rank)
        if options.drop_path:
            encoder.drop_paths(options.drop_path)
        self.learner = job.build_learner(encoder)
        self.learner.training_steps = job.steps
        freeze_first_layers(self.learner.student, options.frozen_layers)
        self.learner.train()
        self.learner.cache = open_output_cache(run.output_cache, job.cache_gigabytes, options, rank)
        if self.learner.calibration_samples:
            self._calibrate()
        scales = parameter_scales(self.learner, options)
        self.model = parallelise(self.learner, options, rank)
        self.optimiser = build_optimiser(self.learner, scales)

        self.checkpointer = Checkpointer(run.checkpoints, self.learner, self.optimiser, rank)
        self.logger = MetricsLogger(run, job.steps, rank)
        self.steps_done = 0
        self._collapsed_steps = 0
        self._validation_steps = {round(job.steps * n / options.probes) for n in range(1, options.probes + 1)}
        self._sigterm_received = False

    def train(self) -> None:
        """Do the steps that remain after the latest checkpoint, and save the best and the last weights."""
        self._resume()
        steps = range(self.steps_done, self.job.steps)
        batches = self.loader.batches(steps, self.options.workers, self.rank.device)
        with on_sigterm(self._note_sigterm), self.logger.opened(self.steps_done), closing(batches):
            self.rank.run_on_zero(lambda: write_contact_sheet(self.run.sheet, self.loader))
            if not self.selector.best.candidates:
                self._validate()  # the starting weights are a candidate too
            for step in steps:
                start = time.monotonic()
                batch = next(batches)
                loading_seconds = time.monotonic() - start
                metrics = self.train_step(step, batch)
                self._check_finite(metrics)
                self._check_collapse(metrics)
                self.steps_done = step + 1
                self.logger.log_step(metrics, time.monotonic() - start, loading_seconds)
                if self.steps_done in self._validation_steps:
                    self._validate()
                self._save_or_stop_if_due()
        self.selector.finish(self.learner.result())
        self.logger.log_timings(self.stopwatch)

    def train_step(self, step: int, batch: Batch) -> dict[str, float]:
        """Take one optimiser step, and return the metrics to log, as means over the ranks."""
        progress = (step + 0.5) / self.job.steps
        # Masks and stochastic depth then repeat after a resume.
        torch.manual_seed(derive_seed(self.job.seed, step, self.rank.index + 1))
        learning_rate = apply_schedules(self.optimiser, progress, self.job.steps, self.options)
        metrics = self._accumulate_gradients(batch, progress)
        metrics["gradient_norm"] = self._clip_gradients(progress)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.learner.after_step(progress)  # such as the EMA update of a teacher
        if batch.cross_video is not None:
            metrics["cross_video"] = batch.cross_video
        return {"step": step + 1, **mean_over_ranks(metrics, self.rank.device), "learning_rate": learning_rate}

    def _calibrate(self) -> None:
        """Let the learner calibrate on rank 0, unless a checkpoint will restore it, and give all ranks the result."""
        if self.rank.run_on_zero(lambda: self.run.steps_saved):
            return
        self.learner.load_state_dict(self.rank.run_on_zero(self._calibrated_state), strict=False)

    def _calibrated_state(self) -> dict[str, Tensor]:
        """Call the learner's `calibrate` on the first samples, and return all its state but the student's."""
        loader = self.job.loader
        trained_on = min(loader.sample_count, self.job.steps * loader.batch_size)
        microbatch_size = loader.batch_size // (self.rank.count * self.options.accumulation)
        microbatch_count = math.ceil(min(self.learner.calibration_samples, trained_on) / microbatch_size)
        draws = range(microbatch_count * microbatch_size)

        def batches() -> Iterator[list[Tensor]]:
            with progress_bar("Calibrating", len(draws)) as bar:
                for start in range(0, len(draws), microbatch_size):
                    microbatch = draws[start : start + microbatch_size]
                    yield loader.make_batch(microbatch).to(self.rank.device).tensors
                    bar.advance(len(microbatch))

        with torch.no_grad(), self._autocast():
            self.learner.to(self.rank.device).eval().calibrate(batches())
        state = self.learner.cpu().train().state_dict()
        return {name: tensor for name, tensor in state.items() if not name.startswith("student.")}

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.rank.device.type, torch.bfloat16, enabled=self.use_bf16)

    def forward_backward(self, microbatch: Batch, progress: float) -> dict[str, Tensor]:
        """Add one microbatch's gradients to the parameters', and return the terms of its loss."""
        if microbatch.sample_info is not None:
            self.learner.sample_info = microbatch.sample_info
        with self._autocast():
            terms = self.model(microbatch.tensors, progress)
        _check_terms(terms)
        (terms["loss"] / self.options.accumulation).backward()
        return {name: term.detach().float() for name, term in terms.items()}

    def _accumulate_gradients(self, batch: Batch, progress: float) -> dict[str, Tensor | float]:
        """Run forward and backward on each microbatch, and return the means of their terms."""
        count = self.options.accumulation
        results = []
        for index in range(count):
            with self._gradient_sync(is_last_microbatch=index == count - 1):
                results.append(self.forward_backward(batch.microbatch(index, count), progress))
        means: dict[str, Tensor | float] = {}
        for name in results[0]:
            means[name] = torch.stack([terms[name] for terms in results]).mean()
        return means

    def _gradient_sync(self, is_last_microbatch: bool) -> AbstractContextManager[Any]:
        """Let DDP average gradients only after the last microbatch. FSDP does after each, to keep them sharded."""
        if isinstance(self.model, DistributedDataParallel) and not is_last_microbatch:
            no_sync: AbstractContextManager[Any] = self.model.no_sync()
            return no_sync
        return nullcontext()

    def _clip_gradients(self, progress: float) -> Tensor:
        """Discard the gradients of parameters that are frozen for this step, clip the others, and return their norm."""
        for parameter in self.learner.held(progress):
            parameter.grad = None
        return clip_gradients(self.learner, self.options.gradient_clip, self.options.clip_scope)

    def _check_finite(self, metrics: dict[str, float]) -> None:
        """Stop at a metric that is not finite, before a checkpoint can keep its cause."""
        for name, value in metrics.items():
            if not math.isfinite(value):
                remedy = 'lower pretrain.learning_rate, or set pretrain.precision="fp32"'
                raise DivergedError(f"the {name.replace('_', ' ')} is not finite at step {metrics['step']}; {remedy}")

    def _check_collapse(self, metrics: dict[str, float]) -> None:
        """Stop once the learner has reported a collapse for `collapse_patience` steps in a row, after any grace."""
        cause = self.learner.collapse(metrics)
        if not cause or metrics["step"] <= self.options.collapse_grace:
            self._collapsed_steps = 0
            return
        self._collapsed_steps += 1
        patience = self.options.collapse_patience
        if patience is None:
            patience = min(max(self.job.steps // 10, 50), 5000)
        if self._collapsed_steps >= patience:
            raise CollapsedError(f"training has collapsed, at step {metrics['step']}: for {patience} steps, {cause}")

    def _validate(self) -> None:
        with self.stopwatch.timing("validations"):
            self.logger.log_validation(self.selector.validate(self.steps_done, self.learner.result()))

    def _note_sigterm(self) -> None:
        self._sigterm_received = True

    def _save_or_stop_if_due(self) -> None:
        """Save when a checkpoint is due, and on SIGTERM, which then stops the training."""
        is_last_step = self.steps_done == self.job.steps
        requests: dict[str, Tensor | float] = {
            "save": self.checkpointer.is_due(self.options.checkpoint_minutes, is_last_step),
            "stop": self._sigterm_received,
        }
        # The ranks' clocks and signals differ, and all must act on what one of them asks for.
        votes = mean_over_ranks(requests, self.rank.device)
        should_stop = votes["stop"] > 0
        if should_stop or votes["save"] > 0:
            with self.stopwatch.timing("checkpoints"):
                self._save()
        if should_stop and not is_last_step:
            saved = f"with step {self.steps_done} saved"
            raise TrainingStoppedError(f"stopped by SIGTERM, {saved}; run the command again to resume")

    def _save(self) -> None:
        state = {
            "steps_done": self.steps_done,
            "collapsed_for": self._collapsed_steps,
            "choice": self.selector.best.model_dump(),
        }
        self.selector.save_best()
        self.checkpointer.save(self.steps_done, state)
        self.selector.delete_beaten_candidates()

    def _resume(self) -> None:
        """Restore the latest checkpoint, if there is one."""
        state = self.checkpointer.load()
        if state is not None:
            self.steps_done = state["steps_done"]
            self._collapsed_steps = state["collapsed_for"]
            self.selector.best = BestCheckpoint.model_validate(state["choice"])
