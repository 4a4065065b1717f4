"""Installs the last release beside this checkout, so that a benchmark can time both."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from common import INPUTS

RELEASE = "a60eb78"
REPOSITORY = Path(__file__).parents[1]


def release_command() -> list[str | Path]:
    """Return the release's `lemon` command. On first use it is built, with its locked dependencies."""
    checkout = INPUTS / f"release-{RELEASE}"
    lemon = checkout / ".venv/bin/lemon"
    if not lemon.exists():
        checkout.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True, check=True)
        subprocess.run(["tar", "--extract"], input=archive.stdout, cwd=checkout, check=True)
        subprocess.run(["make", "setup", f"PYTHON={sys.executable}"], cwd=checkout, stdout=sys.stderr, check=True)
    return [lemon]


def curate_with_release(inputs: Sequence[Path], dataset: Path) -> None:
    """Write a data set of format 2 with the release. Only its files matter, so no filter or real embedder runs."""
    quick = ["--set", "curate.filters=[]", "--set", "curate.embedder=random:test_convnext"]
    subprocess.run([*release_command(), "curate", *inputs, "-o", dataset, *quick], capture_output=True, check=True)
