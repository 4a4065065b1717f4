from .ablation import ablate, plan_ablation
from .browsing.fitting import fit
from .browsing.picking import pick
from .browsing.reviewing import apply_verdicts, review
from .browsing.search import search
from .data_stages import curate, export, inspect, migrate, withdraw
from .dataset import open_dataset
from .demo import run_demo
from .dry_run import plan_curation, plan_pretraining, plan_run
from .errors import LemonError
from .pipeline import evaluate, pretrain, run, score_phases
from .plugins.scaffold import new_plugin
from .prediction import embed, export_onnx, predict
from .recipes import load_recipe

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
    "pick",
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
    "search",
    "withdraw",
]
