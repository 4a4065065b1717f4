"""Surgical phases: their names in the public data sets, and the files that list them frame by frame."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.tables import alphanumeric_key, read_rows
from lemonkit.errors import LemonError, suggestion

_CHOLECYSTECTOMY_PHASES = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)
#: Each public data set's phases, in the order in which it numbers them.
PHASE_NAMES: dict[str, tuple[str, ...]] = {
    "cholec80": _CHOLECYSTECTOMY_PHASES,
    "m2cai16": ("TrocarPlacement", *_CHOLECYSTECTOMY_PHASES),
    "autolaparo": (
        "Preparation",
        "Dividing Ligament and Peritoneum",
        "Dividing Uterine Vessels and Ligament",
        "Transecting the Vagina",
        "Specimen Removal",
        "Suturing",
        "Washing",
    ),
}
WHOLE_NUMBER = re.compile(r"(\d{1,12})(\.0*)?", re.ASCII)  # spreadsheets may add a point and zeros


def parse_whole_number(cell: str, location: str) -> int:
    """Return the whole number in a table's cell, such as "7" or "7.0". An error begins with `location`."""
    match = WHOLE_NUMBER.fullmatch(cell)
    if not match:
        raise LemonError(f"{location}: {cell!r} is not a whole number")
    return int(match[1])


@dataclass(frozen=True)
class PhaseFile:
    """The rows of a file of phases, in order of frame.

    Attributes:
        frames: Each row's frame number.
        phases: Each row's phase as it is written, which is a name or a number.
        lines: Each row's line in the file.
    """

    path: Path
    frames: NDArray[np.int64]
    phases: NDArray[np.object_]
    lines: NDArray[np.int64]

    def ids(self, names: Sequence[str], first_number: int = 0) -> NDArray[np.int64]:
        """Return each row's phase as an index into `names`. Phases written as numbers count from `first_number`."""
        id_of_key = {str(first_number + index): index for index in range(len(names))}
        id_of_key |= {alphanumeric_key(name): index for index, name in enumerate(names)}

        id_of_phase = {}
        for phase in dict.fromkeys(self.phases):
            number = WHOLE_NUMBER.fullmatch(phase)
            key = str(int(number[1])) if number else alphanumeric_key(phase)
            # The key of "-1" or "0.1" is all digits, but those are no phase's number.
            is_other_number = key.isdigit() and not number
            if is_other_number or key not in id_of_key:
                raise self._unknown_phase_error(phase, names, first_number)
            id_of_phase[phase] = id_of_key[key]
        return np.array([id_of_phase[phase] for phase in self.phases], np.int64)

    def _unknown_phase_error(self, phase: str, names: Sequence[str], first_number: int) -> LemonError:
        line = self.lines[self.phases.tolist().index(phase)]
        if alphanumeric_key(phase).isdigit():
            hint = f"they are numbered {first_number} to {first_number + len(names) - 1}"
        else:
            hint = suggestion(phase, names)
        return LemonError(f"{self.path}, line {line}: unknown phase {phase!r}; {hint}")


def read_phases(path: Path) -> PhaseFile:
    """Read a table of two columns, frame and phase, with or without a header."""
    rows = list(read_rows(path, _starts_table, "header `Frame Phase`, and no row of a frame's number and its phase"))
    _, first_cells = rows[0]
    headings = [alphanumeric_key(cell) for cell in first_cells]
    if "frame" in headings:
        rows = [(line, cells) for line, cells in rows if cells != first_cells]
    else:
        headings = ["frame", "phase"]
    if not rows:
        raise LemonError(f"{path}: has no rows")

    frame_column = headings.index("frame")
    phase_column = headings.index("phase")
    frames = np.array([parse_whole_number(cells[frame_column], f"{path}, line {line}") for line, cells in rows])
    phases = np.array([cells[phase_column] for _, cells in rows], object)
    lines = np.array([line for line, _ in rows])
    by_frame = frames.argsort(kind="stable")
    file = PhaseFile(path, frames[by_frame], phases[by_frame], lines[by_frame])

    repeats = np.flatnonzero(np.diff(file.frames) == 0) + 1
    if repeats.size:
        raise LemonError(f"{path}, line {file.lines[repeats[0]]}: frame {file.frames[repeats[0]]} is listed twice")
    return file


def _starts_table(cells: list[str]) -> bool:
    """Tell whether a row is the header, or else a frame's number and its phase."""
    if {"frame", "phase"} <= set(map(alphanumeric_key, cells)):
        return True
    return len(cells) == 2 and WHOLE_NUMBER.fullmatch(cells[0]) is not None
