"""Measures what a backbone is good for. Start with `evaluate.py`, which lists the stages."""

from lemonkit.evaluation.cache import backbone_key
from lemonkit.evaluation.config import EvaluateOptions, Evaluation, FinetuneOptions
from lemonkit.evaluation.evaluate import (
    BackboneUnderTest,
    BenchmarkData,
    evaluate_backbones,
    is_evaluated,
    open_output,
)
from lemonkit.evaluation.features import load_encoder
from lemonkit.evaluation.head_inputs import logits_to_mask
from lemonkit.evaluation.label_free import LabelFree, measure_without_labels, store_run_results
from lemonkit.evaluation.leakage import (
    inherit_validation_cases,
    record_validation_cases,
    refuse_overlap,
    refuse_overlap_with_backbone,
    refuse_overlap_with_parent,
)
from lemonkit.evaluation.phase_scoring import PhaseScores, score_phase_files
from lemonkit.evaluation.results import (
    STARTING,
    TRAINED,
    BenchmarkResult,
    Interval,
    Score,
    ScoreEstimate,
    backbone_id,
    holds_same_files,
    is_path,
    next_earlier,
    numbered_ids,
    store_benchmark_result,
    store_results,
    write_results,
)
from lemonkit.evaluation.saved_heads import SavedHead, load_head
from lemonkit.evaluation.upgrading import read_json_object
from lemonkit.evaluation.validation import benchmark_validation, effective_rank_callback

__all__ = [
    "STARTING",
    "TRAINED",
    "BackboneUnderTest",
    "BenchmarkData",
    "BenchmarkResult",
    "EvaluateOptions",
    "Evaluation",
    "FinetuneOptions",
    "Interval",
    "LabelFree",
    "PhaseScores",
    "SavedHead",
    "Score",
    "ScoreEstimate",
    "backbone_id",
    "backbone_key",
    "benchmark_validation",
    "effective_rank_callback",
    "evaluate_backbones",
    "holds_same_files",
    "inherit_validation_cases",
    "is_evaluated",
    "is_path",
    "load_encoder",
    "load_head",
    "logits_to_mask",
    "measure_without_labels",
    "next_earlier",
    "numbered_ids",
    "open_output",
    "read_json_object",
    "record_validation_cases",
    "refuse_overlap",
    "refuse_overlap_with_backbone",
    "refuse_overlap_with_parent",
    "score_phase_files",
    "store_benchmark_result",
    "store_results",
    "store_run_results",
    "write_results",
]
