"""`make gpu-check` keeps every row that it can, and its stages run on a CPU."""

import importlib
import sys
from pathlib import Path

import psutil
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
# Each stage gives a row. Then one raises, one crashes, and one hangs with a child process.
UNRELIABLE_STAGES = f"""
import os, subprocess, sys, time
from pathlib import Path
sys.path.insert(0, {str(BENCHMARKS)!r})
from gpu_check import Row
name, scratch = sys.argv[1], Path(sys.argv[2])
Row(name, "Begun", "yes").append_to(scratch)
if name == "machine":
    (scratch / "roomy").touch()
if name == "tests":
    raise RuntimeError("no kernel image")
if name == "train-vit":
    os.kill(os.getpid(), 9)
if name == "learning":
    Row(name, "Child", str(subprocess.Popen(["sleep", "60"]).pid)).append_to(scratch)
    time.sleep(60)
"""


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("gpu_check")


def table_in(folder):
    """Return the cells of each row of the check's table."""
    lines = (folder / "table.md").read_text().splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


@pytest.mark.slow
def test_a_stage_that_raises_crashes_or_hangs_loses_no_row(gpu_check, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_check, "STAGE_COMMAND", [sys.executable, "-c", UNRELIABLE_STAGES])
    monkeypatch.setitem(gpu_check.LIMITS, "learning", 4)
    assert gpu_check.main(["--output", str(tmp_path)]) == 1

    rows = table_in(tmp_path)
    assert [stage for stage, measure, *_ in rows if measure == "Begun"] == list(gpu_check.LIMITS)
    assert {stage: value for stage, _, value, _, verdict in rows if verdict == "FAILED"} == {
        "tests": "RuntimeError: no kernel image",
        "learning": "stopped after 4 s",
        "train-vit": "its process ended with status -9",
    }
    [child] = [int(value) for _, measure, value, *_ in rows if measure == "Child"]
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_a_timed_stage_has_the_machine_to_itself(gpu_check):
    for is_roomy in False, True:
        groups = gpu_check.groups_after_preparation([], is_roomy)
        assert all([name] in groups for name in gpu_check.TIMED)


@pytest.mark.slow
def test_the_timed_stages_run_on_a_cpu(gpu_check, tmp_path):
    """They reach into the trainer and the filters, so a change there could break them unnoticed."""
    measures = importlib.import_module("gpu_measures")
    options = vars(gpu_check.parse_arguments(["--small", "--device=cpu", "--peak=1"]))
    rows = []
    for stage in "images", "compile-vit", *gpu_check.TIMED:
        rows += measures.STAGES[stage](measures.Check(stage, tmp_path, options))
    assert [row.stage for row in rows if row.verdict == "passed"] == ["curation", "features"]
    rates = [float(row.value.replace(",", "")) for row in rows if row.measure == "TFLOP/s"]
    assert len(rates) == 2
    assert min(rates) > 0
