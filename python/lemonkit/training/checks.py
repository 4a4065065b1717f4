"""Finds a training that cannot work before any time goes into it."""

import numpy as np
import torch

from lemonkit.errors import LemonError
from lemonkit.training.config import Pretraining, PretrainOptions
from lemonkit.training.ranks import world_size


def check_pretraining(pretraining: Pretraining, device: str) -> None:
    check_ranks(pretraining.options, device)
    options, encoder = pretraining.options, pretraining.backbone.outline().eval()
    try:
        if options.drop_path:
            encoder.drop_paths(options.drop_path)
        with torch.device("meta"):
            pretraining.objective.build(encoder)
    except LemonError as error:
        raise LemonError(f"the objective {options.objective} cannot train {options.backbone}: {error}") from None

    picture = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    for height, width in {view.shape[:2] for view in pretraining.augmentation.views(picture, 0)}:
        try:
            with torch.no_grad():
                encoder.eval()(torch.zeros(1, 3, height, width, device=encoder.mean.device))
        except NotImplementedError:
            return  # an outline without weights cannot run every operation
        except (AssertionError, RuntimeError) as error:
            names = f"{options.backbone} cannot take the {options.augmentation}"
            raise LemonError(f"the backbone {names} views of {width}x{height}: {error}") from error


def check_ranks(options: PretrainOptions, device: str) -> None:
    if options.devices > 1:
        if world_size() > 1:
            raise LemonError("--devices launches the ranks itself; leave it out under torchrun")
        if device not in ("cpu", "cuda"):
            raise LemonError(f"--devices cannot share {device}; choose the GPUs with CUDA_VISIBLE_DEVICES")
        if device == "cuda" and options.devices > torch.cuda.device_count():
            raise LemonError(f"--devices {options.devices}: this machine has {torch.cuda.device_count()}")
    ranks = max(options.devices, world_size())
    if options.batch_size % (ranks * options.accumulation):
        among = f"{ranks} ranks" + f" and {options.accumulation} passes" * (options.accumulation > 1)
        raise LemonError(f"a batch of {options.batch_size} cannot be shared among {among}; set --batch-size")
