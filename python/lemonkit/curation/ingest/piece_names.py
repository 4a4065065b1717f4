"""Reads from a file's name which series of numbered files it belongs to, and whether those are pieces of one."""

import re
from pathlib import Path
from typing import NamedTuple

from lemonkit._io.tables.case_headings import CASE_WORDS, PERSON_WORDS

WORD_AND_NUMBER = re.compile(r"(?P<word>[^\W\d_]*)[\W_]*?(?P<number>[0-9]+)")
PIECE_WORDS = frozenset({"part", "piece", "chapter", "chunk", "seg", "segment", "split", "teil", "partie", "parte"})
CHANNEL_WORDS = frozenset({"ch", "chan", "channel", "cam", "camera", "kanal"})
MAX_CHANNEL_DIGITS = 2  # so that CH001 is a chapter
MAX_PIECE_DIGITS = 5  # a longer number is a date or a patient's


class NumberedName(NamedTuple):
    """A file's place among the files of its folder whose names differ only in one number.

    `says_piece` tells whether the name calls that number a piece's, as `part2`, `CH003` and `ch1_video_02` do.
    """

    series: tuple[str, str, str]  # the folder, and the name before and after the number
    number: int
    says_piece: bool


def numbered_name(path: Path) -> NumberedName | None:
    """Return a file's place by the last number in its name that is no channel's, unless that counts patients."""
    name = path.stem.casefold()
    matches = list(WORD_AND_NUMBER.finditer(name))
    counters = [match for match in matches if not _is_channel(match)]
    if not counters:
        return None
    last = counters[-1]
    if len(last["number"]) > MAX_PIECE_DIGITS or last["word"] in PERSON_WORDS or last["word"] in CASE_WORDS:
        return None
    has_channel = len(counters) < len(matches)
    says_piece = has_channel or last["word"] == "ch" or last["word"] in PIECE_WORDS
    series = (str(path.parent), name[: last.start("number")], name[last.end() :] + path.suffix.casefold())
    return NumberedName(series, int(last["number"]), says_piece)


def _is_channel(match: re.Match[str]) -> bool:
    return match["word"] in CHANNEL_WORDS and len(match["number"]) <= MAX_CHANNEL_DIGITS
