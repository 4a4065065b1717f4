"""Measures what a frozen backbone is good for."""

from lemonkit.evaluation.config import EvaluateOptions, Evaluation
from lemonkit.evaluation.features import Extractor
from lemonkit.evaluation.label_free import LabelFree, measure_without_labels
from lemonkit.evaluation.probes import BenchmarkResult, Estimate, Score, load_benchmark, probe
from lemonkit.evaluation.validation import rank_probe, refuse_overlap, validation_probe

__all__ = [
    "BenchmarkResult",
    "Estimate",
    "EvaluateOptions",
    "Evaluation",
    "Extractor",
    "LabelFree",
    "Score",
    "load_benchmark",
    "measure_without_labels",
    "probe",
    "rank_probe",
    "refuse_overlap",
    "validation_probe",
]
