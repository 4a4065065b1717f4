"""Keeps what the columns of the user's tables say of each file, in the private folder, so that exports can filter."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from lemonkit._io.progress import notice
from lemonkit._io.tables import alphanumeric_key
from lemonkit.curation.ingest.metadata import Cells, MetadataRow, read_table
from lemonkit.curation.ingest.row_matching import match_rows
from lemonkit.dataset import Catalogue, Source
from lemonkit.errors import LemonError

# Matched against a heading's letters and digits, in lower case.
CONSENT_HEADING = re.compile(
    r"cons[ce]?en[ts]|concent(?!r)|permission|permitted|authori[sz]|autori[sz]|opte?d?(in|out)|shar(e|ing|able)|withdr[ae]w"
    r"|objection|refus|^icf|einwillig|einverst|zustimm|widerspruch|widerruf|freigabe|toestemming|samtyc?ke|suostumus|zgod"
    r"|souhlas|onam|соглас|згод|συναίνεσ|موافق|הסכמ|同意|동의"
)
NOT_CONSENT_HEADING = re.compile(r"consensus|sharepoint|networkshare")


def looks_like_consent(heading: str) -> bool:
    """Tell whether a column may say if a patient's footage can be passed on."""
    key = alphanumeric_key(heading)
    return bool(CONSENT_HEADING.search(key)) and not NOT_CONSENT_HEADING.search(key)


def cells_of(source: Source) -> Cells:
    """Return a file's values by heading. Where several tables have a column, the latest that names the file counts."""
    by_key: dict[str, tuple[str, list[str]]] = {}
    for cells in _cells_by_table(source).values():
        by_key |= {alphanumeric_key(heading): (heading, values) for heading, values in cells.items()}
    return dict(by_key.values())


def headings_of(sources: Iterable[Source]) -> list[str]:
    """Return the headings of all columns that any of these files has, each in one spelling."""
    with_different_cells = {source.columns: source for source in sources}.values()
    headings = {alphanumeric_key(heading): heading for source in with_different_cells for heading in cells_of(source)}
    return list(headings.values())


def with_current_columns(sources: Sequence[Source], catalogue: Catalogue, *, is_strict: bool) -> list[Source]:
    """Read again each of the user's tables that is still there, since a patient may have taken back their consent.

    A table with a mistake keeps what it said before. With `is_strict`, it is refused if it has a column of consent.
    """
    updated = list(sources)
    for table in (*catalogue.earlier_tables, catalogue.table):
        if table is None or not Path(table).is_file():
            continue
        try:
            rows = read_table(Path(table), catalogue.case_columns.get(table), catalogue.ignored_columns).rows
            updated = _with_table(updated, table, rows)
        except LemonError as error:
            if not is_strict:
                continue
            if any(
                looks_like_consent(heading) for source in updated for heading in _cells_by_table(source).get(table, {})
            ):
                raise
            notice(f"A table's columns are taken as they were last read. {error}")
    return updated


def _with_table(sources: Sequence[Source], table: str, rows: Sequence[MetadataRow]) -> list[Source]:
    """Replace what one table says of each source."""
    matched = match_rows(rows, sources, Path(table).parent)
    updated = []
    for number, source in enumerate(sources):
        cells_by_table = _cells_by_table(source)
        if number in matched.by_source:
            cells_by_table.pop(table, None)  # so that it comes last
            cells_by_table[table] = _merged_cells(matched.by_source[number])
        elif number not in matched.replaced:
            cells_by_table.pop(table, None)
        updated.append(replace(source, columns=json.dumps(cells_by_table) if cells_by_table else None))
    return updated


def _merged_cells(groups: Sequence[Sequence[MetadataRow]]) -> Cells:
    """Return the cells of the rows that name a file. Equally specific rows add values, and others replace them."""
    cells: Cells = {heading: [] for heading in groups[0][0].cells}
    for rows in groups:
        for heading in cells:
            values = {value for row in rows for value in row.cells[heading]}
            if any(values):
                cells[heading] = sorted(values)
    return cells


def _cells_by_table(source: Source) -> dict[str, Cells]:
    return dict(json.loads(source.columns)) if source.columns else {}
