"""From unlabelled endoscopy video to a curated data set, an adapted backbone and an honest report."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from lemonkit.errors import LemonError

# The Hugging Face client and ONNX Runtime read these when they are imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from lemonkit.ablation import ablate, plan_ablation
    from lemonkit.dataset import open_dataset
    from lemonkit.demo import run_demo
    from lemonkit.pipeline import curate, evaluate, inspect, pretrain, run, score_phases
    from lemonkit.planning import plan_curation, plan_pretraining, plan_run
    from lemonkit.plugins.scaffold import new_plugin
    from lemonkit.prediction import embed, export_onnx, predict
    from lemonkit.recipes import load_recipe
    from lemonkit.upkeep import apply_verdicts, export, fit, migrate, review, withdraw

__all__ = [
    "LemonError",
    "ablate",
    "apply_verdicts",
    "curate",
    "embed",
    "evaluate",
    "export",
    "export_onnx",
    "fit",
    "inspect",
    "load_recipe",
    "migrate",
    "new_plugin",
    "open_dataset",
    "plan_ablation",
    "plan_curation",
    "plan_pretraining",
    "plan_run",
    "predict",
    "pretrain",
    "review",
    "run",
    "run_demo",
    "score_phases",
    "withdraw",
]

_HOMES = {"open_dataset": "dataset", "load_recipe": "recipes", "run_demo": "demo", "new_plugin": "plugins.scaffold"}
_HOMES |= dict.fromkeys(("ablate", "plan_ablation"), "ablation")
_HOMES |= dict.fromkeys(("plan_curation", "plan_pretraining", "plan_run"), "planning")
_HOMES |= dict.fromkeys(("embed", "export_onnx", "predict"), "prediction")
_HOMES |= dict.fromkeys(("apply_verdicts", "export", "fit", "migrate", "review", "withdraw"), "upkeep")


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without torch."""
    if name not in __all__:
        raise AttributeError(f"module 'lemonkit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lemonkit.{_HOMES.get(name, 'pipeline')}"), name)
