"""The first stage of gpu_check.py: what the machine has, and whether lemonkit can run on it.

It imports lemonkit only once it has found its dependencies, so that it can name all that are missing.
"""

import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from gpu_check import FAILED, ROOMY_MARKER, Row

# What the untimed stages need to run side by side:
ROOMY_GIBIBYTES = 70
ROOMY_CORES = 12


def unmet_requirements() -> Iterator[str]:
    """Name each dependency of lemonkit and of the tests that is missing or too old."""
    try:
        dependencies = metadata.requires("lemonkit")
    except metadata.PackageNotFoundError:
        yield "lemonkit is not installed; run the check in the bundle that `make gpu-bundle` packs"
        return
    for text in [*dependencies, "pytest", "pytest-xdist"]:
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            yield f"{requirement} is missing"
            continue
        if not requirement.specifier.contains(version, prereleases=True):
            yield f"{requirement} is at {version}"


def describe_machine(device: str, is_small: bool, scratch: Path) -> Iterator[Row]:
    """Yield rows on the packages, the processor and the GPUs. Raise if the device cannot be used."""
    unmet = list(unmet_requirements())
    if unmet:
        yield Row("machine", "Packages", "; ".join(unmet), "", FAILED)
        return

    import torch

    from lemonkit._nn.devices import choose_device

    versions = f"lemonkit {metadata.version('lemonkit')}, Python {platform.python_version()}, torch {torch.__version__}"
    yield Row("machine", "Packages", versions, "", "passed")
    cores = len(os.sched_getaffinity(0))
    yield Row("machine", "Cores", str(cores))
    if is_small:
        yield Row("machine", "Size", "a rehearsal with tiny models, whose timings say nothing")
    if choose_device(device) == "cpu":
        yield Row("machine", "GPUs", "none is used")
        return

    gpus = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    yield Row("machine", "GPUs", "; ".join(f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB" for gpu in gpus))
    compiler = shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")
    yield Row("machine", "C compiler, for torch.compile", compiler or "none")
    if gpus[0].total_memory >= ROOMY_GIBIBYTES << 30 and cores >= ROOMY_CORES:
        (scratch / ROOMY_MARKER).touch()
