"""A hierarchy on disk: an .npz archive of `format`, and of `centroids_N`, `labels_N` and `distances_N` a level."""

import os
import secrets
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT = 1
TYPES = {"centroids": np.float32, "labels": np.int64, "distances": np.float32}
Level = Mapping[str, NDArray[Any]]


def write(path: str | os.PathLike[str], levels: Sequence[Level]) -> None:
    arrays = {f"{name}_{number}": level[name] for number, level in enumerate(levels) for name in TYPES}
    partial = Path(path).with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, allow_pickle=False, format=FORMAT, **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> list[Level]:
    with Path(path).open("rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file)
            if arrays["format"] != FORMAT:
                raise ValueError(f"it has format {arrays['format']}, and this lemonkit reads {FORMAT}")
            count = max(1, len(arrays) // len(TYPES))
            levels: list[Level] = [{name: arrays[f"{name}_{number}"] for name in TYPES} for number in range(count)]
            _check(levels)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise ValueError(f"{path}: not a saved hierarchy: {error}") from None
    return levels


def _check(levels: Sequence[Level]) -> None:
    rows = levels[0]["labels"].size
    for number, level in enumerate(levels):
        centroids, labels = level["centroids"], level["labels"]
        fits = centroids.ndim == 2 and labels.shape == level["distances"].shape == (rows,)
        typed = all(level[name].dtype == kind for name, kind in TYPES.items())
        if not (fits and typed and 0 <= labels.min() <= labels.max() < len(centroids)):
            raise ValueError(f"the arrays of level {number} do not fit together")
        rows = len(centroids)
