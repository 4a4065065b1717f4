"""Tells the pictures that lemonkit wrote from footage. As inputs, they would bring patients in under new cases."""

from contextlib import suppress
from pathlib import Path

from lemonkit.errors import LemonError
from lemonkit.files import read_json

STORYBOARD_SUFFIX = ".storyboard.jpg"
# Exports and predictions have folders to themselves. A run's folder may hold anything, but not those under training/.
KINDS_BY_MANIFEST = {"export.json": ("images", "videos"), "output.json": ("predict", "embed")}


def is_own_folder(path: Path) -> bool:
    if path.parent.name == "training" and _said(path / "run.json", "training") == path.name:
        return True
    return any(_said(path / name, "kind") in kinds for name, kinds in KINDS_BY_MANIFEST.items())


def _said(manifest: Path, key: str) -> object:
    """A user's own file of that name says nothing."""
    with suppress(OSError, LemonError):
        if manifest.is_file() and isinstance(content := read_json(manifest), dict) and "format" in content:
            return content.get(key)
    return None
