"""The input files and their cases. These name patients, so they are stored in the data set's private folder."""

import hmac
import json
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from lemonkit._io.folders import make_private_folder, private_folder
from lemonkit._io.hashing import file_checksum
from lemonkit._io.tables import case_key
from lemonkit.dataset.integrity import RESTORE, DamagedFileError, damaged, read_checked_table, write_checked_table
from lemonkit.dataset.manifest import is_dataset
from lemonkit.dataset.schema import SOURCES_FILE, SOURCES_SCHEMA

CASE_HASH = re.compile(r"#[0-9a-f]{32}")


class SourceStatus(StrEnum):
    """The values of a source's `error` that curation acts on. Any other value is a reader's message."""

    WITHDRAWN = "withdrawn"
    GONE = "the file has been moved, changed or deleted"


@dataclass(frozen=True)
class Source:
    """An input file, and a row of the sources table.

    `video` is the id of its content, once that has been read. `error` says why the file is not used. `case`, `title`,
    `procedures` and `robotic` come from the user. `guess` caches the label filters' prediction. `columns` has the
    cells of the user's tables, as JSON. `patient_id` is what the file itself says, as DICOM does.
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
    columns: str | None = None
    patient_id: str | None = None

    @property
    def is_withdrawn(self) -> bool:
        """Whether the file is kept out because its patient or its video was withdrawn."""
        return self.error == SourceStatus.WITHDRAWN

    @property
    def is_gone(self) -> bool:
        """Whether the file had been moved, changed or deleted when it was last looked for."""
        return self.error == SourceStatus.GONE

    def as_withdrawn(self, case: str | None) -> Self:
        """Return this source marked as withdrawn, with `case` in place of all that the user said of it."""
        return type(self)(
            self.path, self.size, self.modified_ns, self.duration, self.video, SourceStatus.WITHDRAWN, case
        )

    def to_row(self) -> dict[str, Any]:
        """Return the row of the sources table. A file without a case has its video's id in that column."""
        path_bytes = os.fsencode(self.path)
        return vars(self) | {
            "path": path_bytes.decode(errors="backslashreplace"),
            "path_bytes": path_bytes,
            "case": self.case or self.video,
        }

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        """Return the source that a row of the sources table describes."""
        values = dict(row)
        values["path"] = Path(os.fsdecode(values.pop("path_bytes")))
        if row["case"] == row["video"]:
            values["case"] = None
        return cls(**values)


@dataclass(frozen=True)
class Catalogue:
    """The rules that give files their cases, and the cases to keep out. It is stored with the sources.

    `table` is the path of the user's latest table of cases, and `earlier_tables` are those that it replaced.
    `case_columns` has, by a table's path, the column that the user said names its patients.
    `withdrawn_cases` has the videos of each withdrawn case, by the hash of its name under the `secret`.
    `kept_out` has, by video, the hash of the withdrawn case for which a later curation has left it out.
    """

    table: str | None = None
    case_pattern: str | None = None
    earlier_tables: Sequence[str] = ()
    case_columns: Mapping[str, str] = field(default_factory=dict)
    ignored_columns: Sequence[str] = ()
    withdrawn_cases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    kept_out: Mapping[str, str] = field(default_factory=dict)
    secret: str = field(default_factory=lambda: secrets.token_hex(32), compare=False)

    def keyed_hash(self, text: str) -> str:
        """Return an HMAC of some text, against which nobody can test a name without the private folder."""
        digest = hmac.digest(self.secret.encode(), text.encode(errors="backslashreplace"), "sha256")
        return digest.hex()[:32]

    def case_hash(self, name: str) -> str:
        """Return the hash that replaces a case's name once it is withdrawn. Such a hash is returned as it is."""
        if is_case_hash(name):
            return name
        return f"#{self.keyed_hash(case_key(name))}"

    def withdrawn_videos(self) -> set[str]:
        """Return the ids of the withdrawn cases' videos."""
        return {video for videos in self.withdrawn_cases.values() for video in videos}


def videos_by_patient_id(sources: Iterable[Source]) -> list[list[str]]:
    """Return the videos of each patient whose id is in their files."""
    videos = defaultdict(set)
    for source in sources:
        if source.patient_id and source.video:
            videos[case_key(source.patient_id)].add(source.video)
    return [sorted(each) for each in videos.values()]


def is_case_hash(name: str) -> bool:
    """Return whether a case's name is the hash of a withdrawn case."""
    return CASE_HASH.fullmatch(name) is not None


def ensure_private_folder(dataset: Path) -> Path:
    """Return a data set's private folder, creating it if need be. One with a sources table counts as lemonkit's."""
    return make_private_folder(dataset, known_file=SOURCES_FILE)


def has_sources(dataset: Path) -> bool:
    """Return whether this user can read which files a data set was made from."""
    return os.access(_old_file(dataset), os.R_OK) or os.access(_private_file(dataset), os.R_OK)


def sources_checksum(dataset: Path) -> str | None:
    """Return the checksum of a data set's sources table, or None if that cannot be read."""
    if not _has_private_sources(dataset):
        return None
    return file_checksum(_private_file(dataset))


def read_sources(dataset: Path) -> tuple[list[Source], Catalogue]:
    """Return a data set's sources and its catalogue. Without the private folder both are empty."""
    sources: list[Source] = []
    catalogue = None
    if _has_private_sources(dataset):
        table, description = read_checked_table(_private_file(dataset), RESTORE)
        sources = [Source.from_row(row) for row in table.to_pylist()]
        catalogue = Catalogue(**description)
    if is_dataset(dataset) and _old_file(dataset).exists():
        return _merge_old_sources(_old_file(dataset), sources, catalogue)
    return sources, catalogue or Catalogue()


def withdrawn_in_private_folder(dataset: Path) -> set[str]:
    """Return the videos that the private folder lists as withdrawn. A restored data set may still hold some."""
    try:
        _, description = read_checked_table(_private_file(dataset))
    except (OSError, DamagedFileError):
        return set()
    return Catalogue(**description).withdrawn_videos()


def read_sources_table(dataset: Path) -> pa.Table:
    """Return the sources as a table, with one row for each file."""
    if _old_file(dataset).exists():
        sources, _ = read_sources(dataset)
        return _as_table(sources)
    table, _ = read_checked_table(_private_file(dataset), RESTORE)
    return table


def write_sources(dataset: Path, sources: Iterable[Source], catalogue: Catalogue) -> None:
    """Replace the sources and the catalogue. The private folder must exist."""
    ordered = sorted(sources, key=lambda source: (source.path, source.modified_ns))
    write_checked_table(_private_file(dataset), _as_table(ordered), asdict(catalogue))


def _private_file(dataset: Path) -> Path:
    return private_folder(dataset) / SOURCES_FILE


def _old_file(dataset: Path) -> Path:
    """Return where formats 1 and 2 store the sources: inside the data set."""
    return dataset / SOURCES_FILE


def _has_private_sources(dataset: Path) -> bool:
    return is_dataset(dataset) and os.access(_private_file(dataset), os.R_OK)


def _as_table(sources: Iterable[Source]) -> pa.Table:
    return pa.Table.from_pylist([source.to_row() for source in sources], SOURCES_SCHEMA)


def _read_old_sources(path: Path) -> tuple[list[Source], Catalogue, list[str]]:
    """Return the sources, the catalogue and the names of the withdrawn cases, as formats 1 and 2 store them."""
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
    return sources, catalogue, stored.get("withdrawn_cases", [])


def _merge_old_sources(
    path: Path, private_sources: list[Source], private_catalogue: Catalogue | None
) -> tuple[list[Source], Catalogue]:
    """Read the sources of format 1 or 2, and replace the names of withdrawn cases by hashes.

    There is a private folder as well if an old copy was restored. What that says takes precedence.
    """
    old_sources, old_catalogue, withdrawn_names = _read_old_sources(path)
    catalogue = private_catalogue or old_catalogue

    withdrawn: dict[str, set[str]] = {catalogue.case_hash(name): set() for name in withdrawn_names}
    for withdrawn_hash, videos in catalogue.withdrawn_cases.items():
        withdrawn.setdefault(withdrawn_hash, set()).update(videos)

    by_file = {_file_identity(source): source for source in private_sources}
    for source in old_sources:
        case_hash = catalogue.case_hash(source.case) if source.case else None
        if source.is_withdrawn and case_hash and source.video:
            withdrawn.setdefault(case_hash, set()).add(source.video)
        if source.is_withdrawn or case_hash in withdrawn:
            source = source.as_withdrawn(case_hash)
        by_file.setdefault(_file_identity(source), source)

    withdrawn_cases = {withdrawn_hash: sorted(videos) for withdrawn_hash, videos in withdrawn.items()}
    return list(by_file.values()), replace(catalogue, withdrawn_cases=withdrawn_cases)


def _file_identity(source: Source) -> tuple[Path, int, int]:
    return source.path, source.size, source.modified_ns
