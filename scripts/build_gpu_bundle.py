"""Packs what a GPU server with a usual PyTorch image and no network needs for `make gpu-check`. See docs/gpu.md.

python scripts/build_gpu_bundle.py [--python-version 3.12] [--add PACKAGE]...
"""

import argparse
import platform
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from build_wheel import ROOT, build_wheel, output_of

NAME = "lemonkit-gpu"
MAX_BYTES = 60_000_000
# The dependencies that such an image lacks, or may have in too old a release.
PACKAGES = """
    annotated-types blinker click cloudpickle et-xmlfile execnet faiss-cpu filelock flask itsdangerous lazy-loader
    natsort openpyxl pluggy protobuf pycocotools pydantic pydantic-core pydicom pytest-xdist rich timm tomli-w
    typing-extensions typing-inspection werkzeug xxhash
""".split()  # noqa: SIM905 (a list would take a line for each)
FILES = [
    "LICENSE",
    "Makefile",
    "benchmarks/common.py",
    "benchmarks/gpu*.py",
    "conftest.py",
    "docs/gpu.md",
    "pyproject.toml",
    "tests/*.py",
    "tests/cuda/*.py",
    "tests/formats/*.tar.xz",
]
PLATFORMS = ("manylinux_2_28", "manylinux2014")


def download_wheels(packages: Sequence[str], python_version: str, folder: Path) -> None:
    """Download each package's wheel, in the release that the lock file names, without its dependencies."""
    options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python_version}"]
    options += [f"--platform={name}_{platform.machine()}" for name in PLATFORMS]
    options += [f"--constraint={ROOT / 'requirements.lock'}", f"--dest={folder}"]
    output_of(sys.executable, "-m", "pip", "download", *options, *packages)


def copy_the_check(bundle: Path) -> None:
    """Copy the check's scripts, and the CUDA tests with all that they need."""
    for pattern in FILES:
        files = list(ROOT.glob(pattern))
        if not files:
            sys.exit(f"{ROOT} has no {pattern}")
        for file in files:
            copy = bundle / file.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


def main() -> None:
    """Write dist/lemonkit-gpu.tar.gz, and fail if it is too large."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python-version", default="3.12", help="the server's")
    parser.add_argument("--add", action="append", default=[], metavar="PACKAGE", help="another that the server lacks")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        wheels = scratch / NAME / "wheels"
        download_wheels([*PACKAGES, *arguments.add], arguments.python_version, wheels)
        build_wheel(scratch / "build", ["--no-default-features"], wheels)
        copy_the_check(scratch / NAME)
        archive = Path(shutil.make_archive(str(ROOT / "dist" / NAME), "gztar", scratch, NAME))

    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.1f} MB")
    if size > MAX_BYTES and not arguments.add:
        sys.exit(f"That is over {MAX_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
