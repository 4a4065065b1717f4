"""Finds out why torch cannot use a machine's NVIDIA GPU. Each cause is worded with its remedy."""

import os
import re
import shutil
import subprocess
import warnings
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
DRIVER_CONTROL_FILE = Path("/dev/nvidiactl")  # a container that has no GPU lacks it
_OTHER_DRIVER_FILES = (Path("/dev/dxg"), Path("/dev/kfd"), Path("/dev/nvmap"))  # of WSL, ROCm and Jetson
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_NO_DEVICES = "No devices were found"
_NVIDIA_SMI_SECONDS = 60
_OLDEST_DRIVER_BY_CUDA = {12: 525, 13: 580}


def has_gpu_driver() -> bool:
    """Tell whether this machine has a driver through which torch could find a GPU."""
    has_device_file = any(file.exists() for file in (DRIVER_CONTROL_FILE, *_OTHER_DRIVER_FILES))
    return has_device_file or bool(shutil.which("nvidia-smi"))


def why_cuda_is_unavailable() -> str | None:
    """Return why torch finds no GPU, or None if this job has none to find."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    # Users hide the GPUs with the first two values, and Slurm with the third.
    if visible is not None and visible.strip() in ("", "-1", "NoDevFiles"):
        return None
    if not shutil.which("nvidia-smi"):
        return _missing_driver()

    # Unlike the PCI bus, nvidia-smi shows only the GPUs that a scheduler or a container gives this job.
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_NVIDIA_SMI_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return "the NVIDIA driver does not answer nvidia-smi; restart the machine"
    first_line = (answer.stdout + answer.stderr).strip().partition("\n")[0]
    if first_line.startswith(_NO_DEVICES):
        return None
    if answer.returncode == 0:
        card, _, driver = first_line.rpartition(", ")
        return _mismatch_with_torch(card, driver, visible) if card else None
    if DRIVER_CONTROL_FILE.exists():
        return f'nvidia-smi fails with "{first_line}"; mend the NVIDIA driver, which after an update needs a restart'
    return _missing_driver()


def why_gpu_has_no_kernels(index: int) -> str | None:
    """Return why this build of torch cannot compute on a GPU that it finds, or None if it can."""
    import torch

    built_for = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not built_for:  # a build for AMD's GPUs
        return None
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same, and goes on
        major, minor = torch.cuda.get_device_capability(index)
    capability = 10 * major + minor
    for kind, number in built_for:
        # Machine code runs on later cards of its generation, and PTX on all later cards.
        if int(number) <= capability and (kind == "compute" or int(number) // 10 == major):
            return None
    supported = sorted({int(number) for _, number in built_for})
    remedy = "a build of torch for CUDA 12.6" if capability < supported[0] else "a build of torch for a newer CUDA"
    return (
        f"the {torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, and torch "
        f"{torch.__version__} has kernels only for {', '.join(str(number / 10) for number in supported)}; "
        f"install {remedy}"
    )


def _mismatch_with_torch(card: str, driver: str, visible: str | None) -> str:
    """Say why torch does not find a card whose driver works."""
    import torch

    if torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA, so it cannot use the {card}; install a CUDA build"
    oldest_driver = _OLDEST_DRIVER_BY_CUDA.get(int(torch.version.cuda.partition(".")[0]), 0)
    driver_major = driver.partition(".")[0]
    if driver_major.isdigit() and int(driver_major) < oldest_driver:
        return (
            f"the {card} has the driver {driver}, and torch {torch.__version__} needs {oldest_driver} or newer; "
            "update the driver, or install a build of torch for an older CUDA"
        )
    problem = f"torch {torch.__version__} cannot start CUDA on the {card}, with the driver {driver}"
    if visible is not None:
        return f"{problem}; check that CUDA_VISIBLE_DEVICES={visible} names a GPU that `nvidia-smi -L` lists"
    return f'{problem}; `python -c "import torch; torch.cuda.init()"` prints the reason'


def _missing_driver() -> str | None:
    """Name an NVIDIA card that has no driver for CUDA. One with a driver is being kept from this job on purpose."""
    for device in sorted(PCI_DEVICES.glob("*")):
        is_nvidia = (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
        is_gpu = (device / "class").read_text().startswith(_DISPLAY_CLASS)
        driver = device / "driver"
        if is_nvidia and is_gpu and (not driver.exists() or driver.resolve().name == "nouveau"):
            return f"the NVIDIA GPU at PCI address {device.name} has no driver for CUDA; install NVIDIA's"
    return None
