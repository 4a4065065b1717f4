"""Starts the ranks of one machine, and lets a SIGTERM end them in good order."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.multiprocessing.spawn import ProcessException, start_processes

from lemonkit.errors import LemonError
from lemonkit.training.ranks import Rank, join_ranks

Work = Callable[[Rank], None]
GRACE = 5  # seconds for the other ranks to end by themselves, once one has failed


@contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def launch(work: Work, count: int, device: str) -> None:
    errors: SimpleQueue[Exception] = get_context("spawn").SimpleQueue()
    with TemporaryDirectory() as folder:
        arguments = work, count, device, Path(folder, "meeting").as_uri(), errors
        ranks = start_processes(_rank, arguments, count, join=False)

        def pass_on() -> None:
            for process in ranks.pids():
                with suppress(ProcessLookupError):
                    os.kill(process, signal.SIGTERM)

        try:
            with on_sigterm(pass_on):
                while not ranks.join(grace_period=GRACE):
                    pass
        except ProcessException as failure:
            if not errors.empty():
                raise errors.get() from None
            if killer := getattr(failure, "signal_name", None):
                raise LemonError(f"rank {failure.error_index} was ended by {killer}; run again to resume") from None
            raise


def _rank(number: int, work: Work, count: int, device: str, meeting: str, errors: "SimpleQueue[Exception]") -> None:
    os.environ |= {"RANK": str(number), "LOCAL_RANK": str(number), "WORLD_SIZE": str(count)}
    if sys.platform == "linux":
        for name in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
            os.environ.setdefault(name, "lo")
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    with join_ranks(device, meeting) as rank:
        try:
            work(rank)
        except (LemonError, OSError) as error:
            errors.put(error)
            sys.exit(1)
