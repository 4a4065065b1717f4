"""Curation in this process and in worker processes, while decoders, workers and the command itself die."""

import os
import signal
import subprocess
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
import torch

import lemonkit
from commands import LEMON, error_of, kill_once, lemon
from lemonkit.curation import ExecutionOptions
from lemonkit.curation.executors import local
from saboteur import FAILURES, wait_for
from small_data_sets import LIGHT, SETTINGS
from workers import describe_worker

pytestmark = pytest.mark.slow


def test_a_video_that_crashes_or_hangs_the_decoder_is_set_aside(assert_bad_clips_are_set_aside, tmp_path):
    assert_bad_clips_are_set_aside(tmp_path / "out")


@pytest.mark.usefixtures("saboteur")
def test_embedding_a_video_that_crashes_the_decoder_names_it(archive, tmp_path):
    error = error_of("embed", "random:test_vit", archive / "crash.mp4", "-o", tmp_path / "out")
    assert f"crash.mp4: {FAILURES['crash']}" in error


def test_a_killed_command_resumes_to_the_same_data_set(good_clips, assert_as_expected, saboteur, tmp_path):
    output = tmp_path / "out"
    arguments = ["curate", *good_clips, "-o", output, *LIGHT]
    saboteur.hold("d")
    kill_once(lambda: len(saboteur.decodes()) >= 2 or "d" in saboteur.decoded_names(), *arguments)
    saboteur.hold()
    assert "unfinished" in error_of("pretrain", output, "-o", tmp_path / "run")
    lemon(*arguments)
    assert_as_expected(output)


def test_workers_make_the_same_data_set_though_one_is_killed(good_clips, assert_as_expected, saboteur, tmp_path):
    saboteur.hold("b")
    with subprocess.Popen([*LEMON, "curate", *good_clips, "-o", tmp_path / "out", "--workers", "2", *LIGHT]) as command:
        try:
            wait_for(lambda: {"b", "d"} <= set(saboteur.decoded_names()), command)
            os.kill(dict(saboteur.decodes())["b"], signal.SIGKILL)
        finally:
            saboteur.hold()
    assert command.returncode == 0
    assert sorted(saboteur.decoded_names()) == ["a", "b", "b", "c", "d"]
    assert_as_expected(tmp_path / "out")
    assert not any(psutil.pid_exists(worker) for _, worker in saboteur.decodes())


@pytest.mark.parametrize(
    ("device", "gpus", "gibibytes", "cores", "files", "expected"),
    [
        ("cuda", 2, 80, 8, 100, [0, 1, 0, 1]),
        ("cuda", 4, 80, 2, 100, [0, 1, 2, 3]),
        ("cuda", 4, 80, 64, 3, [0, 1, 2]),
        ("cuda", 1, 80, 64, 100, [0] * 8),
        ("cuda", 2, 8, 64, 100, [0, 1, 0, 1]),
        ("cuda:2", 4, 80, 6, 100, [2, 2, 2]),
    ],
)
def test_workers_are_dealt_out_over_the_gpus(monkeypatch, device, gpus, gibibytes, cores, files, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gibibytes << 30))
    monkeypatch.setattr(local, "choose_device", lambda name: name)
    monkeypatch.setattr(local, "SubprocessExecutor", lambda _curation, devices, **_: devices)
    assert local.local_executor(ExecutionOptions(), None, device, files) == [f"cuda:{index}" for index in expected]


def test_a_worker_keeps_all_of_its_models_on_its_own_device():
    curation = lemonkit.load_recipe(settings=SETTINGS).curation()
    with closing(local.SubprocessExecutor(curation, ["cpu:0", "cpu:1"], threads_per_worker=1)) as executor:
        futures = [executor.submit(describe_worker) for _ in range(6)]
        workers = {future.result() for future in futures}
    assert sorted(worker.devices for worker in workers) == [("cpu:0",), ("cpu:1",)]
