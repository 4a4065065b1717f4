"""Takes a training from its data set to its published backbone, on however many ranks."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lemonkit.dataset import Dataset, note_run
from lemonkit.errors import LemonError
from lemonkit.files import locked
from lemonkit.progress import notice
from lemonkit.training.batches import Batches
from lemonkit.training.choice import Probes
from lemonkit.training.config import Pretraining
from lemonkit.training.frames import TrainingFrames, find_pools
from lemonkit.training.launch import launch
from lemonkit.training.ranks import join_ranks
from lemonkit.training.run import Run
from lemonkit.training.trainer import fit


def train(dataset: Dataset, output: Path, pretraining: Pretraining, probes: Probes, device: str) -> Run:
    """Train, or go on from the last checkpoint. Under torchrun, every rank calls this."""
    options, augmentation, frames = pretraining.options, pretraining.augmentation, TrainingFrames.of(dataset)
    if not len(frames.anchors):
        raise LemonError(f"{dataset.path}: has no frames left to train on")
    videos = dataset.frames["video"].take(dataset.rows("kept")).unique().to_pylist()
    record = pretraining.record(len(frames.anchors)) | {"validation": probes.validation and probes.validation.identity}
    run = Run(output, dataset.fingerprint, record, videos)
    batches = Batches(frames, augmentation, run.pools, options.batch_size, pretraining.seed)

    def prepare() -> bool:
        held.enter_context(locked(output))
        if run.finished:
            notice("The backbone is up to date.")
            return False
        note_run(dataset.path, output)
        if augmentation.companions:
            find_pools(dataset, frames.anchors, augmentation, run.pools)
        return True

    with join_ranks(device) as rank, ExitStack() as held:
        if rank.by_leader(prepare):
            work = partial(fit, pretraining, batches, probes, run)
            if options.devices > 1:
                launch(work, options.devices, device)
            else:
                work(rank)
        rank.by_leader(run.publish)
    return run
