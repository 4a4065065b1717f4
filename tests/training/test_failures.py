"""One rank's failure ends the job within seconds, and one rank's slow work does not."""

import multiprocessing
import subprocess
from functools import partial

import pytest
import torch

import failing_ranks
from failing_ranks import (
    MAX_SECONDS,
    TORCHRUN,
    FailingLoader,
    fail_on_rank_1,
    outlast_the_timeout_on_rank_0,
    seconds_since,
)
from lemonkit.errors import LemonError
from lemonkit.training.distributed import launch_ranks

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("failure", "waiting", "error", "message"),
    [
        ("error", "stuck", LemonError, "^shard-7.tar is damaged$"),
        ("bug", "collective", RuntimeError, "(?s)^rank 1 has failed:.*fail_on_rank_1.*KeyError: 'a bug'"),
        ("killed", "collective", LemonError, "^rank 1 was ended by SIGKILL; run again to resume$"),
    ],
    ids=["error", "bug", "killed"],
)
def test_the_launcher_raises_the_failed_ranks_error_alone(tmp_path, capfd, failure, waiting, error, message):
    with pytest.raises(error, match=message):
        launch_ranks(partial(fail_on_rank_1, failure, waiting, tmp_path / "clock"), 2, "cpu")
    assert seconds_since(tmp_path / "clock") < MAX_SECONDS
    assert not multiprocessing.active_children()
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("error", "rank 1 has failed: shard-7.tar is damaged"),
        ("killed", "another rank has died"),
        ("frozen", "its machine cannot be reached"),
    ],
    ids=["error", "killed", "frozen"],
)
def test_a_stuck_rank_ends_under_torchrun(tmp_path, failure, message):
    command = [*TORCHRUN, "--nproc-per-node=2", failing_ranks.__file__, failure, tmp_path / "clock"]
    job = subprocess.run(command, capture_output=True, text=True, check=False)
    assert seconds_since(tmp_path / "clock") < MAX_SECONDS
    assert job.returncode != 0
    assert message in job.stderr


def test_slow_work_on_rank_0_outlasts_the_timeout_of_the_devices_collectives():
    launch_ranks(outlast_the_timeout_on_rank_0, 2, "cpu")


@pytest.mark.parametrize(("step", "error", "message"), [(1, KeyError, "a bug"), (2, LemonError, "enlarge /dev/shm")])
def test_a_workers_failure_is_raised_and_leaves_no_worker_to_wait_for(step, error, message):
    with pytest.raises(error, match=message) as raised:
        list(FailingLoader(batch_size=1, seed=0).batches(range(step, step + 1), 1, torch.device("cpu")))
    assert raised.value.__traceback__, "the error is still held, as when it ends a command"
    assert not multiprocessing.active_children()
