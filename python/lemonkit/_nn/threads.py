"""Divides the processor's cores among networks that run at the same time."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2


def thread_count() -> int:
    """Return how many cores this process may use. A worker has told torch which share of them is its."""
    import torch

    return torch.get_num_threads()


@contextmanager
def shared_threads(users: int) -> Iterator[None]:
    """Give each of several threads an equal share of the cores that torch and OpenCV may use, for a block.

    Small networks run faster side by side than one after the other on all cores. Start the threads inside the block.
    """
    import torch

    torch_threads = torch.get_num_threads()
    opencv_threads = cv2.getNumThreads()
    share = max(1, torch_threads // users)
    torch.set_num_threads(share)
    cv2.setNumThreads(share)
    try:
        yield
    finally:
        torch.set_num_threads(torch_threads)
        cv2.setNumThreads(opencv_threads)
