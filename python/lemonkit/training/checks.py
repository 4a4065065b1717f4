"""The dry build, which finds a pretraining that cannot work before any time goes into it."""

from collections.abc import Sequence

import numpy as np
import torch

from lemonkit._io.images import RGBImage
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Encoder
from lemonkit.training.config import Pretraining
from lemonkit.training.distributed import check_ranks


def check_pretraining(pretraining: Pretraining, device: str) -> None:
    """Raise LemonError if the ranks, the backbone, the objective and the augmentation do not fit together."""
    check_ranks(pretraining.options, device)
    encoder = pretraining.backbone.outline().eval()
    _check_objective_builds(pretraining, encoder)
    image = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    views = pretraining.augmentation.views(image, 0)
    _check_view_format(pretraining, views)
    _check_view_count(pretraining, len(views))
    if not pretraining.objective.resizes_views:
        _check_view_sizes(pretraining, encoder, views[: pretraining.objective.view_count])


def check_teachers_load(pretraining: Pretraining) -> None:
    """Load each teacher once, so that weights which cannot be downloaded are missed before curation, and not after."""
    for teacher in pretraining.objective.backbone_options().values():
        teacher.load()


def _check_objective_builds(pretraining: Pretraining, encoder: Encoder) -> None:
    options = pretraining.options
    try:
        if options.drop_path:
            encoder.drop_paths(options.drop_path)
        with torch.device("meta"):
            learner = pretraining.objective.build(encoder)
        if not isinstance(getattr(learner, "student", None), Encoder):
            raise LemonError("its `build` must return a Learner that keeps the encoder as `student`")
    except LemonError as error:
        raise LemonError(f"the objective {options.objective} cannot train {options.backbone}: {error}") from None


def _check_view_format(pretraining: Pretraining, views: Sequence[RGBImage]) -> None:
    for view in views:
        if not (isinstance(view, np.ndarray) and view.dtype == np.uint8 and view.shape[2:] == (3,)):
            augmentation = pretraining.options.augmentation
            raise LemonError(f"the augmentation {augmentation} must give a list of H x W x 3 arrays of bytes")


def _check_view_count(pretraining: Pretraining, available: int) -> None:
    objective = f"the objective {pretraining.options.objective}"
    augmentation = f"the augmentation {pretraining.options.augmentation}"
    view_count = pretraining.objective.view_count
    needed = 2 if view_count is None else view_count
    if available < needed:
        raise LemonError(
            f"{objective} needs at least {needed} views of each frame, and {augmentation} gives {available}"
        )
    if view_count == 1 and pretraining.augmentation.companions:
        raise LemonError(
            f"{objective} uses one view, so it would never see the companion frames of {augmentation}; "
            "give --augmentation multicrop"
        )


def _check_view_sizes(pretraining: Pretraining, encoder: Encoder, views: Sequence[RGBImage]) -> None:
    options = pretraining.options
    encoder.eval()
    for height, width in {view.shape[:2] for view in views}:
        try:
            with torch.no_grad():
                encoder(torch.zeros(1, 3, height, width, device=encoder.mean.device))
        except NotImplementedError:
            return  # an outline without weights cannot run every operation
        except (AssertionError, RuntimeError) as error:
            raise LemonError(
                f"the backbone {options.backbone} cannot take the {options.augmentation} views of {width}x{height}: "
                f"{error}"
            ) from error
