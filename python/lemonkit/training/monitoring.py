"""Shows a training as it goes: a progress bar, JSON lines, TensorBoard and a contact sheet of its views."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np

from lemonkit._io.files import atomic
from lemonkit._io.images import encode_jpeg, resize
from lemonkit._io.progress import notice, progress_bar
from lemonkit.runs import Candidate, Run
from lemonkit.training.data import BatchLoader
from lemonkit.training.distributed import Rank

_SHEET_ROWS = 8
_CELL_PIXELS = 128
_GAP_PIXELS = 4


class Stopwatch:
    """Measures the seconds of a training since it was made, and those that its `parts` take."""

    def __init__(self) -> None:
        self.parts = {"validations": 0.0, "checkpoints": 0.0}
        self._start = time.monotonic()

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        """Add the block's time to a part's."""
        start = time.monotonic()
        yield
        self.parts[part] += time.monotonic() - start

    @property
    def total(self) -> float:
        """The seconds so far."""
        return time.monotonic() - self._start


class MetricsLogger:
    """Logs each step and each validation. On any rank but 0 it does nothing."""

    def __init__(self, run: Run, steps: int, rank: Rank) -> None:
        self._run = run
        self._steps = steps
        self._rank = rank

    @contextmanager
    def opened(self, steps_done: int) -> Iterator[None]:
        """Open the logs, without what they hold of steps after `steps_done`. Every rank must call this."""
        with ExitStack() as stack:
            self._rank.run_on_zero(lambda: self._open(steps_done, stack))
            yield

    def _open(self, steps_done: int, stack: ExitStack) -> None:
        from torch.utils.tensorboard import SummaryWriter

        first_stale_step = 0
        if steps_done:
            notice(f"Resuming from step {steps_done} of {self._steps}.")
            first_stale_step = steps_done + 1
        self._run.begin(steps_done)
        self._tensorboard = stack.enter_context(SummaryWriter(self._run.tensorboard, purge_step=first_stale_step))
        self._bar = stack.enter_context(progress_bar("Training", self._steps, steps_done))

    def log_step(self, metrics: dict[str, float], step_seconds: float, loading_seconds: float) -> None:
        """Log a step's metrics. Times go to TensorBoard alone, so that the JSON lines of equal runs are equal."""
        if not self._rank.is_zero:
            return
        step = metrics["step"]
        self._run.log(metrics)
        for name, value in metrics.items():
            if name != "step":
                self._tensorboard.add_scalar(f"train/{name}", value, step)
        self._tensorboard.add_scalar("time/step", step_seconds, step)
        self._tensorboard.add_scalar("time/waiting_for_data", loading_seconds, step)
        self._bar.advance()

    def log_validation(self, candidate: Candidate) -> None:
        """Log a candidate checkpoint's scores."""
        if not self._rank.is_zero:
            return
        for name, value in candidate.model_dump(exclude={"step"}, exclude_none=True).items():
            self._tensorboard.add_scalar(f"probe/{name}", value, candidate.step)
        if candidate.validation is not None:
            notice(f"Step {candidate.step:,} scores {candidate.validation:.3f} on the validation data.")

    def log_timings(self, stopwatch: Stopwatch) -> None:
        """Record and show what share of a finished training went into validations and checkpoints."""
        if not self._rank.is_zero:
            return
        total = stopwatch.total
        self._run.record_timings({"total": total, **stopwatch.parts})
        shares = " and ".join(f"{part} {seconds / total:.1%}" for part, seconds in stopwatch.parts.items())
        notice(f"Training took {timedelta(seconds=round(total))}, with {shares} of that.")


def write_contact_sheet(path: Path, loader: BatchLoader) -> None:
    """Write a JPEG with a row for each of the first samples: its image, and then its views, to scale."""
    rows = []
    for draw in range(_SHEET_ROWS):
        image, *views = loader.preview(draw)
        scale = _CELL_PIXELS / max(max(view.shape[:2]) for view in views)
        cells = [resize(image, _CELL_PIXELS, _CELL_PIXELS)]
        for view in views:
            height, width = view.shape[:2]
            cells.append(resize(view, round(scale * width), round(scale * height)))
        padded = []
        for cell in cells:
            padding = [(0, _CELL_PIXELS + _GAP_PIXELS - len(cell)), (0, _GAP_PIXELS), (0, 0)]
            padded.append(np.pad(cell, padding, constant_values=255))
        rows.append(np.hstack(padded))
    with atomic(path) as partial:
        partial.write_bytes(encode_jpeg(np.vstack(rows), 90))
