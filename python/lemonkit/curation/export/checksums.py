"""Writes the checksums of an export, in the format that `sha256sum -c` checks."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lemonkit._io.batching import batched
from lemonkit._io.files import atomic

SHA256_FILE = "SHA256SUMS"
FILES_PER_TASK = 64


def write_sha256_sums(folder: Path, entries: Iterable[Path]) -> None:
    """List the visible files among and under some of a folder's entries. One older than the list keeps its sum."""
    target = folder / SHA256_FILE
    earlier = {}
    listed_at = 0
    if target.exists():
        listed_at = target.stat().st_mtime_ns
        earlier = {line[66:]: line[:64] for line in target.read_text(errors="replace").splitlines()}

    def lines_of(files: Iterable[Path]) -> str:
        lines = []
        for file in files:
            name = file.relative_to(folder).as_posix()
            is_unchanged = name in earlier and file.stat().st_ctime_ns < listed_at
            lines.append(f"{earlier[name] if is_unchanged else _sha256(file)}  {name}\n")
        return "".join(lines)

    files = [file for entry in sorted(entries) for file in (entry, *sorted(entry.rglob("[!.]*"))) if file.is_file()]
    with atomic(target) as partial, ThreadPoolExecutor() as threads:
        partial.write_text("".join(threads.map(lines_of, batched(files, FILES_PER_TASK))))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
