"""Checks that turn what Rust's unsigned types would refuse into a ValueError."""

import operator

MAX_THREADS = 1024


def whole(name: str, value: int, least: int = 0, most: int = 2**63 - 1) -> int:
    number = operator.index(value)
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most}"
        raise ValueError(f"{name} must be {bound}, not {number}")
    return number


def thread_count(threads: int | None) -> int | None:
    return None if threads is None else whole("threads", threads, 1, MAX_THREADS)
