"""Benchmarks supply labelled images and splits. Heads learn the labels from frozen features."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit.plugins.part import Part

Features = NDArray[np.float32]
Rows = NDArray[np.intp]
Truth = NDArray[np.bool_]
Predictor = Callable[[Features], NDArray[np.float64]]


@dataclass(frozen=True)
class Task:
    """`truth` is images x classes. Unless `multilabel`, an image has one class, or none to be left out."""

    name: str
    classes: Sequence[str]
    truth: Truth
    multilabel: bool


@dataclass(frozen=True)
class LabelledImages:
    """`folds` are (training rows, test rows); a row is tested at most once.

    Images of one patient or video share a number in `groups`. `protocol` describes the split to a reader.
    """

    paths: Sequence[Path]
    groups: NDArray[np.intp]
    folds: Sequence[tuple[Rows, Rows]]
    tasks: Sequence[Task]
    protocol: str


class Benchmark(Part):
    """Reads a labelled data set as it is downloaded."""

    kind = "benchmark"

    @abstractmethod
    def load(self, folder: Path) -> LabelledImages: ...


class Head(Part):
    """A probe on frozen features."""

    kind = "head"

    @abstractmethod
    def fit(self, features: Features, truth: Truth, multilabel: bool) -> Predictor:
        """A function from features to one score a class, from 0 to 1. A class may have no example."""
