"""Which runs have trained on a data set, so that a withdrawal can name them."""

import os
from pathlib import Path

from lemonkit.files import atomic, files_in, key_of
from lemonkit.progress import notice

RUNS = "runs"


def note_run(dataset: Path, run: Path) -> None:
    """One small file a run, so that runs need no lock. The path is relative, and survives a move of both."""
    relative = os.path.relpath(run.resolve(), dataset.resolve())
    try:
        with atomic(dataset / RUNS / key_of(relative)) as partial:
            partial.write_bytes(os.fsencode(relative))
    except OSError as error:
        notice(f"{dataset} cannot note this run ({error.strerror}); name it to `lemon withdraw` with --runs.")


def noted_runs(dataset: Path) -> list[Path]:
    notes = files_in(dataset / RUNS) if (dataset / RUNS).exists() else []
    return [(dataset.resolve() / os.fsdecode(note.read_bytes())).resolve() for note in notes]
