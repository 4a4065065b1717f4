"""Tells a component's failure on one video, which skips that video, from a bug in curation, which stops it."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lemonkit._io.files import UnusableFileError
from lemonkit.dataset.results import SelectionReason
from lemonkit.errors import LemonError, first_line
from lemonkit.plugins.filters import Reasons, Scores

_GPU_LIBRARIES = re.compile("CUDA error|CUDA driver|cuDNN|cuBLAS", re.IGNORECASE)  # these raise plain RuntimeErrors
_SELECTION_REASONS = frozenset(SelectionReason)


class ComponentError(UnusableFileError):
    """A filter or the embedder raised an error on this video."""


def gpu_errors() -> tuple[type[Exception], ...]:
    """Return the kinds of error that torch raises when a GPU fails."""
    import torch

    return torch.OutOfMemoryError, torch.AcceleratorError


def gpu_failure(error: Exception) -> LemonError:
    """Return the error that stops the command when a GPU fails, which is no fault of the video."""
    return LemonError(f"the GPU has failed ({first_line(error)}); run the command again, perhaps with fewer --workers")


@contextmanager
def component_errors() -> Iterator[None]:
    """Turn an unexpected error into a ComponentError. Surround a component's call and the check of what it returns."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (*gpu_errors(), LemonError, OSError, MemoryError)):
            raise  # these already name their cause, which is either the video's or common to all videos
        if isinstance(error, RuntimeError) and _GPU_LIBRARIES.search(str(error)):
            raise gpu_failure(error) from None
        innermost = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{Path(innermost.filename).name}:{innermost.lineno}"
        raise ComponentError(f"a filter or model fails on it, at {location}: {error!r}") from error


def checked_scores(values: ArrayLike, frame_count: int) -> Scores:
    """Return a filter's scores as an array, and raise ValueError unless there is one for each frame."""
    scores = np.asarray(values, np.float32)
    if scores.shape != (frame_count,):
        raise ValueError(f"scores of shape {scores.shape} were given for {frame_count} frames")
    return scores


def checked_reasons(values: Reasons, frame_count: int) -> Reasons:
    """Return a filter's reasons as a list, and raise ValueError unless each frame has a reason or None."""
    reasons = list(values)
    if len(reasons) != frame_count:
        raise ValueError(f"{len(reasons)} verdicts were given for {frame_count} frames")
    for reason in reasons:
        # A keep-mask of booleans would reject just the frames that it means to keep.
        if reason and not isinstance(reason, str):
            raise ValueError(f"a verdict must be a reason to reject the frame, or None, and not {reason!r}")
        if reason in _SELECTION_REASONS:
            raise ValueError(f"the reason {reason!r} is reserved for frames that are kept")
    return reasons
