"""The acceptance run for a new GPU server: tests and timings, in one table. See docs/gpu.md.

Each stage runs in a separate process with a time limit, so a crash or a hang does not stop the other stages. This file
needs nothing but Python, and the stages are in gpu_stages.py.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

STAGE_COMMAND = [sys.executable, str(Path(__file__).with_name("gpu_stages.py"))]
# Each stage's time limit, in seconds.
LIMITS = {
    "machine": 60,
    "images": 120,
    "tests": 300,
    "learning": 240,
    "compile-vit": 240,
    "compile-convnext": 240,
    "train-vit": 240,
    "train-convnext": 300,
    "models": 90,
    "curation": 120,
    "features": 90,
}
PREPARATION = ("machine", "images")  # the others need these
COMPILING = ("compile-vit", "compile-convnext")  # a head start: they only fill torch.compile's cache
UNTIMED = ("tests", "learning", *COMPILING)  # these can share a large GPU
TIMED = ("train-vit", "train-convnext", "models", "curation", "features")
ROOMY_MARKER = "roomy"  # a file by which the stage "machine" says that the untimed stages fit side by side
MAX_SECONDS = 8 * 60
FAILED = "FAILED"
MAX_CAUSE_LENGTH = 300


@dataclass(frozen=True)
class Row:
    """A row of the table. Its verdict is "passed" or FAILED for a check, and "met" or "missed" for an aim."""

    stage: str
    measure: str
    value: str
    aim: str = ""
    verdict: str = ""

    def append_to(self, scratch: Path) -> None:
        """Hand the row to the table at once, so that it outlasts its stage."""
        with rows_file(scratch, self.stage).open("a") as file:
            print(json.dumps(asdict(self)), file=file)


def rows_file(scratch: Path, stage: str) -> Path:
    """Return the file of a stage's rows."""
    return scratch / f"{stage}.jsonl"


class RunningStage:
    """A stage's process, with all that it starts."""

    def __init__(self, name: str, arguments: argparse.Namespace, scratch: Path) -> None:
        self.name = name
        self._scratch = scratch
        self._log = arguments.output / f"{name}.log"
        self._limit = LIMITS[name] * arguments.patience
        self._start = time.monotonic()
        rows_file(scratch, name).touch()
        command = [*STAGE_COMMAND, name, str(scratch), json.dumps(vars(arguments), default=str)]
        # With TMPDIR, what a killed stage leaves is deleted too, and every check compiles from nothing.
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "TMPDIR": str(scratch)}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
            )

    def rows_if_over(self) -> list[Row] | None:
        """Return the stage's rows if it has ended or is out of time, with one more if it has failed."""
        seconds = time.monotonic() - self._start
        status = self._process.poll()
        if status is None and seconds < self._limit:
            return None
        self.kill()
        print(f"{self.name}: {seconds:.0f} s", file=sys.stderr, flush=True)
        rows = [Row(**json.loads(line)) for line in rows_file(self._scratch, self.name).read_text().splitlines()]
        if status != 0:
            # A head start may fail for want of the memory that it shares. A real fault shows in the timed stage.
            verdict = "" if self.name in COMPILING else FAILED
            rows.append(Row(self.name, f"See {self._log.name}", self._cause(status), "", verdict))
        return rows

    def kill(self) -> None:
        """End the process and those that it has started."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # it may be stuck in the GPU's driver
            self._process.wait(5)

    def _cause(self, status: int | None) -> str:
        if status is None:
            return f"stopped after {self._limit:.0f} s"
        lines = self._log.read_text(errors="replace").strip().splitlines()
        if status < 0 or not lines:
            return f"its process ended with status {status}"
        return lines[-1][:MAX_CAUSE_LENGTH]


def run_together(names: Sequence[str], arguments: argparse.Namespace, scratch: Path) -> list[Row]:
    """Run stages side by side, and return their rows in order."""
    running = [RunningStage(name, arguments, scratch) for name in names]
    rows_by_stage: dict[str, list[Row]] = {}
    try:
        while running:
            time.sleep(0.1)
            for stage in list(running):
                rows = stage.rows_if_over()
                if rows is not None:
                    rows_by_stage[stage.name] = rows
                    running.remove(stage)
    finally:
        for stage in running:
            stage.kill()
    return [row for name in names for row in rows_by_stage[name]]


def groups_after_preparation(only: Sequence[str], is_roomy: bool) -> list[list[str]]:
    """Return the groups of stages that run side by side. A timed stage is always alone."""
    untimed = [name for name in UNTIMED if not only or name in only]
    timed = [name for name in TIMED if not only or name in only]
    if is_roomy:
        return [untimed, *([name] for name in timed)]
    return [[name] for name in [*untimed, *timed] if name not in COMPILING]


def write_table(rows: Sequence[Row], folder: Path) -> str:
    """Write the rows as a Markdown table, and return it."""
    lines = ["| Stage | Measure | Value | Aim | Verdict |", "|---|---|---|---|---|"]
    for row in rows:
        cells = [cell.replace("|", "/") for cell in asdict(row).values()]
        lines.append(f"| {' | '.join(cells)} |")
    table = "\n".join(lines) + "\n"
    unfinished = folder / "table.partial"
    unfinished.write_text(table)
    unfinished.replace(folder / "table.md")
    return table


def run_check(arguments: argparse.Namespace, scratch: Path) -> list[Row]:
    """Run the stages, and write the table anew after each."""
    start = time.monotonic()
    rows: list[Row] = []
    write_table(rows, arguments.output)

    def run(names: Sequence[str]) -> None:
        rows.extend(run_together(names, arguments, scratch))
        write_table(rows, arguments.output)

    run(["machine"])
    if any(row.verdict == FAILED for row in rows):
        return rows  # every other stage would fail for the same cause
    run(["images"])
    for group in groups_after_preparation(arguments.only, (scratch / ROOMY_MARKER).exists()):
        run(group)

    seconds = time.monotonic() - start
    aim = verdict = ""
    if not arguments.small and not arguments.only:
        aim = f"under {MAX_SECONDS} on an H100"
        verdict = "met" if seconds < MAX_SECONDS else "missed"
    return [*rows, Row("all", "Seconds", f"{seconds:.0f}", aim, verdict)]


def parse_arguments(command_line: Sequence[str]) -> argparse.Namespace:
    """Read the options, which every stage gets too."""
    stages = [name for name in LIMITS if name not in (*PREPARATION, *COMPILING)]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("gpu-check"), help="the folder for the table and the logs")
    parser.add_argument("--device", default="cuda", help="cuda (the default), or cpu for a rehearsal")
    parser.add_argument("--small", action="store_true", help="tiny models and few images, for a rehearsal")
    parser.add_argument("--images", type=Path, help="a folder of images to time with, in place of synthetic ones")
    parser.add_argument("--only", action="append", default=[], choices=stages, help="a stage to run; may be repeated")
    parser.add_argument("--peak", type=float, help="the GPU's dense bf16 peak in TFLOP/s, if it is not a known one")
    parser.add_argument("--patience", type=float, default=1, help="a factor for all time limits")
    parser.add_argument("--learning-rate", type=float, help="of the stage 'learning', which must fail at 0")
    arguments = parser.parse_args(command_line)
    if arguments.device not in ("cuda", "cpu"):
        parser.error("--device is cuda or cpu; choose among GPUs with CUDA_VISIBLE_DEVICES")
    if arguments.images and not arguments.images.is_dir():
        parser.error(f"{arguments.images}: no such folder")
    return arguments


def main(command_line: Sequence[str]) -> int:
    """Run the check, print the table, and return 1 if anything has failed. A missed aim is no failure."""
    arguments = parse_arguments(command_line)
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as scratch:
        rows = run_check(arguments, Path(scratch))
    print(write_table(rows, arguments.output))
    print(f"The table and the stages' logs are in {arguments.output}.")
    return int(any(row.verdict == FAILED for row in rows))


if __name__ == "__main__":
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, lambda *_: sys.exit("stopped"))  # so that the stages are ended too
    sys.exit(main(sys.argv[1:]))
