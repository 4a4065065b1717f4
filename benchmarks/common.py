"""What the benchmarks share: where their inputs come from, and how results are printed."""

import os
from collections.abc import Iterable
from pathlib import Path

INPUTS = Path(__file__).parent / "inputs"  # made on first use, and not committed
THREADS = 2


def real_data() -> Path:
    folder = Path(os.environ.get("LEMON_TEST_DATA", ""))
    if not (folder / "videos/endoscopic").is_dir():
        raise SystemExit("The benchmarks use real footage. Set LEMON_TEST_DATA; docs/contributing.md describes it.")
    return folder


def print_header(*titles: str) -> None:
    print()
    print_row(titles)
    print_row(["---"] * len(titles))


def print_row(cells: Iterable[object]) -> None:
    """Rows are Markdown, ready for docs/performance.md."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
