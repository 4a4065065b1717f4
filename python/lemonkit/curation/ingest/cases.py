"""Gives each source its case, title and labels, from the user's tables and case pattern."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lemonkit._io.progress import format_count, notice
from lemonkit._io.tables import case_key
from lemonkit.curation.ingest.metadata import MetadataRow, read_table
from lemonkit.curation.ingest.row_matching import match_rows
from lemonkit.curation.ingest.table_columns import with_current_columns
from lemonkit.dataset import Catalogue, Source, is_case_hash
from lemonkit.errors import LemonError


def assign_cases(
    sources: Sequence[Source],
    earlier: Catalogue,
    table: Path | None,
    case_pattern: str | None,
    case_column: str | None = None,
    ignore_columns: Sequence[str] = (),
) -> tuple[list[Source], Catalogue]:
    """Return the sources with their cases, and the catalogue that remembers how those were found.

    The patient's id in a file is overruled by the pattern, that by earlier tables, and those by the latest table.
    All of them are remembered, so that files which are added later find their cases too.
    """
    catalogue = _with_table(earlier, table)
    catalogue = _with_column_choices(catalogue, case_column, ignore_columns)
    catalogue = replace(catalogue, case_pattern=case_pattern or earlier.case_pattern)

    assigned = list(sources)
    if catalogue.case_pattern:
        assigned = _apply_pattern(assigned, catalogue.case_pattern, earlier, is_new=case_pattern is not None)
    assigned = [
        replace(source, case=source.patient_id) if source.patient_id and not source.case else source
        for source in assigned
    ]
    for earlier_table in map(Path, catalogue.earlier_tables):
        if earlier_table.is_file():
            assigned = _apply_earlier_table(assigned, earlier_table, catalogue)
    if catalogue.table:
        assigned = _apply_table(assigned, Path(catalogue.table), catalogue, is_new=table is not None)
    assigned = with_current_columns(assigned, catalogue, is_strict=False)

    _announce_changed_cases(sources, assigned)
    _announce_missing_cases(assigned)
    return assigned, catalogue


def drop_outdated_cases(sources: Sequence[Source]) -> list[Source]:
    """Remove the case from the old path of each file that has moved to a path for which a case is given."""
    videos_with_case = {source.video for source in sources if source.video and source.case and not source.error}
    updated = []
    for source in sources:
        is_outdated = source.is_gone and source.video in videos_with_case
        updated.append(replace(source, case=None) if is_outdated else source)
    return updated


def _with_table(catalogue: Catalogue, table: Path | None) -> Catalogue:
    """Make `table` the latest table, if one is given. Forget a latest table whose file has gone."""
    if table is None and catalogue.table and not Path(catalogue.table).exists():
        notice(f"The table {catalogue.table} has gone; files keep what it said of them.")
        catalogue = replace(catalogue, table=None)
    latest = str(table.resolve()) if table else catalogue.table
    earlier_tables = [path for path in (*catalogue.earlier_tables, catalogue.table) if path and path != latest]
    return replace(catalogue, table=latest, earlier_tables=earlier_tables)


def _with_column_choices(catalogue: Catalogue, case_column: str | None, ignore_columns: Sequence[str]) -> Catalogue:
    """Remember what the user said of the latest table's columns. The latest choice for a column holds."""
    if not case_column and not ignore_columns:
        return catalogue
    if not catalogue.table:
        raise LemonError("--case-column and --ignore-column name columns of a table; give it with --table")
    case_columns = dict(catalogue.case_columns)
    if case_column:
        case_columns[catalogue.table] = case_column
    elif case_columns.get(catalogue.table) in ignore_columns:
        del case_columns[catalogue.table]
    ignored = {column for column in (*catalogue.ignored_columns, *ignore_columns) if column and column != case_column}
    return replace(catalogue, case_columns=case_columns, ignored_columns=sorted(ignored))


def _apply_pattern(sources: list[Source], text: str, earlier: Catalogue, is_new: bool) -> list[Source]:
    """Take cases from the paths. A new pattern replaces what the earlier one found, but never what a table has said."""
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise LemonError(f"the case pattern {text!r} is not a regular expression: {error}") from None
    cases = [_case_in_path(source.path, pattern) for source in sources]
    replaced_pattern = None
    if is_new:
        _check_pattern(pattern, [source.path for source in sources], cases)
        if earlier.case_pattern:
            replaced_pattern = re.compile(earlier.case_pattern)

    def may_take(source: Source, case: str) -> bool:
        if source.case in (None, source.patient_id):
            return True
        if is_case_hash(source.case) and source.case == earlier.case_hash(case):
            return True
        if replaced_pattern is None:
            return False
        replaced_case = _case_in_path(source.path, replaced_pattern)
        if not replaced_case:
            return False
        return source.case in (replaced_case, earlier.case_hash(replaced_case))

    updated = []
    for source, case in zip(sources, cases, strict=True):
        takes_case = case and may_take(source, case)
        updated.append(replace(source, case=case) if takes_case else source)
    return updated


def _case_in_path(path: Path, pattern: re.Pattern[str]) -> str | None:
    """Return the pattern's groups in a path, joined by slashes, or the whole match if it has no groups."""
    match = pattern.search(path.as_posix())
    if match is None:
        return None
    groups = match.groups() if pattern.groups else [match[0]]
    case = "/".join(group for group in groups if group)
    # Bytes that are not text could not be stored.
    return case.encode(errors="backslashreplace").decode()


def _check_pattern(pattern: re.Pattern[str], paths: Sequence[Path], cases: Sequence[str | None]) -> None:
    """Refuse a pattern that matches nothing, or that matches the folder above all files before it reaches a case."""
    if not any(cases):
        raise LemonError(f"the case pattern {pattern.pattern!r} matches no path, such as {paths[0]}")
    common_folder = Path(os.path.commonpath(paths))
    cases_below = {_case_in_path(path.relative_to(common_folder), pattern) for path in paths} - {None}
    if len(set(cases)) == 1 and len(cases_below) > 1:
        raise LemonError(
            f"the case pattern {pattern.pattern!r} finds {cases[0]!r} in {common_folder}, which would make all files "
            "one patient's, and other names below it; add the text that stands before the case"
        )


def _apply_earlier_table(sources: list[Source], table: Path, catalogue: Catalogue) -> list[Source]:
    """Apply an earlier table to the files that are new. A mistake in it no longer stops the command."""
    if all(source.video or source.error for source in sources):
        return sources
    try:
        applied = _apply_table(sources, table, catalogue, is_new=False)
    except LemonError as error:
        notice(f"An earlier table is left out. {error}")
        return sources
    return [before if before.video else after for before, after in zip(sources, applied, strict=True)]


def _apply_table(sources: Sequence[Source], path: Path, catalogue: Catalogue, is_new: bool) -> list[Source]:
    """Set the fields of each source that a table has a row for. A file's row overrules that of its folder or case."""
    table = read_table(path, catalogue.case_columns.get(str(path)), catalogue.ignored_columns)
    by_source, unmatched, _ = match_rows(table.rows, sources, path.parent)
    if is_new and not by_source:
        first = unmatched[0]
        if not first.path:
            raise LemonError(f"{path}: gives no path, and no input file has one of its cases, such as {first.name!r}")
        raise LemonError(f"{path}: no row names an input file; the first has {first.name!r}")
    if unmatched:
        notice(f"{path}: {len(unmatched):,} of the rows name no input file, such as {unmatched[0].name!r}.")
    if table.other_headings:
        headings = ", ".join(map(repr, table.other_headings))
        notice(f"{path}: these columns are kept in the private folder, for `lemon export --where`: {headings}.")

    updated = list(sources)
    for number, groups in by_source.items():
        for rows in groups:
            updated[number] = replace(updated[number], **_agreed_fields(rows))
    return updated


def _agreed_fields(rows: Sequence[MetadataRow]) -> dict[str, Any]:
    """Return the fields on which some rows agree. A patient's rows may be of different operations."""
    first, *others = rows
    fields = {
        name: value for name, value in first.fields.items() if all(row.fields.get(name) == value for row in others)
    }
    if not first.path:
        fields.pop("case", None)  # that is how the row found the file
    return fields


def _announce_changed_cases(before: Sequence[Source], after: Sequence[Source]) -> None:
    changes = []
    for old, new in zip(before, after, strict=True):
        if not old.case or not new.case or is_case_hash(old.case):
            continue
        if case_key(old.case) != case_key(new.case):
            changes.append(f"{old.path} from {old.case} to {new.case}")
    if changes:
        notice(f"The case of {format_count(len(changes), 'file')} changes, such as {changes[0]}.")


def _announce_missing_cases(sources: Sequence[Source]) -> None:
    """Warn of files without a case, if other files have one."""
    if not any(source.case for source in sources):
        return
    # A file that has been renamed stays in its case.
    sizes_of_renamed = {source.size for source in sources if source.case and source.is_gone}
    without_case = []
    for source in sources:
        if not source.case and not source.error and source.size not in sizes_of_renamed:
            without_case.append(source.path)
    if without_case:
        notice(
            f"No case is given for {len(without_case):,} of the files, such as {without_case[0]}; "
            "each is a separate case."
        )
