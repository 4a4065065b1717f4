"""Joins a user's Ray cluster, or starts a private one. Neither contacts anything but the cluster's nodes."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from lemonkit._nn.devices import choose_device
from lemonkit.curation.executors.local import devices_of
from lemonkit.errors import LemonError, first_line

TESTED_RAY = "2.61"  # the release whose private names `private_cluster` replaces; the `ray` extra installs it
CONNECT_TIMEOUT = 20  # seconds
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


def join_cluster(address: str) -> None:
    """Join the cluster at an address, which takes only Ray's public API."""
    import ray

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        url = urlsplit(f"//{address}")
        if url.port:  # Ray itself would go on trying for many minutes
            socket.create_connection((url.hostname, url.port), timeout=CONNECT_TIMEOUT).close()
        ray.init(address, **QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        raise LemonError(f"no Ray cluster to join at {address}: {first_line(error)}") from None


def start_private_cluster(device: str) -> None:
    """Start and join a cluster of this machine alone, which has only the GPUs that a device's name stands for."""
    import ray

    gpus = _cuda_ids(devices_of(choose_device(device)))
    no_tpus = {"TPU": 0.0}  # Ray would ask the cloud's metadata service about any that it found
    with private_cluster(), mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=",".join(gpus)):
        ray.init("local", include_dashboard=False, num_gpus=len(gpus), resources=no_tpus, **QUIET)


@contextmanager
def private_cluster() -> Iterator[None]:
    """Make the nodes that start inside this block listen on loopback alone, and report to nobody.

    Even with reporting off, a head node's API server asks the cloud's metadata service where it runs. So it has none.
    Ray has no option for that, and another release might start it by another name, so no other is trusted.
    """
    version = metadata.version("ray")
    if not version.startswith(f"{TESTED_RAY}."):
        raise LemonError(
            f"a private cluster needs Ray {TESTED_RAY}, and this is {version}; install lemonkit's `ray` extra, "
            "name a cluster of yours in execution.address, or give --executor local"
        )

    def start_no_api_server(node: Any, **_: Any) -> None:
        node._webui_url = ""

    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server", start_no_api_server),
    ):
        yield


def _cuda_ids(devices: list[str]) -> list[str]:
    """Return the names that some of torch's devices have in CUDA_VISIBLE_DEVICES."""
    indices = [device.removeprefix("cuda:") for device in devices if device != "cpu"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not visible:
        return indices
    return [visible.split(",")[int(index)] for index in indices]
