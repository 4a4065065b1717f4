"""The training loop."""

import time
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lemonkit.dataset import Dataset, note_run
from lemonkit.errors import LemonError
from lemonkit.files import locked
from lemonkit.progress import notice, progress_bar
from lemonkit.training.batches import Batches, derived_seed
from lemonkit.training.checkpoint import load_checkpoint, save_checkpoint
from lemonkit.training.config import Pretraining
from lemonkit.training.optimiser import build_optimiser, set_rates
from lemonkit.training.ranks import Rank, join_ranks, world_size
from lemonkit.training.run import Run


def train(dataset: Dataset, output: Path, pretraining: Pretraining, device: str) -> Run:
    """Train on the selected frames, from the last checkpoint if there is one, and export the backbone."""
    batch_size = pretraining.options.batch_size
    if batch_size % world_size():
        raise LemonError(f"a batch of {batch_size} cannot be shared among {world_size()} ranks; set --batch-size")
    images = dataset.images(dataset.rows("selected"))
    if not len(images):
        raise LemonError(f"{dataset.path}: has no frames left to train on")
    videos = dataset.frames["video"].take(dataset.rows("kept")).unique().to_pylist()
    run = Run(output, dataset.fingerprint, pretraining.record(len(images)), videos)
    with join_ranks(device) as rank, locked(output) if rank.leads else nullcontext():
        if not run.finished:
            if rank.leads:
                note_run(dataset.path, output)
            batches = Batches(images, pretraining.augmentation, batch_size, pretraining.seed, rank)
            _Trainer(pretraining, batches, run, rank).fit()
        elif rank.leads:
            notice("The backbone is up to date.")
        if rank.leads:
            run.publish()
        rank.wait_for_all()
    return run


class _Trainer:
    def __init__(self, pretraining: Pretraining, batches: Batches, run: Run, rank: Rank) -> None:
        self._options, self._batches, self._run, self._rank = pretraining.options, batches, run, rank
        self._steps = pretraining.steps(len(batches.images))
        torch.manual_seed(pretraining.seed)
        self._learner = pretraining.objective.build(pretraining.backbone.load()).to(rank.device)
        self._check_views(pretraining)
        self._optimiser = build_optimiser(self._learner.train(), self._options)
        self._first = load_checkpoint(run.checkpoint, self._learner, self._optimiser) if run.checkpoint.exists() else 0
        self._model: nn.Module = self._learner
        if rank.count > 1:
            self._model = DistributedDataParallel(self._learner, broadcast_buffers=False)

    @torch.no_grad()
    def _check_views(self, pretraining: Pretraining) -> None:
        views = pretraining.augmentation.views(self._batches.images[0], 0)
        for height, width in {view.shape[:2] for view in views}:
            try:
                self._learner.student.eval()(torch.zeros(1, 3, height, width, device=self._rank.device))
            except (AssertionError, RuntimeError) as error:
                names = f"{pretraining.options.backbone} cannot take the {pretraining.options.augmentation}"
                raise LemonError(f"the backbone {names} views of {width}x{height}: {error}") from error

    def fit(self) -> None:
        run, leads, steps = self._run, self._rank.leads, range(self._first, self._steps)
        if leads:
            run.begin(self._first)
            if self._first:
                notice(f"Resuming from step {self._first} of {self._steps}.")
        saved = time.monotonic()
        with progress_bar("Pretraining", self._steps, self._first) if leads else nullcontext() as bar:
            for step, views in zip(steps, self._batches.load(steps, self._options.workers), strict=True):
                entry = self._step(step, views)
                if bar is None:
                    continue
                run.log(entry)
                bar.advance()
                if time.monotonic() - saved >= 60 * self._options.checkpoint_minutes or step == steps[-1]:
                    save_checkpoint(run.checkpoint, step + 1, self._learner, self._optimiser)
                    saved = time.monotonic()
        if leads:
            run.finish(self._learner.result())

    def _step(self, step: int, views: list[Tensor]) -> dict[str, float]:
        device, progress = self._rank.device, (step + 0.5) / self._steps
        # Dropout then repeats after a resume.
        torch.manual_seed(derived_seed(self._batches.seed, step, self._rank.number + 1))
        set_rates(self._optimiser, progress, self._options.warmup)
        halved = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(device.type, torch.bfloat16, enabled=halved):
            terms: dict[str, Tensor] = self._model(views, progress)
        terms["loss"].backward()
        terms["gradient_norm"] = nn.utils.clip_grad_norm_(self._learner.parameters(), self._options.gradient_clip)

        values = torch.stack([term.detach().float() for term in terms.values()]) / self._rank.count
        if self._rank.count > 1:
            dist.all_reduce(values)
        if not values.isfinite().all():
            raise LemonError(f"the loss is not finite at step {step + 1}; lower pretrain.learning_rate")
        self._optimiser.step()
        self._optimiser.zero_grad()
        self._learner.after_step(progress)
        rate = self._optimiser.param_groups[0]["lr"]
        return {"step": step + 1, **dict(zip(terms, values.tolist(), strict=True)), "learning_rate": rate}
