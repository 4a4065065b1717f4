"""Times a whole step of the papers' recipes against the same model built with lightly, and measures its peak memory.

python benchmarks/training_step.py
python benchmarks/training_step.py --recipe endodino --precision fp32

Only the batch is smaller than the recipe's. Views are noise, already on the device. Each library runs in a separate
process. Peak memory is that of the tensors on a GPU, and the process's resident memory on a CPU.
"""

import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import click
import numpy as np
import torch

import lemonkit
from common import print_header, print_row
from lemonkit._nn.devices import has_fast_bf16
from lemonkit.builtin.backbones.packed.groups import draw_kept
from lemonkit.runs import FrameIndex, Run
from lemonkit.training import Batch, Pretraining, ValidationCallbacks
from lemonkit.training.distributed import Rank
from lemonkit.training.pretrain import pretraining_job
from lemonkit.training.trainer import Trainer

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
# On a GPU, each rank's part of the recipe's batch. Of 5 frames' views, exactly the recipe's 70% are kept.
BATCH_SIZES = {"endodino": 64, "lemonfm": 40} if ON_GPU else {"endodino": 5, "lemonfm": 4}
WARMUP_STEPS = 3 if ON_GPU else 2
# The steps are late ones of a long training, in which nothing is frozen any more.
TRAINING_STEPS = 125_000
FIRST_STEP = 100_000


def noise_views(pretraining: Pretraining) -> list[torch.Tensor]:
    """Return a batch of noise for each of the recipe's views."""
    views = pretraining.augmentation.views(np.zeros((480, 640, 3), np.uint8), 0)
    shapes = [(pretraining.options.batch_size, 3, *view.shape[:2]) for view in views]
    return [torch.randint(256, shape, dtype=torch.uint8, device=DEVICE) for shape in shapes]


def global_and_local(views: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Split views by their size."""
    global_count = sum(view.shape == views[0].shape for view in views)
    return views[:global_count], views[global_count:]


def lemonkit_step(pretraining: Pretraining, scratch: Path) -> Callable[[int], object]:
    """Return the step of a trainer whose data loader and run are never used."""
    job = pretraining_job(pretraining, FrameIndex(scratch, 0, []), ValidationCallbacks(None))
    trainer = Trainer(job, Run(scratch, "noise", {}, []), Rank(0, 1, DEVICE))
    batch = Batch(noise_views(pretraining))
    return lambda step: trainer.train_step(step, batch)


def lightly_step(pretraining: Pretraining, _scratch: Path) -> Callable[[int], object]:
    """Return the step of lightly's model."""
    import lightly_models  # here, so that it adds nothing to lemonkit's memory

    train_step = lightly_models.build_train_step(pretraining, DEVICE)
    views = global_and_local([(view - 128.0) / 64 for view in noise_views(pretraining)])
    return lambda _: train_step(*views)


def measure(build_step: Callable, pretraining: Pretraining, timed_steps: int) -> tuple[float, float]:
    """Return the median seconds of a step, and this process's peak memory in GB. Each step waits for its loss."""
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        train_step = build_step(pretraining, Path(scratch))
        for step in range(WARMUP_STEPS + timed_steps):
            start = time.perf_counter()
            train_step(FIRST_STEP + step)
            seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if ON_GPU else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return statistics.median(seconds[WARMUP_STEPS:]), peak / 1e9


def kept_shares(pretraining: Pretraining) -> str:
    """Say what share of its branches the student keeps at this batch size, and what share its rates ask for."""
    encoder = pretraining.backbone.outline()
    encoder.drop_paths(pretraining.options.drop_path)
    rates = [block.drop_rate for block in encoder.blocks()]
    shares = []
    for views in global_and_local(noise_views(pretraining)):
        group = torch.cat(views)
        draws = [draw_kept(group, rate) for rate in rates]
        shares.append(statistics.mean(1 if kept is None else len(kept.indices) / len(group) for kept in draws))
    return f"{shares[0]:.0%} and {shares[1]:.0%}, for {1 - statistics.mean(rates):.0%}"


def compare(recipe: str, batch_size: int, precision: str, timed_steps: int) -> None:
    """Print the time and the memory of a step with each library."""
    settings = {"pretrain": {"steps": TRAINING_STEPS, "batch_size": batch_size, "precision": precision}}
    pretraining = lemonkit.load_recipe(recipe, settings, device=DEVICE.type).pretraining()
    results = []
    for build_step in lemonkit_step, lightly_step:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            results.append(process.submit(measure, build_step, pretraining, timed_steps).result())
    ours, theirs = (f"{seconds:.3g} s, {gigabytes:.1f} GB" for seconds, gigabytes in results)
    ratio = results[1][0] / results[0][0]
    print_row([f"`{recipe}`", precision, batch_size, kept_shares(pretraining), ours, theirs, f"{ratio:.2f}x"])


@click.command(help=__doc__)
@click.option("--recipe", "recipes", type=click.Choice(list(BATCH_SIZES)), multiple=True, default=list(BATCH_SIZES))
@click.option("--precision", type=click.Choice(["bf16", "fp32"]), default="bf16" if has_fast_bf16(DEVICE) else "fp32")
@click.option("--batch-size", type=click.IntRange(1))
@click.option("--timed", type=click.IntRange(1), default=15 if ON_GPU else 3, help="Steps to time.")
def main(recipes, precision, batch_size, timed) -> None:
    """Compare each recipe."""
    print_header(f"On {DEVICE}", "Precision", "Batch", "Kept of global and local views", "lemonkit", "lightly", "Ratio")
    for recipe in recipes:
        compare(recipe, batch_size or BATCH_SIZES[recipe], precision, timed)


if __name__ == "__main__":
    main()
