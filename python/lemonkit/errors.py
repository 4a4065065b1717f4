"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class LemonError(Exception):
    """A problem that the user can put right. The command line prints it without a traceback."""


def first_line(error: Exception) -> str:
    """Libraries put the cause first, and pages of advice after it."""
    return str(error).strip().partition("\n")[0]


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    by_folded = {own.casefold(): own for own in names}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff):
        return f"did you mean {by_folded[close[0]]!r}?"
    return f"choose from {', '.join(names)}" if names else "there are none"
