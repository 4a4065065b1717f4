"""The choice of a device, on mock machines: a script stands for nvidia-smi, and a folder for the PCI bus."""

import pytest
import torch

import lemonkit
from commands import error_of, lemon
from lemonkit._nn import gpu_diagnosis
from lemonkit._nn.devices import choose_device, infers_in_bf16

MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
NO_DRIVER = "NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver."


class Machine:
    """Has no GPU, until a test gives it one."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch
        monkeypatch.setenv("PATH", str(folder))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(gpu_diagnosis, "PCI_DEVICES", folder / "pci")
        monkeypatch.setattr(gpu_diagnosis, "DRIVER_CONTROL_FILE", folder / "nvidiactl")
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def nvidia_smi(self, answer, exit_code=0):
        script = self.folder / "nvidia-smi"
        script.write_text(f"#!/bin/sh\necho '{answer}'\nexit {exit_code}\n")
        script.chmod(0o755)

    def pci_card(self, driver, vendor="0x10de", kind="0x030200"):
        card = self.folder / "pci/0000:01:00.0"
        card.mkdir(parents=True)
        (card / "vendor").write_text(f"{vendor}\n")
        (card / "class").write_text(f"{kind}\n")
        if driver:
            (self.folder / driver).mkdir()
            (card / "driver").symlink_to(self.folder / driver)

    def torch_finds(self, *capabilities, built_for="sm_75 sm_80 sm_90 sm_100"):
        def capability(device):
            return capabilities[device if isinstance(device, int) else device.index or 0]

        self.monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        self.monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        self.monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)
        self.monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        self.monkeypatch.setattr(torch.cuda, "get_device_name", lambda _index: "card")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


def assert_refused(cause):
    for name in "auto", "cuda", "cuda:0":
        with pytest.raises(lemonkit.LemonError, match=rf"{cause}.*give --device cpu"):
            choose_device(name)
    assert choose_device("cpu") == "cpu"


def test_an_old_driver_is_named_and_never_gives_the_cpus_settings(machine):
    machine.nvidia_smi("NVIDIA H100 80GB HBM3, 535.104.05")
    assert_refused("H100 80GB HBM3 has the driver 535.104.05, .* needs 580 or newer; update the driver")
    assert "needs 580 or newer" in error_of("recipe", "show")
    assert 'device = "cpu"' in lemon("recipe", "show", "--device", "cpu").stdout


def test_a_torch_without_cuda_is_named(machine, monkeypatch):
    machine.nvidia_smi("NVIDIA L4, 580.65")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert_refused("built without CUDA, so it cannot use the NVIDIA L4")


def test_a_gpu_that_is_not_there_is_no_way_to_ask_for_the_cpu(machine, monkeypatch):
    machine.nvidia_smi("NVIDIA L4, 580.65")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert_refused("check that CUDA_VISIBLE_DEVICES=7 names a GPU")


def test_a_broken_driver_is_named(machine):
    machine.nvidia_smi(MISMATCH, exit_code=18)
    gpu_diagnosis.DRIVER_CONTROL_FILE.touch()
    assert_refused(MISMATCH)


@pytest.mark.parametrize("driver", [None, "nouveau"])
@pytest.mark.parametrize("has_tools", [False, True])
def test_a_card_without_a_driver_is_named(machine, driver, has_tools):
    machine.pci_card(driver)
    if has_tools:
        machine.nvidia_smi(NO_DRIVER, exit_code=9)
    assert_refused("0000:01:00.0 has no driver")


@pytest.mark.parametrize("visible", ["", "-1", "NoDevFiles"])
def test_hidden_gpus_give_the_cpu(machine, monkeypatch, visible):
    machine.nvidia_smi("NVIDIA L4, 470.1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_device("auto") == "cpu"


def test_a_job_that_is_given_no_gpu_gets_the_cpu(machine):
    machine.pci_card("nvidia")
    assert choose_device("auto") == "cpu", "in a container"
    machine.nvidia_smi(NO_DRIVER, exit_code=9)
    assert choose_device("auto") == "cpu", "in a container that has NVIDIA's tools"
    machine.nvidia_smi("No devices were found", exit_code=6)
    gpu_diagnosis.DRIVER_CONTROL_FILE.touch()
    assert choose_device("auto") == "cpu", "under a scheduler"
    with pytest.raises(lemonkit.LemonError, match=r"no device 'cuda' here; choose from auto, cpu$"):
        choose_device("cuda")


@pytest.mark.parametrize("card", [{"vendor": "0x8086"}, {"kind": "0x040300"}])
def test_other_cards_need_no_driver(machine, card):
    machine.pci_card(None, **card)
    assert choose_device("auto") == "cpu"


def test_only_the_card_without_kernels_is_refused(machine):
    machine.torch_finds((7, 0), (8, 9), (12, 0))
    assert_refused("capability 7.0, .* only for 7.5, 8.0, 9.0, 10.0; install a build of torch for CUDA 12.6")
    assert choose_device("cuda:1") == "cuda:1"
    with pytest.raises(lemonkit.LemonError, match="for a newer CUDA"):
        choose_device("cuda:2")
    machine.torch_finds((12, 0), built_for="sm_80 sm_90a compute_90")
    assert choose_device("auto") == "cuda"


def test_inference_is_in_bf16_on_the_gpus_that_have_it(machine):
    machine.torch_finds((7, 5), (9, 0))
    assert [infers_in_bf16("auto", device) for device in ("cpu", "cuda:0", "cuda:1")] == [False, False, True]
    assert not infers_in_bf16("fp32", "cuda:1")
    assert infers_in_bf16("bf16", "cpu")
