"""Curation on Ray clusters that the tests start on loopback. Their GPUs are only declared, and never used."""

import ipaddress
import os
import signal
import socket
import subprocess
import tomllib
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

import psutil
import pytest

import lemonkit
from commands import LEMON, error_of
from lemonkit.curation import ExecutionOptions
from lemonkit.curation import curate as stages
from lemonkit.curation.executors import ray_cluster
from lemonkit.curation.executors.ray import RayExecutor, plan_workers
from lemonkit.curation.executors.ray_cluster import private_cluster
from lemonkit.errors import LemonError
from saboteur import wait_for
from small_data_sets import LIGHT, SETTINGS
from workers import describe_worker

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(saboteur):
    from ray.cluster_utils import Cluster

    resources = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20}
    with private_cluster():
        cluster = Cluster()
        try:
            cluster.add_node(include_dashboard=False, **resources)
            cluster.add_node(**resources)
            yield cluster
        finally:
            cluster.shutdown()


def assert_cluster_is_private():
    """Check that the processes which this one has started listen on loopback alone, and include no API server."""
    commands = []
    addresses = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Ray's processes come and go
            commands.append(" ".join(process.cmdline()))
            for connection in process.net_connections():
                if connection.status == "LISTEN":
                    addresses.append(ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:")))
    assert addresses
    assert all(address.is_loopback for address in addresses)
    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)


def test_nothing_is_lost_or_repeated_when_a_worker_a_node_and_the_driver_die(
    good_clips, assert_bad_clips_are_set_aside, saboteur, cluster, tmp_path
):
    output = tmp_path / "out"
    on_ray = ["--executor", "ray", "--set", f"execution.address={cluster.address}"]
    saboteur.hold("a", "b", "c", "d")
    with subprocess.Popen([*LEMON, "curate", *good_clips, "-o", output, *on_ray, *LIGHT]) as driver:
        try:
            wait_for(lambda: len(saboteur.decodes()) == 2, driver)
            assert_cluster_is_private()

            _, first_worker = saboteur.decodes()[0]
            os.kill(first_worker, signal.SIGKILL)
            wait_for(lambda: len(saboteur.decodes()) == 3, driver)
            cluster.remove_node(*cluster.worker_nodes, allow_graceful=False)

            # The videos that have begun may finish, and the driver dies while it waits for the others.
            released = set(saboteur.decoded_names())
            held = {"a", "b", "c", "d"} - released
            saboteur.hold(*held)
            wait_for(lambda: any(output.glob("videos/*/frames-*")), driver)
            wait_for(lambda: held & set(saboteur.decoded_names()), driver)
        finally:
            driver.kill()
    saboteur.hold()

    decodes_before = len(saboteur.decodes())
    analysed = {step.parent.name for step in tmp_path.glob("out.private/videos/*/analysis-*")}
    assert analysed
    assert_bad_clips_are_set_aside(output, *on_ray)
    ids = {Path(row["path"]).stem: row["video"] for row in lemonkit.open_dataset(output).sources.to_pylist()}
    decoded_again = {ids[name] for name in saboteur.decoded_names()[decodes_before:]}
    assert decoded_again
    assert decoded_again.isdisjoint(analysed)


def test_a_cluster_that_is_not_there_is_refused_at_once(archive, tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        _, port = not_listening.getsockname()
        on_ray = ["--executor=ray", "--set", f"execution.address=127.0.0.1:{port}"]
        assert "no Ray cluster to join" in error_of("curate", archive / "a.mp4", "-o", tmp_path, *on_ray, *LIGHT)


@pytest.mark.parametrize(
    ("options", "device", "free_gpus", "workers", "gpus", "gpu_fraction"),
    [
        ({}, "auto", 0, 32, 0, 0),
        ({}, "auto", 2, 8, 2, 0.25),
        ({}, "cpu", 2, 32, 0, 0),
        ({"gpus": 0}, "cuda", 2, 32, 0, 0),
        ({"gpus": 1}, "cuda", 2, 4, 1, 0.25),
        ({"workers": 5}, "cuda", 2, 5, 2, 0.3333),
        ({"workers": 1}, "cuda", 2, 1, 1, 1),
    ],
)
def test_the_device_and_the_options_decide_the_workers(options, device, free_gpus, workers, gpus, gpu_fraction):
    plan = plan_workers(ExecutionOptions(**options), device, 32, free_gpus)
    assert (plan.workers, plan.gpus, plan.gpu_fraction) == (workers, gpus, gpu_fraction)


def test_cuda_is_refused_on_a_cluster_with_no_free_gpu():
    with pytest.raises(LemonError, match="no free GPU"):
        plan_workers(ExecutionOptions(), "cuda", 32, 0)


@pytest.fixture
def workers_import_tests(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


def workers_for(settings, count):
    """Return the workers that run some tasks, on the executor that a command with these settings would have."""
    recipe = lemonkit.load_recipe(settings=SETTINGS | {"execution.executor": "ray"} | settings)
    with closing(stages._create_executor(recipe.execution, recipe.curation(), recipe.device, None)) as executor:
        futures = [executor.submit(describe_worker) for _ in range(count)]
        return {future.result() for future in futures}


@pytest.mark.usefixtures("workers_import_tests")
def test_a_clusters_gpus_run_all_models_unless_the_device_is_the_cpu(monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with private_cluster():
        cluster = Cluster()
        try:
            cluster.add_node(include_dashboard=False, num_cpus=1, num_gpus=1, object_store_memory=80 << 20)
            address = {"execution.address": cluster.address}
            [by_default] = workers_for(address, count=2)
            [on_cpu] = workers_for(address | {"device": "cpu"}, count=1)
        finally:
            cluster.shutdown()
    assert (by_default.devices, by_default.visible_gpus) == (("cuda",), "0")
    assert on_cpu.devices == ("cpu",)


def test_a_node_that_lacks_a_plugin_stops_the_command(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    curation = lemonkit.load_recipe(settings=SETTINGS).curation()
    with closing(RayExecutor(ExecutionOptions(workers=1), curation, "cpu")) as executor:
        executor._pickled_curation = b"cabsent_plugin\nFilter\n."  # a class of a module that is not installed
        with pytest.raises(LemonError, match=r"cannot start a worker.*No module named 'absent_plugin'"):
            executor.submit(describe_worker).result()


@pytest.mark.usefixtures("workers_import_tests")
def test_the_private_cluster_is_private_and_keeps_to_the_gpu_that_is_named(monkeypatch):
    curation = lemonkit.load_recipe(settings=SETTINGS).curation()
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    monkeypatch.setattr(ray_cluster, "choose_device", lambda name: name)
    with closing(RayExecutor(ExecutionOptions(workers=1), curation, "cuda:1")) as executor:
        worker = executor.submit(describe_worker).result()
        assert_cluster_is_private()
    assert (worker.devices, worker.visible_gpus) == (("cuda",), "6")


def test_the_address_local_is_the_private_cluster(monkeypatch):
    """Nothing is started here. Left to Ray, that address would start a cluster that is not private."""

    def refuse_to_start(device):
        raise LemonError(f"a private cluster on {device}")

    monkeypatch.setattr("lemonkit.curation.executors.ray.start_private_cluster", refuse_to_start)
    monkeypatch.setattr("lemonkit.curation.executors.ray.join_cluster", pytest.fail)
    curation = lemonkit.load_recipe(settings=SETTINGS).curation()
    with pytest.raises(LemonError, match="a private cluster on cpu"):
        RayExecutor(ExecutionOptions(address="local"), curation, "cpu").submit(describe_worker)


def test_one_gpu_cannot_be_named_on_a_users_cluster():
    curation = lemonkit.load_recipe(settings=SETTINGS).curation()
    with pytest.raises(LemonError, match="Ray chooses the GPUs"):
        RayExecutor(ExecutionOptions(address="127.0.0.1"), curation, "cuda:1").submit(describe_worker)


def test_no_private_cluster_starts_under_an_untested_release(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: f"{ray_cluster.TESTED_RAY}0.0")
    with pytest.raises(LemonError, match="a private cluster needs Ray"), private_cluster():
        pass


def test_the_extra_installs_the_tested_release():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    major, minor = ray_cluster.TESTED_RAY.split(".")
    assert project["optional-dependencies"]["ray"] == [f"ray>={major}.{minor},<{major}.{int(minor) + 1}"]
