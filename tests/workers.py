"""A task for curation's executors that tells where it has run. Workers import it from here."""

import os
from typing import NamedTuple


class WorkerDescription(NamedTuple):
    """A worker's process, the distinct devices of its embedder and filters, and the GPUs that it can see."""

    process: int
    devices: tuple
    visible_gpus: str | None


def describe_worker(context):
    devices = {context.embedder.device, *(component.device for component in context.curation.filters)}
    return WorkerDescription(os.getpid(), tuple(sorted(devices)), os.environ.get("CUDA_VISIBLE_DEVICES"))
