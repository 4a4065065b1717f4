"""A second data set that shares the first one's files. That is safe because no file is ever changed in place."""

import os
import shutil
from pathlib import Path

from lemonkit.dataset.uses import RUNS
from lemonkit.files import LOCK, atomic


def link_dataset(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copytree(source, partial, ignore=shutil.ignore_patterns(f"*{LOCK}", RUNS), copy_function=_link_or_copy)


def _link_or_copy(file: str, place: str) -> None:
    try:
        os.link(file, place)
    except OSError:
        shutil.copy2(file, place)
