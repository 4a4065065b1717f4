"""Reads a time in a video as people write it."""

import re

_TIME = re.compile(r"(?:(?:(?P<hours>\d{1,3}):)?(?P<minutes>\d{1,4}):)?(?P<seconds>\d{1,7}(?:[.,]\d+)?)", re.ASCII)


def parse_seconds(text: str) -> float | None:
    """Read seconds, with a decimal point or comma, or a time such as 1:02:03. Any other text gives None."""
    match = _TIME.fullmatch(text)
    if not match:
        return None
    hours, minutes, seconds = match.groups(default="0")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
