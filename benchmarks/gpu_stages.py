"""Runs one stage of gpu_check.py, which starts this file for each. A stage yields its rows as it finds them."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from gpu_check import Row


def rows_of(stage: str, scratch: Path, options: dict) -> Iterator[Row]:
    """Run a stage. The first must not import lemonkit, whose dependencies it looks for."""
    if stage == "machine":
        from gpu_machine import describe_machine

        return describe_machine(options["device"], options["small"], scratch)

    from gpu_measures import STAGES, Check

    return STAGES[stage](Check(stage, scratch, options))


if __name__ == "__main__":
    _, name, folder, options_as_json = sys.argv
    for row in rows_of(name, Path(folder), json.loads(options_as_json)):
        row.append_to(Path(folder))
