"""The splits that lemonkit makes itself, and the assembling of those that are published."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import train_test_split

import lemon_core as lc
from lemonkit.errors import LemonError
from lemonkit.images import Picture
from lemonkit.plugins.evaluation import Rows
from lemonkit.plugins.pictures import read_pictures
from lemonkit.progress import progress_bar

FRAME_NUMBER = re.compile(r"[\W_]*(?:frame|img|image)?[\W_]*\(?\d+\)?$", re.IGNORECASE)
PATIENT = re.compile(r"(?<![a-z])(?:patient|subject)[\W_]*?0*(\d+)", re.IGNORECASE)
COPY_SIMILARITY, THUMBNAIL, AT_ONCE = 0.98, 16, 256
NO_CASE = "no case is known, so a patient may be on both sides"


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
    for name, own, part in zip(("training", "validation", "test"), rows, parts, strict=True):
        if part and not len(own):
            raise LemonError(f"{folder}: holds none of the {name} videos, {', '.join(map(str, sorted(part)))}")
    return rows


def patients_by_number(paths: Sequence[Path]) -> tuple[list[str], str] | None:
    """Where every path names its patient, whatever else it holds, and not all the same one."""
    numbers = [found[1] for path in paths if (found := PATIENT.search(path.as_posix()))]
    if len(numbers) < len(paths) or len(set(numbers)) < 2:
        return None
    return [f"patient{number}" for number in numbers], "a case is the patient's number in a path"


def cases_by_name(paths: Sequence[Path], sets: Sequence[str]) -> tuple[list[str], str]:
    """Each image's case, and how it was told. `paths` are relative to the folder of their set, such as a class."""
    if numbered := patients_by_number(paths):
        return numbered
    stems = [FRAME_NUMBER.sub("", path.stem).casefold() for path in paths]
    if any(len(path.parts) > 1 for path in paths):
        names = [p.parts[0].casefold() if len(p.parts) > 1 else stem for p, stem in zip(paths, stems, strict=True)]
        return names, "a case is a subfolder"
    # One series a set is just numbering.
    if len(set(sets)) < len(set(zip(sets, stems, strict=True))) and len(set(stems)) < len(paths):
        return stems, "a case is a file name without its last number"
    return [f"{own}/{path}" for own, path in zip(sets, paths, strict=True)], NO_CASE


def grouped(
    cases: Sequence[str], paths: Sequence[Path], times: NDArray[np.float64] | None = None
) -> tuple[NDArray[np.intp], list[str]]:
    """Each image's group, and the groups' names. Cases that share an image become one."""
    names, numbers = np.unique(cases, return_inverse=True)
    links = coo_array((np.ones(len(numbers)), (numbers, numbers[_copies(paths, times)])), shape=(len(names),) * 2)
    groups = np.asarray(connected_components(links, directed=False)[1], np.intp)
    return groups[numbers], names[np.unique(groups, return_index=True)[1]].tolist()


def _copies(paths: Sequence[Path], times: NDArray[np.float64] | None) -> NDArray[np.int64]:
    """For each image, the first that looks the same. Pixels decide, so that all backbones get one split."""
    thumbnails: list[Picture] = []
    with progress_bar("Looking for copies", len(paths)) as bar:
        for start in range(0, len(paths), AT_ONCE):
            thumbnails += read_pictures(paths, times, range(len(paths))[start : start + AT_ONCE], THUMBNAIL)
            bar.move_to(len(thumbnails))
    # Differences between neighbours ignore the colour cast that all endoscopic pictures share.
    detail = np.diff(np.array(thumbnails, np.float32), axis=1)[:, 2:-2, 3:-3].reshape(len(paths), -1)
    colour = np.mean(thumbnails, axis=(1, 2)) / 255 + 1e-3  # gives a flat picture a direction
    if times is not None:
        # Videos all have their black and blank frames, which would join every case to every other.
        blank = ~np.isnan(times) & (detail.std(axis=1) < 1)
        detail[blank] = np.random.default_rng(0).normal(size=detail[blank].shape)
    return lc.representatives(np.hstack([detail, colour]), COPY_SIMILARITY)
