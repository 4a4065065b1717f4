"""The input files and their cases. This names patients, so it is stored in the data set's private folder."""

import hmac
import json
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from lemonkit.dataset.integrity import RESTORE, damaged, read_checked_table, write_checked_table
from lemonkit.dataset.manifest import is_dataset
from lemonkit.dataset.schema import SOURCES, SOURCES_SCHEMA
from lemonkit.files import private_folder
from lemonkit.tabular import case_key

WITHDRAWN = "withdrawn"
CASE_HASH = re.compile(r"#[0-9a-f]{32}")


@dataclass(frozen=True)
class Source:
    """An input file. `video` is the id of its content, once that has been read.

    `case`, `title`, `procedures` and `robotic` are the user's. `guess` keeps the label filters' answer.
    """

    path: Path
    size: int = 0
    modified_ns: int = 0
    duration: float = 0.0
    video: str | None = None
    error: str | None = None
    case: str | None = None
    title: str | None = None
    procedures: list[str] | None = None
    robotic: bool | None = None
    guess: str | None = None

    def withdrawn(self, case: str | None) -> Self:
        """Return this file as a withdrawn one, which keeps nothing of what tables said of it but `case`."""
        return type(self)(self.path, self.size, self.modified_ns, video=self.video, error=WITHDRAWN, case=case)

    def to_row(self) -> dict[str, Any]:
        exact = os.fsencode(self.path)
        path = {"path": exact.decode(errors="backslashreplace"), "path_bytes": exact}
        return vars(self) | path | {"case": self.case or self.video}

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        values = {name: value for name, value in row.items() if name != "path_bytes"}
        values["path"] = Path(os.fsdecode(row["path_bytes"]))
        if row["case"] == row["video"]:
            values["case"] = None
        return cls(**values)


@dataclass(frozen=True)
class Catalogue:
    """How files get their cases, and which cases to keep out.

    `case_columns` has, by a table's path, the column that the user said names its patients.
    `withdrawn_cases` has the videos of each withdrawn case, by the hash of its name under the `secret`.
    """

    table: str | None = None
    case_pattern: str | None = None
    earlier_tables: Sequence[str] = ()
    case_columns: Mapping[str, str] = field(default_factory=dict)
    ignored_columns: Sequence[str] = ()
    withdrawn_cases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    secret: str = field(default_factory=lambda: secrets.token_hex(32), compare=False)

    def keyed_hash(self, text: str) -> str:
        """Return a hash of some text that nobody can test a guess against without the private folder."""
        return hmac.digest(self.secret.encode(), text.encode(errors="backslashreplace"), "sha256").hex()[:32]

    def case_hash(self, name: str) -> str:
        """Return what stands for a case's name once it is withdrawn. Such a hash stands for itself."""
        return name if CASE_HASH.fullmatch(name) else f"#{self.keyed_hash(case_key(name))}"


def has_sources(dataset: Path) -> bool:
    """Tell whether this user can read which files a data set was made from."""
    return _sources_file(dataset) is not None


def read_sources(dataset: Path) -> tuple[list[Source], Catalogue]:
    """Return the files that earlier commands met, and the catalogue. Without the private folder there are none."""
    path = _sources_file(dataset)
    if path is None:
        return [], Catalogue()
    if path.parent == dataset:
        return _read_format_2(path)
    table, description = read_checked_table(path, RESTORE)
    return [Source.from_row(row) for row in table.to_pylist()], Catalogue(**description)


def sources_table(dataset: Path) -> pa.Table:
    """Return the sources as a table, with a row a file."""
    path = _sources_file(dataset)
    if path and path.parent != dataset:
        return read_checked_table(path, RESTORE)[0]
    return _as_table(read_sources(dataset)[0])


def write_sources(dataset: Path, sources: Iterable[Source], catalogue: Catalogue) -> None:
    """Replace the sources and the catalogue, in a private folder that exists."""
    in_order = sorted(sources, key=lambda source: (source.path, source.modified_ns))
    write_checked_table(private_folder(dataset) / SOURCES, _as_table(in_order), asdict(catalogue))


def _as_table(sources: Iterable[Source]) -> pa.Table:
    return pa.Table.from_pylist([source.to_row() for source in sources], SOURCES_SCHEMA)


def _sources_file(dataset: Path) -> Path | None:
    """Find the sources table. Formats 1 and 2 have it inside the data set."""
    if not is_dataset(dataset):
        return None
    places = dataset / SOURCES, private_folder(dataset) / SOURCES
    return next((path for path in places if os.access(path, os.R_OK)), None)


def _read_format_2(path: Path) -> tuple[list[Source], Catalogue]:
    """Read the table of format 1 or 2, and replace the names of its withdrawn cases by their hashes."""
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False)
        footer = table.schema.metadata or {}
        stored = json.loads(footer.get(b"catalogue", "{}"))
        earlier_tables = json.loads(footer.get(b"earlier_tables", "[]"))
        sources = [Source.from_row(row) for row in table.to_pylist()]
    except (pa.ArrowException, OSError, KeyError, ValueError, TypeError):
        raise damaged(path, RESTORE) from None

    catalogue = Catalogue(stored.get("table"), stored.get("case_pattern"), earlier_tables)
    withdrawn: dict[str, list[str]] = {catalogue.case_hash(name): [] for name in stored.get("withdrawn_cases", [])}
    for number, source in enumerate(sources):
        if source.error == WITHDRAWN:
            case = catalogue.case_hash(source.case) if source.case else None
            sources[number] = source.withdrawn(case)
            if case and source.video:
                withdrawn.setdefault(case, []).append(source.video)
    return sources, replace(catalogue, withdrawn_cases=withdrawn)
