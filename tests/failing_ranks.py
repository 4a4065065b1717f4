"""Work in which a rank or one of its workers fails, or is slow. As a script, it is what torchrun launches."""

import ctypes
import os
import resource
import signal
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from lemonkit.errors import LemonError
from lemonkit.training import Batch, BatchLoader, distributed
from lemonkit.training.distributed import join_process_group, on_sigterm

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
MAX_SECONDS = 20  # torchrun would wait 30 for a rank that outlives SIGTERM, and NCCL 600


def fail_on_rank_1(failure, waiting, clock, rank):
    """Rank 0 waits in a collective, or is stuck as in one of NCCL's, which notices no death. Rank 1 fails."""
    with on_sigterm(lambda: None):  # as the trainer's handler, which only takes a note
        values = torch.ones(1, device=rank.device)
        dist.all_reduce(values)
        rank.run_on_all(clock.touch)
        if rank.is_zero and waiting == "collective":
            dist.all_reduce(values)
            values.item()
        elif rank.is_zero:
            time.sleep(600)
        elif failure == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif failure == "frozen":
            ctypes.PyDLL(None).sleep(600)  # it holds the interpreter's lock, so no heartbeat is sent
        elif failure == "bug":
            raise KeyError("a bug")
        else:
            raise LemonError("shard-7.tar is damaged")


def seconds_since(clock):
    return time.time() - clock.stat().st_mtime


def outlast_the_timeout_on_rank_0(rank):
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    assert rank.run_on_zero(lambda: time.sleep(3) or "done") == "done"


@dataclass(frozen=True)
class FailingLoader(BatchLoader):
    """Its worker meets a bug at step 1, and has no shared memory left at step 2."""

    sample_count = 4

    def make_batch(self, draws):
        if draws[0] == 1:
            raise KeyError("a bug")
        if draws[0] == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        return Batch([torch.zeros(1000)])

    def preview(self, draw):
        return []


if __name__ == "__main__":
    if sys.argv[1] == "frozen":
        distributed._HEARTBEAT_TIMEOUT = timedelta(seconds=4)
    with join_process_group("cpu") as this_rank:
        fail_on_rank_1(sys.argv[1], "stuck", Path(sys.argv[2]), this_rank)
