"""Sets up training on several ranks: launches them, joins them in a process group, and spreads a learner over them.

Without a launcher there is one rank, and no process group.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import ProcessException, start_processes
from torch.nn.parallel import DistributedDataParallel

from lemonkit._io.progress import notice
from lemonkit._nn.devices import choose_device, world_size
from lemonkit.errors import LemonError
from lemonkit.plugins.training import Learner
from lemonkit.training.config import TrainerOptions
from lemonkit.training.failures import OtherRankError, failing_together

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# A validation or a neighbour search takes far longer than the devices' collectives will wait.
_CONTROL_TIMEOUT = timedelta(hours=24)
# A frozen rank, or a machine that is cut off, closes no socket. Only its silence tells.
_HEARTBEAT_TIMEOUT = timedelta(minutes=10)
# Once a rank has failed, the others end by themselves well within this time, unless they have not joined yet.
_GRACE_SECONDS = 5
# A block is compiled for each width, view size and mode.
_RECOMPILE_LIMIT = 64
# The launcher reads the ranks' errors only once one has ended, so all of them must fit in a pipe.
_MAX_TRACEBACK_CHARACTERS = 6000


@dataclass(frozen=True)
class Rank:
    """This process among those of a training. Rank 0 alone logs and exports.

    Attributes:
        control_group: A process group on the CPU, whose collectives wait while rank 0 does slow work.
    """

    index: int
    count: int
    device: torch.device
    control_group: Any = None

    @property
    def is_zero(self) -> bool:
        """Whether this is rank 0."""
        return self.index == 0

    def share_of(self, items: Sequence[_Item]) -> Sequence[_Item]:
        """Return this rank's part of some items, which the ranks take in turn."""
        return items[self.index :: self.count]

    def run_on_all(self, work: Callable[[], _Result]) -> list[_Result]:
        """Run `work` on every rank, and return all their results.

        If one rank meets an error that a user can put right, all raise it, so that none is left waiting.
        """
        if self.count == 1:
            return [work()]
        outcome: _Result | Exception
        try:
            outcome = work()
        except (LemonError, OSError) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.count
        dist.all_gather_object(outcomes, outcome, self.control_group)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def run_on_zero(self, work: Callable[[], _Result]) -> _Result:
        """Run `work` on rank 0 while the others wait, and return its result on all. Every rank must call this."""
        results = self.run_on_all(lambda: work() if self.is_zero else None)
        return cast("_Result", results[0])


def check_ranks(options: TrainerOptions, device: str) -> None:
    """Refuse a number of ranks that cannot be launched here, or that does not divide the batch."""
    if options.devices > 1:
        if world_size() > 1:
            raise LemonError("--devices launches the ranks itself; leave it out under torchrun")
        _check_gpus(f"--devices {options.devices}", options.devices, device)
    elif world_size() > 1:
        local_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        _check_gpus(f"--nproc-per-node {local_count}", local_count, device)
    rank_count = max(options.devices, world_size())
    if options.batch_size % (rank_count * options.accumulation):
        among = f"{rank_count} ranks"
        if options.accumulation > 1:
            among += f" and {options.accumulation} microbatches"
        raise LemonError(f"a batch of {options.batch_size} cannot be shared among {among}; set --batch-size")


def _check_gpus(request: str, count: int, device: str) -> None:
    """Refuse a machine that has no working GPU for each of its `count` ranks, unless they use the CPU."""
    if device == "cpu":
        return
    if device != "cuda":
        raise LemonError(f"{request} cannot share {device}; choose the GPUs with CUDA_VISIBLE_DEVICES")
    if count > torch.cuda.device_count():
        raise LemonError(f"{request}: this machine has {torch.cuda.device_count()}")
    for index in range(count):
        choose_device(f"cuda:{index}")


@contextmanager
def join_process_group(
    device_name: str, rendezvous: str = "env://", report: Callable[[str], None] = notice
) -> Iterator[Rank]:
    """Join the ranks that the environment describes, and yield this process's rank.

    If another rank fails, the block raises `OtherRankError`. If it is stuck, `report` is called and the process exits.
    """
    device = torch.device(device_name)
    count = world_size()
    if count > 1 and device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if device.index is not None:
        torch.cuda.set_device(device)  # NCCL and pinned memory would use GPU 0
    if count == 1:
        yield Rank(0, 1, device)
        return
    index = int(os.environ["RANK"])
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", rendezvous, rank=index, world_size=count)
    control_group = dist.new_group(backend="gloo", timeout=_CONTROL_TIMEOUT)
    heartbeat_group = dist.new_group(backend="gloo", timeout=_HEARTBEAT_TIMEOUT)
    with failing_together(heartbeat_group, report):
        yield Rank(index, count, device, control_group)
    dist.destroy_process_group()  # never after a failure, when under NCCL it would wait for the other ranks


@contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on SIGTERM, in place of ending the process. Only the main thread can handle signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def launch_ranks(work: Callable[[Rank], None], count: int, device: str) -> None:
    """Run `work` on `count` new processes of this machine, and pass any SIGTERM on to them."""
    errors: SimpleQueue[Exception] = get_context("spawn").SimpleQueue()
    with TemporaryDirectory() as folder:
        rendezvous = Path(folder, "rendezvous").as_uri()
        processes = start_processes(_run_rank, (work, count, device, rendezvous, errors), count, join=False)

        def forward_sigterm() -> None:
            for pid in processes.pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)

        try:
            with on_sigterm(forward_sigterm):
                while not processes.join(grace_period=_GRACE_SECONDS):
                    pass
        except ProcessException as failure:
            if not errors.empty():
                raise errors.get() from None
            # The rank that was seen to end first may only have followed a dead one.
            for index in failure.error_index, *range(count):
                exit_code = processes.processes[index].exitcode
                if exit_code < 0:
                    cause = signal.Signals(-exit_code).name
                    raise LemonError(f"rank {index} was ended by {cause}; run again to resume") from None
            raise


def _run_rank(
    index: int, work: Callable[[Rank], None], count: int, device: str, rendezvous: str, errors: "SimpleQueue[Exception]"
) -> None:
    """Run `work` in a launched process. Its error goes to the launcher, with a traceback only if it is a bug."""
    os.environ.update(RANK=str(index), LOCAL_RANK=str(index), WORLD_SIZE=str(count))
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    torch.set_num_threads(max(1, torch.get_num_threads() // count))
    try:
        with join_process_group(device, rendezvous, report=lambda _message: None) as rank:
            work(rank)
        return
    except OtherRankError:
        pass
    except (LemonError, OSError) as error:
        errors.put(error)
    except Exception:
        end_of_traceback = traceback.format_exc()[-_MAX_TRACEBACK_CHARACTERS:]
        errors.put(RuntimeError(f"rank {index} has failed:\n{end_of_traceback}"))
    sys.stdout.flush()
    os._exit(1)  # Python's own exit takes seconds, and NCCL's part of it may wait for the other ranks


def parallelise(learner: Learner, options: TrainerOptions, rank: Rank) -> nn.Module:
    """Apply compilation, activation checkpointing and DDP or FSDP2, and return the module that a step calls.

    The learner is changed in place, and ends up on the rank's device.
    """
    blocks = learner.blocks()
    if options.compile:
        torch.compiler.config.recompile_limit = _RECOMPILE_LIMIT
        # Gradients are exchanged between blocks anyway, so the compiler need not cut up a block for DDP.
        torch._dynamo.config.optimize_ddp = False
        learner.compile_parts()
    if options.activation_checkpointing:
        wrappers = _checkpoint_activations(learner.student, learner.student.blocks())
        blocks = [wrappers.get(block, block) for block in blocks]

    if not dist.is_initialized():
        return learner.to(rank.device)
    if options.parallel == "ddp":
        return DistributedDataParallel(learner.to(rank.device), gradient_as_bucket_view=True)
    _shard(learner, blocks, rank)
    return learner


def _checkpoint_activations(network: nn.Module, blocks: list[nn.Module]) -> dict[nn.Module, nn.Module]:
    """Wrap each block so that the backward pass computes its activations again. Return each block's wrapper."""
    # torch has no public path to this function.
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    wrappers: dict[nn.Module, nn.Module] = {}
    # Children come first, while their names still lead to them.
    for name, module in reversed(list(network.named_modules())):
        if module in blocks:
            wrappers[module] = checkpoint_wrapper(module)
            network.set_submodule(name, wrappers[module])
    return wrappers


def _shard(learner: Learner, blocks: list[nn.Module], rank: Rank) -> None:
    """Shard each block, and then the rest of the learner, with FSDP2."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(rank.device.type, (rank.count,))
    for module in [*reversed(blocks), learner]:
        fully_shard(module, mesh=mesh, reshard_after_forward=True)

    batch_norms = [module for module in learner.modules() if getattr(module, "track_running_stats", False)]

    def broadcast_running_statistics(_learner: nn.Module, _inputs: object) -> None:
        for batch_norm in batch_norms:
            for buffer in batch_norm.buffers():
                dist.broadcast(buffer, 0)

    # DDP does the same, and it makes rank 0's checkpoint every rank's state.
    learner.register_forward_pre_hook(broadcast_running_statistics, prepend=True)
