"""Decides whether a training caches the outputs of its frozen networks, and how much disk that may take."""

import shutil
from pathlib import Path

from lemonkit.plugins.output_cache import OutputCache
from lemonkit.training.config import TrainerOptions
from lemonkit.training.distributed import Rank


def open_output_cache(folder: Path, gigabytes: float, options: TrainerOptions, rank: Rank) -> OutputCache:
    """Return this rank's cache, which stores nothing where computing is the better way. Every rank must call this."""
    is_faster_to_compute = rank.device.type != "cpu"
    # A rank that skipped a sharded block would leave the others waiting for its shard.
    is_sharded = options.parallel == "fsdp"
    if not gigabytes or is_faster_to_compute or is_sharded:
        return OutputCache()
    free_bytes = rank.run_on_zero(lambda: _create(folder, int(gigabytes * 1e9)))
    return OutputCache(folder, free_bytes // rank.count)


def _create(folder: Path, budget: int) -> int:
    """Make the folder, and return what is left of the budget. Half of the free disk is kept for the checkpoints."""
    folder.mkdir(parents=True, exist_ok=True)
    used = sum(file.stat().st_size for file in folder.glob("*/*"))
    return min(budget - used, shutil.disk_usage(folder).free // 2)
