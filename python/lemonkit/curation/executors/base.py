"""What all executors have in common. They run tasks, and know nothing of what a task does."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

from lemonkit._io.progress import ProgressBar
from lemonkit._io.subprocesses import ProcessLostError
from lemonkit.curation.config import Curation
from lemonkit.curation.video.embedder import Embedder

Item = TypeVar("Item")
Result = TypeVar("Result")
ProgressCallback = Callable[[float], None]
MAX_ATTEMPTS = 3  # workers that may die on one task


def ignore_progress(_: float) -> None:
    """Do nothing with a task's progress."""


@dataclass(frozen=True)
class WorkerContext:
    """What a task is given where it runs. A worker keeps its loaded models from one task to the next."""

    curation: Curation
    embedder: Embedder
    on_progress: ProgressCallback = ignore_progress

    @classmethod
    def on(cls, device: str, pickled_curation: bytes) -> Self:
        """Return the context of a worker process, whose embedder and filters all run on one device."""
        import torch

        if device.startswith("cuda:"):
            torch.cuda.set_device(device)  # or the process could also take memory on the first GPU
        curation: Curation = pickle.loads(pickled_curation)
        for component in curation.filters:
            component.on(device)
        return cls(curation, Embedder(curation.embedder, device))


WorkerTask = Callable[[WorkerContext], Result]  # it must pickle, and so must what it returns or raises


class TaskAbandonedError(Exception):
    """A task has no result, because its workers kept dying or the executor was closed."""


class Executor(ABC):
    """Runs tasks. It starts no process until it is given one."""

    @property
    @abstractmethod
    def slots(self) -> int:
        """The number of tasks that run at once."""

    @abstractmethod
    def submit(self, task: WorkerTask[Result], on_progress: ProgressCallback = ignore_progress) -> Future[Result]:
        """Start a task. Only one that runs in this process reports its progress."""

    @abstractmethod
    def close(self) -> None:
        """Stop all tasks, finished or not."""

    def submit_with_bar(self, task: WorkerTask[Result], bar: ProgressBar, length: float) -> Future[Result]:
        """Start a task that moves a progress bar by `length` in all."""
        shown = 0.0

        def show_progress(progress: float) -> None:
            nonlocal shown
            reached = min(progress, length)
            bar.advance(reached - shown)
            shown = reached

        future = self.submit(task, show_progress)
        future.add_done_callback(lambda _: show_progress(length))
        return future

    def as_completed(
        self, items: Iterable[Item], submit: Callable[[Item], Future[Result]]
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Call `submit` for each item once a slot is free, and yield each item with its future once that is done."""
        running: dict[Future[Result], Item] = {}

        def wait_until_fewer_than(limit: int) -> Iterator[tuple[Item, Future[Result]]]:
            while len(running) >= limit:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future

        for item in items:
            running[submit(item)] = item
            yield from wait_until_fewer_than(self.slots)
        yield from wait_until_fewer_than(1)


class DeferredExecutor(Executor):
    """Creates an executor when it is given its first task, since sizing one imports torch."""

    def __init__(self, create: Callable[[], Executor]) -> None:
        self._create = create
        self._created: Executor | None = None

    @property
    def slots(self) -> int:
        """The number of tasks that run at once."""
        return self._executor().slots

    def submit(self, task: WorkerTask[Result], on_progress: ProgressCallback = ignore_progress) -> Future[Result]:
        """Start a task."""
        return self._executor().submit(task, on_progress)

    def close(self) -> None:
        """Stop all tasks, if any was started."""
        if self._created is not None:
            self._created.close()

    def _executor(self) -> Executor:
        if self._created is None:
            self._created = self._create()
        return self._created


class RemoteExecutor(Executor):
    """Runs tasks in other processes. A thread waits for each, and gives it to another worker if its first dies."""

    def __init__(self, curation: Curation) -> None:
        self._pickled_curation = pickle.dumps(curation)
        self._threads: ThreadPoolExecutor | None = None
        self._is_closed = False

    @abstractmethod
    def _start_workers(self) -> int:
        """Get ready for tasks, and return how many can run at once."""

    @abstractmethod
    def _run_on_worker(self, task: WorkerTask[Result]) -> Result:
        """Run a task and wait for it. Raise ProcessLostError if its worker dies."""

    @abstractmethod
    def _stop_workers(self) -> None:
        """End the workers, with the tasks that they are running."""

    @cached_property
    def slots(self) -> int:
        """The number of workers, which are started to find it out."""
        return self._start_workers()

    def submit(self, task: WorkerTask[Result], on_progress: ProgressCallback = ignore_progress) -> Future[Result]:
        """Start a task on a worker. Its future raises TaskAbandonedError if too many die on it."""
        if self._threads is None:
            self._threads = ThreadPoolExecutor(self.slots)
        return self._threads.submit(self._run_with_retries, task)

    def close(self) -> None:
        """Stop the workers, if any were started."""
        self._is_closed = True
        if self._threads is not None:
            self._stop_workers()
            self._threads.shutdown(cancel_futures=True)

    def _run_with_retries(self, task: WorkerTask[Result]) -> Result:
        deaths = 0
        while not self._is_closed:
            try:
                return self._run_on_worker(task)
            except ProcessLostError as error:
                deaths += 1
                if deaths == MAX_ATTEMPTS:
                    raise TaskAbandonedError(f"{deaths} workers died on it ({error})") from None
        raise TaskAbandonedError("the command was stopped")
