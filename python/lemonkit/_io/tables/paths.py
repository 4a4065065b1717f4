"""Finds the files that the path cells of a table name, even if it was written on another machine."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lemonkit._io.tables.cells import fold_case
from lemonkit.errors import LemonError

PathParts = tuple[str, ...]
WINDOWS_ROOT = re.compile(r"[a-z]:/|//", re.IGNORECASE)  # a drive or a network folder
MAX_PATH_LENGTH = 1024


@dataclass(frozen=True)
class _Relocation:
    """A guess that the cell names this file, because the folder `old_root` is now `new_root`."""

    cell: str
    file: Path
    old_root: PathParts
    new_root: PathParts


class PathMatcher:
    """A lookup from a table's path cells to the files that they name.

    A cell is a path from the table's `folder`, or any ending of a file's path, with or without its extension.
    An absolute path from another machine names the file with which it has the longest ending in common.
    All `cells` are needed at once, because one row's match can rule out another's.
    """

    def __init__(
        self, cells: Iterable[str], files: Iterable[Path], folder: Path, extension_is_optional: bool = True
    ) -> None:
        self._files = set(files)
        self._folder = folder
        self._files_by_ending: dict[PathParts, set[Path]] = defaultdict(set)
        for file in self._files:
            parts = _split_path(file.as_posix())
            parts_without_extension = (*parts[:-1], fold_case(file.stem)) if extension_is_optional else ()
            for ending in _endings(parts) + _endings(parts_without_extension):
                self._files_by_ending[ending].add(file)
        self._matches = {cell: self._match_whole_cell(cell) for cell in set(cells)}
        self._match_foreign_paths()

    def candidates(self, cell: str) -> list[Path]:
        """Return the files that a cell may name: none, one, or several if it is ambiguous."""
        return sorted(self._matches[cell])

    def file(self, cell: str, location: str) -> Path | None:
        """Return the one file that a cell names, if any. An ambiguous cell is an error that begins with `location`."""
        files = self.candidates(cell)
        if len(files) > 1:
            raise LemonError(f"{location}: {cell} may be {files[0]} or {files[1]}; give more of its path")
        return files[0] if files else None

    def _match_whole_cell(self, cell: str) -> set[Path]:
        """Return the files whose paths end in all of the cell."""
        exact = Path(os.path.realpath(self._folder / posix_path(cell)))
        if exact in self._files:
            return {exact}
        return self._files_by_ending.get(_split_path(cell), set())

    def _match_foreign_paths(self) -> None:
        """Match the absolute paths that were written where the files lay under another root."""
        relocations = self._guess_relocations()
        roots = {(relocation.old_root, relocation.new_root) for relocation in relocations}
        for relocation in relocations:
            # Once D:/videos is known to be /data, D:/videos/p1/a.mp4 is not /data/p2/a.mp4.
            outer_roots = itertools.product(_parents(relocation.old_root), _parents(relocation.new_root))
            if roots.isdisjoint(outer_roots):
                self._matches[relocation.cell] = self._matches[relocation.cell] | {relocation.file}

    def _guess_relocations(self) -> list[_Relocation]:
        """Pair each unmatched absolute path with the files that have its longest ending."""
        absolute_paths = {cell: _split_path(cell) for cell in self._matches if _is_absolute(cell)}
        paths_with_ending: Counter[PathParts] = Counter()
        for parts in set(absolute_paths.values()):
            paths_with_ending.update(_endings(parts))

        relocations = []
        for cell, parts in absolute_paths.items():
            if self._matches[cell] or os.path.lexists(posix_path(cell)):
                continue
            ending = self._longest_known_ending(parts)
            # Recorders reuse names, so a path that could be this machine's must agree in its folder too.
            min_parts = 1 if WINDOWS_ROOT.match(posix_path(cell)) else 2
            if len(ending) < min_parts or paths_with_ending[ending] > 1:
                continue
            old_root = parts[: -len(ending)]
            for file in self._files_by_ending[ending]:
                new_root = _split_path(file.as_posix())[: -len(ending)]
                relocations.append(_Relocation(cell, file, old_root, new_root))
        return relocations

    def _longest_known_ending(self, parts: PathParts) -> PathParts:
        """Return the longest ending of a path that some file has too, which may be empty."""
        for ending in _endings(parts):
            if ending in self._files_by_ending:
                return ending
        return ()


def posix_path(cell: str) -> str:
    """Return a path cell with forward slashes, and without the quotes that Windows' "Copy as path" adds."""
    path = cell.replace("\\", "/").replace("\0", "").strip('"')
    return path[:MAX_PATH_LENGTH]


def _is_absolute(cell: str) -> bool:
    """Tell whether a cell is an absolute path on any system."""
    path = posix_path(cell)
    return path.startswith("/") or bool(WINDOWS_ROOT.match(path))


def _split_path(cell: str) -> PathParts:
    """Return the names along a path, in lower case."""
    return tuple(fold_case(name) for name in posix_path(cell).split("/") if name not in ("", "."))


def _endings(parts: PathParts) -> list[PathParts]:
    """Return a path's endings, the longest first."""
    return [parts[start:] for start in range(len(parts))]


def _parents(parts: PathParts) -> list[PathParts]:
    """Return the folders above a path."""
    return [parts[:end] for end in range(len(parts))]
