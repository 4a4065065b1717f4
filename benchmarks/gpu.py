"""Measures how well a recipe uses one GPU: frames a second, the fraction of peak FLOPs, and the wait for data.

python benchmarks/gpu.py DATASET --recipe endodino --batch-size 128
"""

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import click
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import lemonkit
from common import print_header, print_row
from lemonkit.cli import options
from lemonkit.dataset import Dataset
from lemonkit.training import Batch, Pretraining, ValidationCallbacks, run_for
from lemonkit.training.distributed import Rank
from lemonkit.training.pretrain import pretraining_job, write_frame_index
from lemonkit.training.trainer import Trainer

# The makers' dense bf16 figures, in TFLOP/s.
PEAK_TFLOPS = {"H100 80GB HBM3": 989, "H200": 989, "H100 PCIe": 756, "A100": 312}
# The schedules are those of a long training, so the timed steps are all in its warm-up.
SCHEDULE_STEPS = 100_000


def convolution_backward_flops(gradient_shape, _input_shape, weight_shape, *others, **_) -> int:
    """Count the FLOPs of a convolution's backward pass. torch ignores groups, and overstates depthwise ones."""
    needs_input_gradient, needs_weight_gradient, _ = others[-1]
    passes = int(needs_input_gradient) + int(needs_weight_gradient)
    return 2 * math.prod(gradient_shape) * math.prod(weight_shape[1:]) * passes


@dataclass(frozen=True)
class StepTimes:
    """The seconds of the first step, which compiles; of the timed steps; and of those, the wait for data."""

    first: float
    timed: float
    waiting: float


@dataclass(frozen=True)
class TrainingSpeed:
    """How fast a recipe trains on one device. `peak_gibibytes` is None on a CPU."""

    frames_per_second: float
    tflops: float
    waiting_fraction: float
    first_step_seconds: float
    peak_gibibytes: float | None


@contextmanager
def open_trainer(dataset: Dataset, pretraining: Pretraining, device: str) -> Iterator[Trainer]:
    """Yield a trainer that is at the start of a long training, and keeps nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        run = run_for(dataset, Path(scratch), pretraining, None)
        frames = run.frame_index(dataset)
        write_frame_index(frames, dataset, pretraining.augmentation)
        job = replace(pretraining_job(pretraining, frames, ValidationCallbacks(None)), steps=SCHEDULE_STEPS)
        yield Trainer(job, run, Rank(0, 1, torch.device(device)))


def flops_per_frame(trainer: Trainer, batch: Batch) -> float:
    """Count the matrix products and convolutions of a forward and a backward pass, without recomputation.

    What the step skips, such as the samples that stochastic depth drops, is not counted.
    """
    plain_options = trainer.options.model_copy(update={"compile": False, "activation_checkpointing": False})
    plain = Trainer(replace(trainer.job, options=plain_options), trainer.run, trainer.rank)
    # Count on half a microbatch: unfused attention needs more memory, and the timed trainer is still on the device.
    sample = batch.microbatch(0, 2 * trainer.options.accumulation)
    formulas = {torch.ops.aten.convolution_backward: convolution_backward_flops}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        plain.forward_backward(sample, 0.5)
    return counter.get_total_flops() / len(sample.tensors[0])


def time_steps(trainer: Trainer, timed_steps: int) -> tuple[StepTimes, Batch]:
    """Time some steps, and return the last batch too."""
    workers = trainer.options.workers
    device = trainer.rank.device
    # The workers fill their queues while the first step compiles. Timing begins once that head start is used up.
    warmup_steps = 5 + 2 * workers if workers else 1
    # More batches are asked for than taken, so that the workers are busy to the end.
    batches = trainer.loader.batches(range(2 * warmup_steps + timed_steps), workers, device)
    with closing(batches):
        batch = next(batches)
        start = time.perf_counter()
        trainer.train_step(0, batch)
        first_seconds = time.perf_counter() - start
        for step in range(1, warmup_steps):
            trainer.train_step(step, next(batches))

        start = time.perf_counter()
        waiting_seconds = 0.0
        for step in range(warmup_steps, warmup_steps + timed_steps):
            asked = time.perf_counter()
            batch = next(batches)
            torch.get_device_module(device).synchronize(device)  # the copy to the device counts as waiting
            waiting_seconds += time.perf_counter() - asked
            metrics = trainer.train_step(step, batch)
        timed_seconds = time.perf_counter() - start
    if not math.isfinite(metrics["loss"]):
        raise lemonkit.LemonError("the loss is not finite")
    return StepTimes(first_seconds, timed_seconds, waiting_seconds), batch


def measure_training(dataset: Dataset, pretraining: Pretraining, device: str, timed_steps: int) -> TrainingSpeed:
    """Time a recipe's steps on a data set, and count their FLOPs."""
    with open_trainer(dataset, pretraining, device) as trainer:
        times, batch = time_steps(trainer, timed_steps)
        memory = None if device == "cpu" else torch.cuda.max_memory_allocated(device) / 2**30
        frames_per_second = pretraining.options.batch_size * timed_steps / times.timed
        tflops = flops_per_frame(trainer, batch) * frames_per_second / 1e12
    return TrainingSpeed(frames_per_second, tflops, times.waiting / times.timed, times.first, memory)


def known_peak(card: str) -> float | None:
    """Return a GPU's peak in TFLOP/s, if it is known."""
    for name, peak in PEAK_TFLOPS.items():
        if name in card:
            return peak
    return None


@click.command(help=__doc__)
@options.dataset
@options.recipe("backbone", "augmentation", "batch-size")
@click.option("--timed", default=100, type=click.IntRange(min=1), help="Steps to time.")
@click.option("--peak", type=float, help="The GPU's peak, in TFLOP/s.")
def main(dataset, recipe, timed, peak) -> None:
    """Time the recipe's steps on a data set, and print one row of figures."""
    if recipe.device == "cpu":
        raise click.UsageError("this measures a GPU")
    card = torch.cuda.get_device_name(recipe.device)
    peak = peak or known_peak(card)
    if peak is None:
        raise click.UsageError(f"give the --peak of the {card}")
    pretraining = recipe.pretraining()
    speed = measure_training(lemonkit.open_dataset(dataset), pretraining, recipe.device, timed)

    print_header(card, "Batch", "Frames/s", "TFLOP/s", "Of peak", "Waiting", "GiB")
    row = [pretraining.options.backbone, pretraining.options.batch_size, f"{speed.frames_per_second:.0f}"]
    row += [f"{speed.tflops:.0f}", f"{speed.tflops / peak:.1%}"]
    print_row([*row, f"{speed.waiting_fraction:.1%}", f"{speed.peak_gibibytes:.0f}"])


if __name__ == "__main__":
    main()
