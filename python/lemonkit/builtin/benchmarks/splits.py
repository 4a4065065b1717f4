"""Assembles the splits that are published."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from lemonkit.errors import LemonError
from lemonkit.plugins.evaluation import Rows


def sandersons_split(count: int) -> tuple[Rows, Rows, Rows]:
    """Training, validation and test rows, as Sanderson and Matuszewski draw them from sorted files."""
    tenth = max(1, round(count / 10))
    rest, test = train_test_split(np.arange(count), test_size=tenth, random_state=42)
    train, validation = train_test_split(rest, test_size=tenth, random_state=42)
    return train, validation, test


def rows_by_video(
    videos: Sequence[int], sizes: Sequence[int], parts: Sequence[Collection[int]], folder: Path
) -> list[Rows]:
    """The rows of each part of a published split: training, validation and test."""
    of_rows = np.repeat(videos, sizes)
    rows = [np.flatnonzero(np.isin(of_rows, list(part))) for part in parts]
    for name, found, part in zip(("training", "validation", "test"), rows, parts, strict=True):
        if part and not len(found):
            raise LemonError(f"{folder}: holds none of the {name} videos, {', '.join(map(str, sorted(part)))}")
    return rows
