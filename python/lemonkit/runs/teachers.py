"""The record, in an exported backbone's folder, of the backbones that taught it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from lemonkit._io.files import read_json, write_json
from lemonkit.errors import LemonError
from lemonkit.runs.layout import TEACHERS_FILE


@dataclass(frozen=True)
class TeacherRecord:
    """One teacher.

    Attributes:
        plugin: The backbone plugin that loaded it.
        model: The name of its architecture, with that of its released weights if it has them.
        licence: The licence that its weights state, or "unknown".
        key: A hash of its options and of the content of its files.
    """

    plugin: str
    model: str
    licence: str
    key: str


def teachers_of(folder: Path) -> list[TeacherRecord]:
    """Return the teachers that a folder records, the most recent first."""
    path = folder / TEACHERS_FILE
    if not path.is_file():
        return []
    try:
        return TypeAdapter(list[TeacherRecord]).validate_python(read_json(path))
    except ValidationError:
        raise LemonError(f"{path}: damaged; restore it, or delete it") from None


def write_teachers(folder: Path, teachers: Sequence[TeacherRecord]) -> None:
    """Record some teachers in a folder, if there are any."""
    if teachers:
        write_json(folder / TEACHERS_FILE, [asdict(teacher) for teacher in teachers])
