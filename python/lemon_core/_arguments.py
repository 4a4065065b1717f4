"""Brings arguments into the forms that Rust takes, and turns what it would refuse into a ValueError."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rows = ArrayLike | Sequence[ArrayLike]
MAX_THREADS = 1024


def whole(name: str, value: int, least: int = 0, most: int = 2**63 - 1) -> int:
    number = operator.index(value)
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise ValueError(f"{name} must be {bound}, not {number}")
    return number


def thread_count(threads: int | None) -> int | None:
    return None if threads is None else whole("threads", threads, 1, MAX_THREADS)


def shards(x: Rows) -> list[NDArray[np.float16 | np.float32]]:
    """One array or more, all with the same columns."""
    is_list_of_arrays = isinstance(x, list | tuple) and len(x) > 0 and np.ndim(x[0]) == 2
    parts: Any = x if is_list_of_arrays else [x]
    arrays = [_floats(np.asarray(part)) for part in parts]
    for number, array in enumerate(arrays):
        if array.ndim != 2:
            empty = "it is empty: " * (array.size == 0)
            raise ValueError(f"x must have rows and columns, but {empty}its shape is {array.shape}")
        if array.shape[1] != arrays[0].shape[1]:
            raise ValueError(f"shard {number} has {array.shape[1]} columns, but the first has {arrays[0].shape[1]}")
    return arrays


def _floats(array: NDArray[Any]) -> NDArray[np.float16 | np.float32]:
    if array.dtype.kind in "cSUMm":
        raise ValueError(f"x must hold real numbers, not {array.dtype}")
    with np.errstate(over="ignore"):  # the core names the row that became infinite
        return np.require(array, np.float16 if array.dtype == np.float16 else np.float32, ["C", "A"])
