"""Finds the files that each row of a user's table names: one file, all under a folder, or all of a case."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from lemonkit._io.tables import PathMatcher, case_key, posix_path, row_of_location, strip_decimal_point
from lemonkit.curation.ingest.metadata import MetadataRow
from lemonkit.dataset import Source
from lemonkit.errors import LemonError

CASE_DEPTH = 0  # a row that names a case is less specific than any that names a path


class MatchedRows(NamedTuple):
    """What a table's rows name.

    Attributes:
        by_source: By a source's index, the rows that name it, in groups from the least specific to the most.
        unmatched: The rows that name nothing.
        replaced: The indices of the sources whose paths other files now have. No path in a table speaks of them.
    """

    by_source: dict[int, list[list[MetadataRow]]]
    unmatched: list[MetadataRow]
    replaced: set[int]


def match_rows(rows: Sequence[MetadataRow], sources: Sequence[Source], folder: Path) -> MatchedRows:
    """Match a table in a folder to the sources. Ambiguous rows, and contradictory ones for one path, are refused.

    Recorders reuse names, so a path names only the file that is there now, or else was there last.
    """
    index = _SourceIndex(rows, sources, folder)
    rows_by_depth: dict[int, dict[int, list[MetadataRow]]] = defaultdict(lambda: defaultdict(list))
    unmatched = []
    for row in rows:
        depths = index.files(row) or index.under_folder(row) or index.of_case(row)
        if not depths:
            unmatched.append(row)
        for number, depth in depths.items():
            equally_specific = rows_by_depth[number][depth]
            if equally_specific and depth != CASE_DEPTH and equally_specific[0].fields != row.fields:
                other = row_of_location(equally_specific[0].location)
                raise LemonError(f"{row.location}: says other things of {row.path} than {other}")
            equally_specific.append(row)
    by_source = {number: [groups[depth] for depth in sorted(groups)] for number, groups in rows_by_depth.items()}
    return MatchedRows(by_source, unmatched, set(range(len(sources))) - set(index.number_by_path.values()))


class _SourceIndex:
    """Looks up what a row names. Each method gives the name's depth, by the index of each source that it covers."""

    def __init__(self, rows: Sequence[MetadataRow], sources: Sequence[Source], folder: Path) -> None:
        self._sources = sources
        self._folder = folder
        self._cells = [row.path for row in rows if row.path]
        oldest_first = sorted(enumerate(sources), key=lambda item: (not item[1].is_gone, item[1].modified_ns))
        self.number_by_path = {source.path: number for number, source in oldest_first}

    def files(self, row: MetadataRow) -> dict[int, int]:
        paths = self._file_matcher.candidates(row.path) if row.path else []
        if len(paths) > 1 and not _is_one_moved_file([self._sources[self.number_by_path[path]] for path in paths]):
            raise _ambiguous(row, paths)
        return {self.number_by_path[path]: len(path.parts) for path in paths}

    def under_folder(self, row: MetadataRow) -> dict[int, int]:
        if not row.path:
            return {}
        folders = self._folder_matcher.candidates(row.path) or self._numbered_folders.get(
            _key(posix_path(row.path)), []
        )
        # A folder that has moved is still known by its old path too.
        present = [each for each in folders if any(not self._sources[n].is_gone for n in self._under[each])]
        candidates = present or folders
        if len(candidates) > 1:
            raise _ambiguous(row, candidates)
        return {number: len(folder.parts) for folder in candidates for number in self._under[folder]}

    def of_case(self, row: MetadataRow) -> dict[int, int]:
        return dict.fromkeys(self._by_case.get(_key(row.name), []), CASE_DEPTH)

    @cached_property
    def _file_matcher(self) -> PathMatcher:
        return PathMatcher(self._cells, self.number_by_path, self._folder)

    @cached_property
    def _folder_matcher(self) -> PathMatcher:
        return PathMatcher(self._cells, self._under, self._folder, extension_is_optional=False)

    @cached_property
    def _under(self) -> Mapping[Path, list[int]]:
        numbers = defaultdict(list)
        for path, number in self.number_by_path.items():
            for folder in path.parents[:-1]:
                numbers[folder].append(number)
        return numbers

    @cached_property
    def _numbered_folders(self) -> Mapping[str, list[Path]]:
        """The folders that are named by a number, which a spreadsheet saves without its leading zeros."""
        folders = defaultdict(list)
        for folder in sorted(self._under):
            if folder.name.isdigit():
                folders[_key(folder.name)].append(folder)
        return folders

    @cached_property
    def _by_case(self) -> Mapping[str, list[int]]:
        numbers = defaultdict(list)
        for number, source in enumerate(self._sources):
            for key in {_key(name) for name in (source.case, source.patient_id) if name}:
                numbers[key].append(number)
        return numbers


def _is_one_moved_file(sources: Sequence[Source]) -> bool:
    """Tell whether sources all have one size, and at most one of them is still there."""
    present = [source for source in sources if not source.is_gone]
    return len({source.size for source in sources}) == 1 and len(present) <= 1


def _key(name: str) -> str:
    return case_key(strip_decimal_point(name))


def _ambiguous(row: MetadataRow, paths: Sequence[Path]) -> LemonError:
    return LemonError(f"{row.location}: {row.path} may be {paths[0]} or {paths[1]}; give more of its path")
