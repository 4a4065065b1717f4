"""The user's own images, in a folder for each class."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import StratifiedGroupKFold

import lemon_core as lc
from lemonkit.errors import LemonError
from lemonkit.images import IMAGE_SUFFIXES, read_image, resize
from lemonkit.plugins.evaluation import Benchmark, LabelledImages, Task
from lemonkit.progress import progress_bar

TRAIN, TEST_NAMES = "train", ("test", "val", "valid", "validation")
FRAME_NUMBER = re.compile(r"[\W_]*(?:frame|img|image)?[\W_]*\(?\d+\)?$", re.IGNORECASE)
COPY_SIMILARITY = 0.98


class FolderPerClass(Benchmark):
    """Reads `CLASS/IMAGE` or `CLASS/CASE/IMAGE`, or those under `train/` and `test/`."""

    folds: int = Field(5, ge=2)

    def load(self, folder: Path) -> LabelledImages:
        parts = {part.name.lower(): part for part in _visible(folder) if part.is_dir()}
        test = next((parts[name] for name in TEST_NAMES if name in parts), None)
        roots = [parts[TRAIN], test] if test and TRAIN in parts else [folder]
        found = [(root, path) for root in roots for part in _visible(root) if part.is_dir() for path in _images(part)]
        paths, inside = [path for _, path in found], [path.relative_to(root) for root, path in found]
        classes, labels = np.unique([path.parts[0] for path in inside], return_inverse=True)
        if len(classes) < 2:
            raise LemonError(f"{folder}: expected a folder of images for each of at least two classes")

        cases, basis = _cases(inside)
        groups = _join(cases, _copies(paths))
        if len(roots) == 2:
            tested = np.array([root == test for root, _ in found])
            if tested.all() or not tested.any():
                raise LemonError(f"{roots[0] if tested.all() else roots[1]}: holds no class folders with images")
            folds = [(np.flatnonzero(~tested), np.flatnonzero(tested))]
            shared = np.isin(groups[tested], groups[~tested]).sum()
            split = f"the given split; {shared} test images share a case or a copy with training images"
        else:
            spread = [len(set(groups[labels == label])) for label in range(len(classes))]
            if min(spread) < 2:
                raise LemonError(
                    f"{folder / classes[np.argmin(spread)]}: all its images are of one case ({basis}), "
                    "so none can be tested fairly; put each patient's images in a folder CLASS/CASE/"
                )
            splitter = StratifiedGroupKFold(min(self.folds, *spread), shuffle=True, random_state=0)
            folds = [fold for fold in splitter.split(paths, labels, groups) if len(fold[1])]
            split = f"{len(folds)} folds that keep each case and all copies of an image on one side"
        task = Task("class", classes.tolist(), np.eye(len(classes), dtype=bool)[labels], multilabel=False)
        protocol = f"{len(paths)} images in {len(classes)} classes; {split}; {basis}"
        return LabelledImages(paths, groups, folds, [task], protocol)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _images(path: Path) -> list[Path]:
    if path.is_dir():
        return [image for entry in _visible(path) for image in _images(entry)]
    return [path] if path.suffix.lower() in IMAGE_SUFFIXES else []


def _cases(paths: Sequence[Path]) -> tuple[NDArray[np.intp], str]:
    """Each image's case, and how it was told. `paths` start at the class's folder."""
    stems = [FRAME_NUMBER.sub("", path.stem).casefold() for path in paths]
    series = {(path.parts[0], stem) for path, stem in zip(paths, stems, strict=True)}
    classes = {name for name, _ in series}
    if any(len(path.parts) > 2 for path in paths):
        names = [p.parts[1].casefold() if len(p.parts) > 2 else stem for p, stem in zip(paths, stems, strict=True)]
        basis = "a case is a subfolder"
    elif len(classes) < len(series) and len(set(stems)) < len(paths):  # one series a class is just numbering
        names, basis = stems, "a case is a file name without its last number"
    else:
        names, basis = [str(path) for path in paths], "no case is known, so a patient may be on both sides"
    return np.unique(names, return_inverse=True)[1], basis


def _copies(paths: Sequence[Path]) -> NDArray[np.int64]:
    """For each image, the first that looks the same. Pixels decide, so that all backbones get one split."""
    thumbnails = []
    with progress_bar("Looking for copies", len(paths)) as bar:
        for path in paths:
            thumbnails.append(resize(read_image(path), 16, 16))
            bar.advance()
    # Differences between neighbours ignore the colour cast that all endoscopic pictures share.
    detail = np.diff(np.array(thumbnails, np.float32), axis=1)[:, 2:-2, 3:-3].reshape(len(paths), -1)
    colour = np.mean(thumbnails, axis=(1, 2)) / 255 + 1e-3  # gives a flat picture a direction
    return lc.representatives(np.hstack([detail, colour]), COPY_SIMILARITY)


def _join(cases: NDArray[np.intp], copies: NDArray[np.int64]) -> NDArray[np.intp]:
    """Cases that share an image become one group."""
    links = coo_array((np.ones(len(cases)), (cases, cases[copies])), shape=(cases.max() + 1,) * 2)
    return np.asarray(connected_components(links, directed=False)[1][cases], np.intp)
