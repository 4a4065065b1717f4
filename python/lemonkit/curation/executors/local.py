"""Runs tasks on this machine: in this process, or in several worker processes, which are dealt out over its GPUs."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache
from queue import SimpleQueue

from lemonkit._io.progress import format_count, notice
from lemonkit._io.subprocesses import SubprocessPool
from lemonkit._nn.devices import choose_device
from lemonkit._nn.threads import thread_count
from lemonkit.curation.config import Curation, ExecutionOptions
from lemonkit.curation.executors.base import (
    Executor,
    ProgressCallback,
    RemoteExecutor,
    Result,
    WorkerContext,
    WorkerTask,
    ignore_progress,
)
from lemonkit.curation.video.embedder import Embedder

CORES_PER_CPU_WORKER = 4
CORES_PER_GPU_WORKER = 2  # one decodes, and one does the filters' work around their models
MAX_WORKERS_PER_DEVICE = 8  # by default; each loads the models, in about 1.5 GB
GPU_BYTES_PER_WORKER = 3 << 30  # allowed for CUDA's context, the weights and a batch


def local_executor(options: ExecutionOptions, curation: Curation, device: str, file_count: int) -> Executor:
    """Return an executor that divides this machine's cores and GPUs among workers, by default at most one a file."""
    cores = thread_count()
    devices = devices_of(device)
    workers = _worker_count(options, cores, devices, file_count)
    if workers == 1:
        return InProcessExecutor(curation, devices[0])
    worker_devices = [devices[worker % len(devices)] for worker in range(workers)]
    return SubprocessExecutor(curation, worker_devices, threads_per_worker=max(1, cores // workers))


def busy_cores(options: ExecutionOptions, device: str, file_count: int) -> int:
    """Return how many of this machine's cores the workers of `local_executor` can keep busy."""
    cores = thread_count()
    workers = _worker_count(options, cores, devices_of(device), file_count)
    cores_per_worker = CORES_PER_CPU_WORKER if device == "cpu" else CORES_PER_GPU_WORKER
    return min(cores, min(workers, file_count) * cores_per_worker)


def devices_of(device: str) -> list[str]:
    """Return the devices that a name stands for. "cuda" is every GPU of this machine, and each must work."""
    import torch

    if device == "cuda":
        return [choose_device(f"cuda:{index}") for index in range(torch.cuda.device_count())]
    return [device]


def _worker_count(options: ExecutionOptions, cores: int, devices: Sequence[str], file_count: int) -> int:
    """Return the number of workers that the user asked for, or else the default."""
    if options.workers is not None:
        return options.workers
    return max(1, min(_default_workers(cores, devices), file_count))


def _default_workers(cores: int, devices: Sequence[str]) -> int:
    """Return as many workers as the cores can serve and the devices can hold, and at least one for each GPU."""
    import torch

    if devices == ["cpu"]:
        return min(cores // CORES_PER_CPU_WORKER, MAX_WORKERS_PER_DEVICE)
    smallest_memory: int = min(torch.cuda.get_device_properties(device).total_memory for device in devices)
    per_gpu = min(smallest_memory // GPU_BYTES_PER_WORKER, MAX_WORKERS_PER_DEVICE)
    workers = min(cores // CORES_PER_GPU_WORKER, per_gpu * len(devices))
    return max(workers, len(devices))


class InProcessExecutor(Executor):
    """Runs each task in the calling thread."""

    slots = 1

    def __init__(self, curation: Curation, device: str) -> None:
        self._curation = curation
        self._embedder = Embedder(curation.embedder, device)

    def submit(self, task: WorkerTask[Result], on_progress: ProgressCallback = ignore_progress) -> Future[Result]:
        """Run a task now, and return a future that is done."""
        future: Future[Result] = Future()
        try:
            future.set_result(task(WorkerContext(self._curation, self._embedder, on_progress)))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self) -> None:
        """Do nothing, since no task outlasts `submit`."""


class SubprocessExecutor(RemoteExecutor):
    """Runs tasks in a worker process for each of `worker_devices`. A worker loads the models, and keeps its device."""

    def __init__(self, curation: Curation, worker_devices: Sequence[str], threads_per_worker: int) -> None:
        super().__init__(curation)
        self._worker_count = len(worker_devices)
        environment = {"OMP_NUM_THREADS": str(threads_per_worker)}
        self._pools = {device: SubprocessPool(environment) for device in dict.fromkeys(worker_devices)}
        self._idle_devices: SimpleQueue[str] = SimpleQueue()  # an entry for each worker that has no task
        for device in worker_devices:
            self._idle_devices.put(device)

    def _start_workers(self) -> int:
        """Return the number of workers. The pools start each one when it is first needed."""
        if "cpu" not in self._pools:
            notice(f"{format_count(self._worker_count, 'worker')} on {', '.join(self._pools)}.")
        return self._worker_count

    def _run_on_worker(self, task: WorkerTask[Result]) -> Result:
        device = self._idle_devices.get()
        try:
            with self._pools[device].borrow() as process:
                result: Result = process.call(_run_in_subprocess, task, self._pickled_curation, device)
        finally:
            self._idle_devices.put(device)
        return result

    def _stop_workers(self) -> None:
        for pool in self._pools.values():
            pool.close()


def _run_in_subprocess(task: WorkerTask[Result], pickled_curation: bytes, device: str) -> Result:
    return task(_cached_context(device, pickled_curation))


_cached_context = lru_cache(maxsize=1)(WorkerContext.on)
