"""The user's own images, in a folder for each class."""

from pathlib import Path

import numpy as np
from pydantic import Field
from sklearn.model_selection import StratifiedGroupKFold

from lemonkit.builtin.benchmarks.finding import images_in, visible
from lemonkit.builtin.benchmarks.splits import NO_CASE, cases_by_name, grouped
from lemonkit.errors import LemonError
from lemonkit.plugins.evaluation import Benchmark, LabelledImages, Task

TRAIN, TEST_NAMES = "train", ("test", "val", "valid", "validation")


class FolderPerClass(Benchmark):
    """Reads `CLASS/IMAGE` or `CLASS/CASE/IMAGE`, or those under `train/` and `test/`."""

    folds: int = Field(5, ge=2)

    def load(self, folder: Path) -> LabelledImages:
        parts = {part.name.lower(): part for part in visible(folder) if part.is_dir()}
        test = next((parts[name] for name in TEST_NAMES if name in parts), None)
        roots = [parts[TRAIN], test] if test and TRAIN in parts else [folder]
        found = [(part, path) for root in roots for part in visible(root) if part.is_dir() for path in images_in(part)]
        paths, names = [path for _, path in found], [part.name for part, _ in found]
        classes, labels = np.unique(names, return_inverse=True)
        if len(classes) < 2:
            raise LemonError(f"{folder}: expected a folder of images for each of at least two classes")

        cases, basis = cases_by_name([path.relative_to(part) for part, path in found], names)
        groups, group_names = grouped(cases, paths)
        if len(roots) == 2:
            tested = np.array([part.parent == test for part, _ in found])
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
        return LabelledImages(paths, groups, folds, [task], protocol, group_names=group_names * (basis != NO_CASE))
