"""Checksums for everything that a data set stores, so that damage is reported and never used."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from lemonkit._io.files import atomic, write_json
from lemonkit._io.hashing import find_damaged_file
from lemonkit.errors import LemonError

CHECKSUM = "checksum"  # the key of a JSON object, or of a Parquet footer, that holds it
_BLANK_CHECKSUM = "0" * 16

# The remedies that a message about damage can give.
REPAIR = "`lemon curate -o DATASET` repairs it"
RESTORE = "restore it from a copy"


class DamagedFileError(LemonError):
    """A stored file is missing, or no longer holds what was written. `fault` names it, and `remedy` says what to do."""

    def __init__(self, fault: str, remedy: str) -> None:
        super().__init__(fault, remedy)
        self.fault = fault
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.fault}; {self.remedy}"


def damaged(path: Path, remedy: str = REPAIR, detail: str = "") -> DamagedFileError:
    """Return the error that names a damaged file and the remedy."""
    return DamagedFileError(f"{path}: damaged{detail}", remedy)


def flag_for_repair(path: Path) -> None:
    """Make the next curation verify a file. Otherwise it trusts files whose timestamps have not changed."""
    with suppress(OSError):
        os.utime(path)


def verify_step(folder: Path, *file_names: str) -> None:
    """Raise DamagedFileError unless the named files of a step, by default all, are as they were written."""
    file = find_damaged_file(folder, *file_names)
    if file is not None:
        raise damaged(file)


def verified_file(file: Path) -> Path:
    """Return a step's file for reading, or flag it for repair and raise DamagedFileError."""
    try:
        verify_step(file.parent, file.name)
    except DamagedFileError:
        flag_for_repair(file)
        raise
    return file


def write_checked_json(path: Path, content: dict[str, Any]) -> None:
    """Write a JSON object with a checksum of its content."""
    write_json(path, content | {CHECKSUM: _json_checksum(content)})


def read_checked_json(path: Path, remedy: str = REPAIR) -> dict[str, Any]:
    """Read and verify a file that `write_checked_json` wrote."""
    try:
        stored = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        raise damaged(path, remedy) from None
    return checked_content(stored, path, remedy)


def checked_content(stored: Any, path: Path, remedy: str) -> dict[str, Any]:
    """Verify a parsed JSON object that `write_checked_json` wrote, and return it without its checksum."""
    if not isinstance(stored, dict):
        raise damaged(path, remedy)
    content = {key: value for key, value in stored.items() if key != CHECKSUM}
    if stored.get(CHECKSUM) != _json_checksum(content):
        raise damaged(path, remedy)
    return content


def _json_checksum(content: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def write_checked_table(path: Path, table: pa.Table, description: dict[str, Any]) -> None:
    """Write a Parquet file whose footer has a description, and a checksum of the whole file.

    Parquet's built-in checksums leave out the page headers and the footer. This one covers them, and is computed with
    zeros in its place.
    """
    buffer = pa.BufferOutputStream()
    with pq.ParquetWriter(buffer, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"description": json.dumps(description), CHECKSUM: _BLANK_CHECKSUM})
    content = buffer.getvalue().to_pybytes()
    checksum = xxhash.xxh3_64_hexdigest(content)
    with atomic(path) as partial:
        partial.write_bytes(_replace_last(content, _BLANK_CHECKSUM, checksum))


def read_checked_table(path: Path, remedy: str = REPAIR) -> tuple[pa.Table, dict[str, Any]]:
    """Read and verify a file that `write_checked_table` wrote, and return the table and its description."""
    content = path.read_bytes()
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        footer = file.metadata.metadata or {}
        expected = footer[CHECKSUM.encode()].decode()
    except (pa.ArrowException, OSError, KeyError, ValueError):
        raise damaged(path, remedy) from None
    if not expected or xxhash.xxh3_64_hexdigest(_replace_last(content, expected, _BLANK_CHECKSUM)) != expected:
        raise damaged(path, remedy)
    table = file.read(use_threads=False).replace_schema_metadata()
    return table, json.loads(footer[b"description"])


def _replace_last(content: bytes, old: str, new: str) -> bytes:
    before, _, after = content.rpartition(old.encode())
    return before + new.encode() + after
