"""A worker's two tasks. They are the same in this process, in another, and on a cluster."""

import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from lemonkit.curation.config import Curation
from lemonkit.curation.embedder import Embedder
from lemonkit.curation.probing import UNREADABLE, is_unchanged
from lemonkit.curation.video import CuratedVideo, VideoJob
from lemonkit.dataset import DamagedStepError, Source, Verdicts, VideoSteps, is_dataset
from lemonkit.decoding import DecoderCrashError
from lemonkit.errors import LemonError, first_line
from lemonkit.files import content_key, discard

STEPS = 3
Outcome = CuratedVideo | str  # or why the video is set aside
OnProgress = Callable[[float], None]


@dataclass(frozen=True)
class Order:
    """A file and its data set. `is_there` says whether the command, on its own machine, sees the file."""

    source: Source
    dataset: Path
    verdicts: Verdicts
    is_there: bool


def identify(order: Order) -> Source:
    _check_shared(order)
    try:
        return replace(order.source, video=content_key(order.source.path))
    except OSError as error:
        return replace(order.source, error=error.strerror)


def curate(order: Order, curation: Curation, embedder: Embedder, on_progress: OnProgress = lambda _: None) -> Outcome:
    def attempt() -> CuratedVideo:
        assert order.source.video
        with (steps := VideoSteps(order.dataset, order.source.video)).held():
            for _ in range(STEPS * order.is_there):  # without its file, even a damaged step is worth keeping
                try:
                    return VideoJob(order.source, steps, order.verdicts, curation, embedder).run(on_progress)
                except DamagedStepError as damage:
                    discard(damage.step)
            return VideoJob(order.source, steps, order.verdicts, curation, embedder).run(on_progress)

    _check_shared(order)
    try:
        with suppress(DecoderCrashError):
            return attempt()
        return attempt()
    except UNREADABLE as error:
        return error.cause
    except DamagedStepError as damage:
        return str(damage)
    except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
        remedy = "run the command again, perhaps with fewer --workers"
        raise LemonError(f"the GPU has failed ({first_line(error)}); {remedy}") from None
    except (LemonError, OSError, MemoryError):
        raise  # every other video would meet these too
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"a filter or model fails on it, at {Path(place.filename).name}:{place.lineno}: {error!r}"


def _check_shared(order: Order) -> None:
    """A file that a node cannot see must not be taken for one that was deleted."""
    if not is_dataset(order.dataset):
        unseen = order.dataset
    elif order.is_there and not is_unchanged(order.source):
        unseen = order.source.path
    else:
        return
    raise LemonError(f"{unseen}: the worker on {socket.gethostname()} finds it gone or changed; do all nodes share it?")
