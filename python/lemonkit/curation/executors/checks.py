"""Checks that a worker has what the command has, so that its failures are not taken for a video's."""

import socket
from pathlib import Path

from lemonkit._io.folders import private_folder
from lemonkit._nn.devices import choose_device
from lemonkit.curation.ingest.sources import is_unchanged
from lemonkit.dataset import Source, is_dataset
from lemonkit.errors import LemonError


def check_worker_sees(dataset: Path, source: Source, has_file: bool) -> None:
    """Stop the command if a worker lacks files that the command has, rather than take them for deleted."""
    if not is_dataset(dataset):
        unseen = dataset
    elif not private_folder(dataset).is_dir():
        unseen = private_folder(dataset)
    elif has_file and not is_unchanged(source):
        unseen = source.path
    else:
        return
    raise LemonError(f"{unseen}: the worker on {socket.gethostname()} finds it gone or changed; do all nodes share it?")


def check_worker_can_use(device: str) -> None:
    """Stop the command if a node's GPU does not work, rather than set aside each video that goes there."""
    try:
        choose_device(device)
    except LemonError as error:
        raise LemonError(f"the worker on {socket.gethostname()}: {error}") from None
