"""Output folders, which appear whole, and replace only an earlier output of the same command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lemonkit.errors import LemonError
from lemonkit.files import atomic, read_json, write_json

MANIFEST, FORMAT = "output.json", 1


@contextmanager
def replacing(folder: Path, kind: str, description: dict[str, object]) -> Iterator[Path]:
    """`description` is stored when the block ends, so the block may add to it."""
    folder = folder.resolve()
    if folder.exists() and (present := {entry.name for entry in folder.iterdir()}):
        earlier = read_json(folder / MANIFEST) if MANIFEST in present else {}
        if earlier.get("kind") != kind or present - {MANIFEST, *earlier["files"]}:
            raise LemonError(f"{folder}: holds files that `lemon {kind}` did not write; choose a new folder")
    with atomic(folder) as partial:
        partial.mkdir()
        yield partial
        files = sorted(entry.name for entry in partial.iterdir())
        write_json(partial / MANIFEST, {"format": FORMAT, "kind": kind, "files": files, **description})
