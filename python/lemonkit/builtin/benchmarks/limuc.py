"""LIMUC (Polat et al.): the four Mayo grades of ulcerative colitis, labelled by gastroenterologists."""

import re
from pathlib import Path

import numpy as np

from lemonkit.builtin.benchmarks.finding import find, images_in, reports_skipped, shortfall
from lemonkit.errors import LemonError
from lemonkit.plugins.evaluation import Benchmark, LabelledImages, Published, Task

GRADES = [f"Mayo {grade}" for grade in range(4)]
PATIENT = re.compile(r"UC_patient_(\d{1,9})_\d+", re.IGNORECASE)
FIGURES = {"EndoDINO ViT-B": 0.706, "EndoDINO ViT-L": 0.713, "EndoDINO ViT-g": 0.715, "DINOv2 ViT-B": 0.680}


class Limuc(Benchmark):
    """Its ten folds are independent draws of validation patients. All are tested on the one test set."""

    public_names = True

    @reports_skipped
    def load(self, folder: Path) -> LabelledImages:
        found = [
            (path, grade, tested)
            for tested, part in enumerate(find(folder, name) for name in ("train_and_validation_sets", "test_set"))
            for grade, name in enumerate(GRADES)
            for path in images_in(find(part, name))
        ]
        paths, patients = [path for path, _, _ in found], np.array([_patient(path) for path, _, _ in found])
        tested = np.array([tested for _, _, tested in found], bool)
        if tested.all() or not tested.any():
            raise LemonError(f"{folder}: one of its two sets holds no images")
        lines = Path(__file__).with_name("limuc_folds.txt").read_text().splitlines()[1:]
        held = [np.isin(patients, list(map(int, line.split()))) & ~tested for line in lines]
        names, groups = np.unique(patients, return_inverse=True)
        truth = np.eye(len(GRADES), dtype=bool)[[grade for _, grade, _ in found]]
        short = shortfall(len(paths), 11276, "images")
        figures = [Published("mayo", "linear", "macro F1", *figure, "EndoDINO paper") for figure in FIGURES.items()]
        return LabelledImages(
            paths,
            groups,
            [(np.flatnonzero(~tested & ~own), np.flatnonzero(tested)) for own in held],
            [Task("mayo", GRADES, truth, False, ("macro F1", "AUROC", "weighted kappa", "accuracy"))],
            f"the mean of the ten official folds; AUROC is the mean of each grade against the rest{short}",
            list(map(np.flatnonzero, held)),
            pooled=False,
            group_names=[f"patient {name}" for name in names],
            published=[] if short else figures,
        )


def _patient(path: Path) -> int:
    if not (match := PATIENT.fullmatch(path.stem)):
        raise LemonError(f"{path}: not named UC_patient_NUMBER_NUMBER, so its patient is unknown")
    return int(match[1])
