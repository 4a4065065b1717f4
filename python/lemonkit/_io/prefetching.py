"""Makes the items of an iterator ahead of their use, so that reading overlaps computing."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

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
