"""Ends every rank of a training when one fails or dies.

Under NCCL, a rank that waits for a dead one waits for many minutes, in a call that no signal handler interrupts. So a
thread of each rank exchanges heartbeats with the others on the CPU, and ends its process once one of them has failed.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist

from lemonkit._io.progress import console
from lemonkit.errors import LemonError, first_line

HEARTBEAT_SECONDS = 0.5
# The time that a rank gets to raise an error itself, as all do when they meet the same one.
GRACE_SECONDS = 2
_MAX_SECONDS_TO_TELL = 5
_DEATH = "another rank has died, or its machine cannot be reached"


class OtherRankError(LemonError):
    """This rank stops only because another has failed."""


@contextmanager
def failing_together(group: Any, report: Callable[[str], None]) -> Iterator[None]:
    """Tell the other ranks if the block raises, and stop if theirs does.

    `group` is a process group on the CPU that nothing else uses. If the block is stuck when another rank fails,
    `report` gets that rank's message, and the process exits.
    """
    heartbeat = _Heartbeat(group, report)
    heartbeat.start()
    try:
        yield
    except BaseException as error:
        heartbeat.leave(_describe(error), _MAX_SECONDS_TO_TELL)
        # On the CPU, a collective raises once a rank has gone. That is not the cause.
        if heartbeat.other_failure and isinstance(error, RuntimeError):
            raise OtherRankError(heartbeat.other_failure) from None
        raise
    heartbeat.leave(failure=None, timeout=None)
    if heartbeat.other_failure:
        raise OtherRankError(heartbeat.other_failure)


class _Heartbeat(threading.Thread):
    """Exchanges each rank's state, until all have finished or one has failed.

    Attributes:
        other_failure: What has happened to another rank, if that came before any failure of this one.
    """

    def __init__(self, group: Any, report: Callable[[str], None]) -> None:
        super().__init__(daemon=True)
        self.other_failure: str | None = None
        self._group = group
        self._report = report
        self._has_left = threading.Event()
        self._failure: str | None = None

    def leave(self, failure: str | None, timeout: float | None) -> None:
        """Tell the others that this rank has finished or failed, and wait until the exchange has ended."""
        self._failure = failure
        self._has_left.set()
        self.join(timeout)

    def run(self) -> None:
        self.other_failure = self._wait_for_outcome()
        if self.other_failure and not self._has_left.wait(GRACE_SECONDS):
            console.quiet = False  # only rank 0 shows a validation's progress
            console.show_cursor()  # a progress bar has hidden it
            self._report(self.other_failure)
            os._exit(1)

    def _wait_for_outcome(self) -> str | None:
        """Return another rank's failure, or None if this rank has failed or all have finished."""
        states: list[Any] = [None] * self._group.size()
        while True:
            self._has_left.wait(HEARTBEAT_SECONDS)
            try:
                dist.all_gather_object(states, (self._has_left.is_set(), self._failure), self._group)
            except RuntimeError:
                return _DEATH
            have_left, failures = zip(*states, strict=True)
            if failures[self._group.rank()]:
                return None
            if any(failures):
                return str(next(filter(None, failures)))
            if all(have_left):
                return None


def _describe(error: BaseException) -> str:
    cause = str(error)
    if not isinstance(error, LemonError | OSError):
        cause = f"{type(error).__name__}: {first_line(error)}"
    return f"rank {dist.get_rank()} has failed: {cause}"
