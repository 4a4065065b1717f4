"""The errors that users are meant to read, and helpers that word them."""

import difflib
from collections.abc import Iterable


class LemonError(Exception):
    """An error that the user can fix, such as bad input. The command line prints it without a traceback."""


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, which has the cause without the pages of advice."""
    return str(error).strip().partition("\n")[0]


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return the end of a message about an unknown name: the closest known name, or else all of them."""
    names = sorted(known)
    if not names:
        return "there are none"
    by_lower_case = {known_name.casefold(): known_name for known_name in names}
    closest = difflib.get_close_matches(name.casefold(), by_lower_case, n=1, cutoff=cutoff)
    if closest:
        return f"did you mean {by_lower_case[closest[0]]!r}?"
    return f"choose from {', '.join(names)}"
