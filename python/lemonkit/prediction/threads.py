"""Lets the stages of a stream work at the same time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar("Item")


@contextmanager
def prefetched(items: Iterator[Item], depth: int) -> Iterator[Iterator[Item]]:
    """Yield the same items, which a thread makes up to `depth` ahead. No item may be None.

    An error is raised in its item's place. The thread has ended when the block has.
    """
    thread = ThreadPoolExecutor(max_workers=1)

    def in_order() -> Iterator[Item]:
        pending = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item

    try:
        yield in_order()
    finally:
        thread.shutdown(cancel_futures=True)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Set the threads of each PyTorch operation, in this thread and those that start within the block."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
