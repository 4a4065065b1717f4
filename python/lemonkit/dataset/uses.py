"""Which runs have used a data set, or a training's weights, so that a withdrawal can name them."""

import os
from pathlib import Path

from lemonkit.files import atomic, files_in, key_of
from lemonkit.progress import notice

RUNS = "runs"


def note_run(used: Path, run: Path) -> None:
    """One small file a run, so that runs need no lock. The path is relative, and survives a move of both."""
    relative = os.path.relpath(run.resolve(), used.resolve())
    try:
        with atomic(used / RUNS / key_of(relative)) as partial:
            partial.write_bytes(os.fsencode(relative))
    except OSError as error:
        notice(f"{used} cannot note this run ({error.strerror}); name it to `lemon withdraw` with --runs.")


def noted_runs(used: Path) -> list[Path]:
    notes = files_in(used / RUNS) if (used / RUNS).exists() else []
    return [(used.resolve() / os.fsdecode(note.read_bytes())).resolve() for note in notes]
