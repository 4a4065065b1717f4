"""Measures what a backbone is good for."""

from lemonkit.evaluation.config import EvaluateOptions, Evaluation, FinetuneOptions
from lemonkit.evaluation.features import Extractor, Loader
from lemonkit.evaluation.ids import STARTING, TRAINED, backbone_id, backbone_key, is_path, numbered_ids
from lemonkit.evaluation.label_free import LabelFree, measure_without_labels
from lemonkit.evaluation.output import CACHE, HEADS, REPORT, store_results
from lemonkit.evaluation.overlap import count_near_duplicates
from lemonkit.evaluation.phase_files import PhaseScores, score_phase_files
from lemonkit.evaluation.probes import Prober, load_benchmark, pairings, summarise
from lemonkit.evaluation.problems import mask_from
from lemonkit.evaluation.results import BenchmarkResult, Estimate, Interval, Measured, Score
from lemonkit.evaluation.saved_heads import SavedHead, load_head
from lemonkit.evaluation.separation import note_validation_cases, refuse_overlap, refuse_overlap_with_backbone
from lemonkit.evaluation.upgrading import upgrade_output
from lemonkit.evaluation.validation import rank_probe, validation_probe

__all__ = [
    "CACHE",
    "HEADS",
    "REPORT",
    "STARTING",
    "TRAINED",
    "BenchmarkResult",
    "Estimate",
    "EvaluateOptions",
    "Evaluation",
    "Extractor",
    "FinetuneOptions",
    "Interval",
    "LabelFree",
    "Loader",
    "Measured",
    "PhaseScores",
    "Prober",
    "SavedHead",
    "Score",
    "backbone_id",
    "backbone_key",
    "count_near_duplicates",
    "is_path",
    "load_benchmark",
    "load_head",
    "mask_from",
    "measure_without_labels",
    "note_validation_cases",
    "numbered_ids",
    "pairings",
    "rank_probe",
    "refuse_overlap",
    "refuse_overlap_with_backbone",
    "score_phase_files",
    "store_results",
    "summarise",
    "upgrade_output",
    "validation_probe",
]
