"""Measures what the frames of `lemon pick` are worth as labels, against as many random ones.

    python benchmarks/picking.py [--only tools anatomy]

The training images of a public data set are curated and picked from, and get their public labels. A linear head on
DINOv2 ViT-S/14 learns those, and is scored on other operations. "With a head" picks half, trains, and picks the rest.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import lemonkit
from common import INPUTS, print_header, print_row, real_data
from lemonkit._io.progress import silenced
from lemonkit.dataset import Dataset
from lemonkit.dataset.schema import PICKS_FILE
from lemonkit.plugins import Benchmark, LabelledImages

SEEDS = range(5)
COUNTS = (100, 200)
BACKBONE = "dinov2-small"
TEST_FRACTION = 4  # of Endoscapes, every fourth operation is tested on
# Every head has the same settings, and no validation data, which would be further labels.
SETTINGS = {"evaluate.heads": ["linear"], "evaluate.refit": False, "evaluate.resamples": 100}

Rows = NDArray[np.intp]


class Experiment:
    """A public data set, whose training images are also a curated data set."""

    def __init__(self, data: LabelledImages, train: Rows, test: Rows, case_pattern: str, folder: Path) -> None:
        self.train = train
        self._data = data
        self._test = test
        self._folder = folder
        paths = [data.paths[row] for row in train]
        self._dataset: Dataset = lemonkit.curate(paths, folder / "dataset", case_pattern=case_pattern)
        row_of_path = {str(path.resolve()): row for path, row in zip(paths, train, strict=True)}
        self._row_of_video = {row["video"]: row_of_path[row["path"]] for row in self._dataset.sources.to_pylist()}

    def score(self, rows: Rows) -> float:
        """Train a head on some rows, and return its primary metric on the test rows."""
        data = replace(self._data, folds=[(np.sort(rows), self._test)], validation=[])

        class Labelled(Benchmark):
            def load(self, folder: Path) -> LabelledImages:
                return data

        recipe = lemonkit.load_recipe(settings=SETTINGS)
        result = lemonkit.evaluate(BACKBONE, Labelled(), self._folder, recipe, output=self._folder / "scores")
        return result.scores[0].backbones[BACKBONE].value

    def random(self, count: int, seed: int) -> Rows:
        return np.random.default_rng(seed).permutation(self.train)[:count]

    def picked(self, count: int, seed: int) -> Rows:
        (self._dataset.path / PICKS_FILE).unlink(missing_ok=True)
        return self._pick(count, seed)

    def picked_with_a_head(self, count: int, seed: int) -> Rows:
        first_half = self.picked(count // 2, seed)
        self.score(first_half)
        [head] = self._folder.glob("scores/heads/*/*")
        return np.concatenate([first_half, self._pick(count // 2, seed, head)])

    def _pick(self, count: int, seed: int, head: Path | None = None) -> Rows:
        with tempfile.TemporaryDirectory() as output:
            frames = lemonkit.pick(self._dataset, count, output, head=head, seed=seed).frames
        return np.array([self._row_of_video[frame["video"]] for frame in frames])


def tools(folder: Path) -> Experiment:
    """Return the presence of tools in m2cai16-tools, with its split. Its validation operation may be picked from."""
    data = Benchmark.create("table").load(real_data() / "m2cai16-tools/tools.csv")
    [(train, test)] = data.folds
    return Experiment(data, np.union1d(train, data.validation[0]), test, r"(v\d+)_", folder)


def anatomy(folder: Path) -> Experiment:
    """Return the masks of Endoscapes."""
    pattern = r"(\d+)_\d+\.jpg"
    data = Benchmark.create("masks", {"case_pattern": pattern}).load(real_data() / "endoscapes")
    is_test = data.groups % TEST_FRACTION == 1
    return Experiment(data, np.flatnonzero(~is_test), np.flatnonzero(is_test), pattern, folder)


def cell(experiment: Experiment, choose: Callable[[int, int], Rows], count: int) -> str:
    """Return the mean score over the seeds, and its standard deviation."""
    scores = [experiment.score(choose(count, seed)) for seed in SEEDS]
    return f"{np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}"


def main() -> None:
    """Print a row for each data set and number of labels."""
    experiments = {"tools": tools, "anatomy": anatomy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=experiments, default=experiments)
    print_header("Task", "Labels", "Random", "Picked", "Picked, with a head", "Twice as many random")
    for name in parser.parse_args().only:
        folder = INPUTS / f"picking-{name}"  # it keeps the features
        with silenced():
            experiment = experiments[name](folder)
            for count in COUNTS:
                methods = experiment.random, experiment.picked, experiment.picked_with_a_head
                cells = [cell(experiment, method, count) for method in methods]
                twice = min(2 * count, len(experiment.train))
                print_row([name, count, *cells, f"{cell(experiment, experiment.random, twice)} ({twice})"])
        shutil.rmtree(folder / "scores/earlier", ignore_errors=True)


if __name__ == "__main__":
    main()
