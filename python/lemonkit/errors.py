"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class LemonError(Exception):
    """A problem that the user can put right. The command line prints it without a traceback."""


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1, cutoff=cutoff):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none"
