"""Runs tasks on a Ray cluster. Each worker is an actor that loads all models, on one CPU and any share of a GPU.

Ray is optional and slow to import, so each function imports it when it is called.
"""

import math
import os
import queue
import socket
import threading
import time
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from lemonkit._io.progress import format_count, notice
from lemonkit._io.subprocesses import ProcessLostError
from lemonkit._io.video_decoding import DECODER_TIMEOUT_VARIABLE
from lemonkit.curation.config import Curation, ExecutionOptions
from lemonkit.curation.executors.base import RemoteExecutor, Result, TaskAbandonedError, WorkerContext, WorkerTask
from lemonkit.curation.executors.ray_cluster import join_cluster, start_private_cluster
from lemonkit.errors import LemonError, first_line
from lemonkit.plugins import registry

WORKERS_PER_GPU = 4  # by default; Ray does not tell a GPU's memory, and so many fit in 16 GB
RESOURCE_STEPS = 10_000  # Ray counts a GPU in so many parts
START_TIMEOUT = 600  # seconds without any worker, after which the command stops
POLL_INTERVAL = 0.5  # seconds


class WorkerPlan(NamedTuple):
    """The number of workers, and of the GPUs that they share."""

    workers: int
    gpus: int

    @property
    def device(self) -> str:
        """The device of each worker's models. It has no index, since a worker sees only the GPU that Ray gave it."""
        return "cuda" if self.gpus else "cpu"

    @property
    def gpu_fraction(self) -> float:
        """The part of a GPU that each worker reserves."""
        if not self.gpus:
            return 0
        workers_per_gpu = math.ceil(self.workers / self.gpus)
        return (RESOURCE_STEPS // workers_per_gpu) / RESOURCE_STEPS


def plan_workers(options: ExecutionOptions, device: str, cpus: int, free_gpus: int) -> WorkerPlan:
    """Decide how to use a cluster. The device "auto" takes its GPUs if any are free, and "cuda" needs them."""
    gpus = 0 if device == "cpu" else free_gpus
    if options.gpus is not None:
        gpus = min(gpus, options.gpus)
    if device.startswith("cuda") and not gpus and options.gpus != 0:
        raise LemonError("the Ray cluster has no free GPU; free one, or give --device cpu")
    workers = options.workers
    if workers is None:
        workers = max(1, cpus)
        if gpus:
            workers = min(workers, WORKERS_PER_GPU * gpus)
    return WorkerPlan(workers, min(gpus, workers))


class RayExecutor(RemoteExecutor):
    """Runs tasks on the cluster that the options name, or else on a private one on this machine."""

    def __init__(self, options: ExecutionOptions, curation: Curation, device: str) -> None:
        super().__init__(curation)
        self._options = options
        self._device = device
        self._package_versions = _package_versions(curation)
        self._has_connected = False
        self._plan = WorkerPlan(0, 0)
        self._lock = threading.Lock()  # of the next two
        self._workers: list[Any] = []  # idle, busy, or waiting for room on a node
        self._task_count = 0  # running, or waiting for a worker
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._busy: set[Any] = set()

    def close(self) -> None:
        """Stop the workers, and leave the cluster unless the caller had joined it."""
        super().close()
        if self._has_connected:
            import ray

            ray.shutdown()

    def _start_workers(self) -> int:
        """Join the cluster, and plan the workers. Each is started when it is first needed."""
        import ray

        address = self._options.address or os.environ.get("RAY_ADDRESS")
        if address == "local":  # for this address, Ray would start a cluster that is open to the network
            address = None
        is_private = not address and not ray.is_initialized()
        if self._device.startswith("cuda:") and not is_private:
            remedy = "give --device cuda, and limit their number with execution.gpus"
            raise LemonError(f"Ray chooses the GPUs of a cluster, so it cannot keep to {self._device}; {remedy}")
        if not ray.is_initialized():
            if address:
                join_cluster(address)
            else:
                start_private_cluster(self._device)
            self._has_connected = True

        cpus = int(ray.cluster_resources().get("CPU", 0))
        free_gpus = int(ray.available_resources().get("GPU", 0))
        self._plan = plan_workers(self._options, self._device, cpus, free_gpus)
        place = format_count(self._plan.gpus, "GPU") if self._plan.gpus else "CPUs"
        notice(f"Ray: up to {format_count(self._plan.workers, 'worker')} on {place}.")
        return self._plan.workers

    def _run_on_worker(self, task: WorkerTask[Result]) -> Result:
        with self._lock:
            self._task_count += 1
        try:
            return self._run_on(self._wait_for_worker(), task)
        finally:
            with self._lock:
                self._task_count -= 1

    def _run_on(self, worker: Any, task: WorkerTask[Result]) -> Result:
        """Run a task on a worker, which is then idle again. If it has died, the next task finds that out."""
        import ray

        self._busy.add(worker)
        try:
            result: Result = _wait_for(worker.run.remote(task))
        except ray.exceptions.RayError as error:
            raise ProcessLostError(first_line(error)) from None
        finally:
            self._busy.discard(worker)
            self._idle.put(worker)
        return result

    def _wait_for_worker(self) -> Any:
        """Return an idle worker that answers. Those of a lost node are replaced, at no cost to the task."""
        import ray

        deadline = time.monotonic() + START_TIMEOUT
        while not self._is_closed:
            if self._busy:
                deadline = time.monotonic() + START_TIMEOUT
            if time.monotonic() > deadline:
                raise LemonError(f"the Ray cluster has started no worker in {START_TIMEOUT} s; see `ray status`")
            self._start_missing_workers()
            try:
                worker = self._idle.get(timeout=POLL_INTERVAL)
            except queue.Empty:
                continue
            try:
                _wait_for(worker.check_packages.remote(self._package_versions))
            except ray.exceptions.RayError as error:
                self._replace(worker, error)
            else:
                return worker
        raise TaskAbandonedError("the command was stopped")

    def _start_missing_workers(self) -> None:
        """Have a worker for each task. A new one is idle once a node has started it, or has failed to."""
        import ray

        with self._lock:
            while len(self._workers) < self._task_count and not self._is_closed:
                actor_class: Any = ray.remote(num_cpus=1, num_gpus=self._plan.gpu_fraction)(_Worker)
                decoder_timeout = os.environ.get(DECODER_TIMEOUT_VARIABLE)
                worker = actor_class.remote(self._pickled_curation, self._plan.device, decoder_timeout)
                self._workers.append(worker)
                started = worker.check_packages.remote({}).future()
                started.add_done_callback(lambda _, worker=worker: self._idle.put(worker))

    def _replace(self, worker: Any, error: Exception) -> None:
        """Give up a worker that does not answer, so that another is started. Raise if that one would fail too."""
        import ray

        if getattr(error, "actor_init_failed", False):
            cause = str(error).strip().splitlines()[-1]
            raise LemonError(
                f"a node of the cluster cannot start a worker; has it the same packages? {cause}"
            ) from None
        ray.kill(worker)
        with self._lock:
            self._workers.remove(worker)

    def _stop_workers(self) -> None:
        import ray

        with self._lock:
            for worker in self._workers:
                ray.kill(worker)


class _Worker:
    """The actor on a node, which runs one task at a time and keeps its models loaded."""

    def __init__(self, pickled_curation: bytes, device: str, decoder_timeout: str | None) -> None:
        if decoder_timeout:
            os.environ[DECODER_TIMEOUT_VARIABLE] = decoder_timeout
        self._context = WorkerContext.on(device, pickled_curation)

    def check_packages(self, package_versions: dict[str, str]) -> None:
        """Raise unless this node has the same packages as the command."""
        for package, version in package_versions.items():
            if _plugin_version(package) != version:
                raise LemonError(f"the worker on {socket.gethostname()} needs {package} {version}, as this command has")

    def run(self, task: WorkerTask[Result]) -> Result:
        """Run a task."""
        return task(self._context)


def _wait_for(reference: Any) -> Any:
    """Return a remote call's result, or raise its error unwrapped. A RayError then always means a lost worker."""
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ImportError):
            raise LemonError(f"a node of the cluster lacks a package: {error.cause}") from None
        raise error.cause from None


def _package_versions(curation: Curation) -> dict[str, str]:
    """Return the versions of lemonkit and of the installed plugins that a curation uses."""
    components = [curation.embedder, *curation.readers, *curation.filters, curation.strategy]
    versions = {}
    for package in {"lemonkit", *(component.record()["package"] for component in components)}:
        version = _plugin_version(package)
        if version is not None:
            versions[package] = version
    return versions


@cache
def _plugin_version(package: str) -> str | None:
    """Return a package's version, or None unless it is installed on this machine and offers components."""
    if not any(entry.package == package for entry in registry().entries):
        return None
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None  # a notebook's component, which travels with the task
