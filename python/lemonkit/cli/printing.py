"""Prints results on stdout, as tables or as JSON."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from lemonkit.dataset import Dataset
    from lemonkit.dry_run import PlannedStage
    from lemonkit.evaluation import BenchmarkResult
    from lemonkit.pipeline import Outcome
    from lemonkit.runs import BestCheckpoint

MAX_FILES_LISTED = 40
FRAME_COUNTS = ("sampled", "kept", "selected")


def print_json(value: Any) -> None:
    """Print a value as JSON, with paths as text."""
    click.echo(json.dumps(value, indent=2, default=str))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print rows as a table. No cell is read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from lemonkit._io.progress import escape_unprintable

    table = Table(*(Column(escape_unprintable(title), overflow="fold") for title in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(escape_unprintable(str(cell)) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a row stays one line for grep
    console.print(table)


def print_stages(stages: Sequence["PlannedStage"], as_json: bool) -> None:
    """Print the stages of a dry run."""
    if as_json:
        print_json([vars(stage) for stage in stages])
        return
    rows = [[stage.name, "done" if stage.done else "to do", stage.detail] for stage in stages]
    print_table(["Stage", "State", ""], rows)


def dataset_summary(dataset: "Dataset") -> dict[str, Any]:
    """Return a data set's counts, its audit, and what became of each input file."""
    from lemonkit.dataset.audit import RandomAudit
    from lemonkit.dataset.schema import REPORT_FILE

    frame_counts = dataset.counts_by_video()
    no_frames = dict.fromkeys(FRAME_COUNTS, 0)
    reasons = dict(zip(dataset.videos["video"].to_pylist(), dataset.videos["reason"].to_pylist(), strict=True))
    files = []
    for source in dataset.sources.select(["path", "video", "case", "error"]).to_pylist():
        video = source["video"]
        files.append(source | {"rejected": reasons.get(video)} | frame_counts.get(video, no_frames))
    return {
        "path": dataset.path,
        **dataset.counts(),
        "cases": len(dataset.videos["case"].unique()),
        "report": dataset.path / REPORT_FILE,
        "audit": vars(RandomAudit(dataset).result()),
        "files": files,
    }


def print_dataset(dataset: "Dataset") -> None:
    """Print a table of a data set's input files, and its counts."""
    from lemonkit._io.progress import format_count

    summary = dataset_summary(dataset)
    _print_files(summary["files"])
    videos = f"{dataset.describe_files()} in {format_count(summary['cases'], 'case')}"
    counts = "{sampled:,} frames sampled, {kept:,} kept, {near_duplicates:,} near-duplicates, {selected:,} selected"
    click.echo(_describe_audit(summary["audit"]))
    click.echo(f"Record: {click.format_filename(summary['report'])}")
    click.echo(f"Data set: {click.format_filename(dataset.path)} ({videos}; {counts.format(**summary)})")


def _describe_audit(audit: dict[str, Any]) -> str:
    if not audit["checked"]:
        return "Audit: none yet; `lemon review` has one."
    interval = f"{audit['low']:.1%} to {audit['high']:.1%} (95% interval)"
    text = f"Audit: {audit['misses']:,} missed in {audit['checked']:,} frames; the miss rate is {interval}"
    if audit["dates"]:
        text += f"; on {', '.join(audit['dates'])}, by the reviewer {', '.join(audit['reviewers'])}"
    return f"{text}."


def _print_files(files: Sequence[dict[str, Any]]) -> None:
    """Print the first files of a summary, those with an error first. The old path of a moved file is left out."""
    from lemonkit.dataset import SOURCES_FILE, SourceStatus

    case_names = defaultdict[str, set[str]](set)  # a file that has moved keeps the case of its old path
    for file in files:
        if file["video"] and file["case"] != file["video"] and file["error"] != SourceStatus.WITHDRAWN:
            case_names[file["video"]].add(file["case"])

    videos_with_file = {file["video"] for file in files if not file["error"]}
    current = [file for file in files if not (file["error"] and file["video"] in videos_with_file)]
    listed = sorted(current, key=lambda file: not file["error"])[:MAX_FILES_LISTED]
    common_folder = os.path.commonpath([Path(file["path"]).parent for file in listed] or [Path()])
    rows = []
    for file in listed:
        path = Path(file["path"]).relative_to(common_folder)
        short_id = (file["video"] or "")[:8]
        cases = "" if file["error"] == SourceStatus.WITHDRAWN else ", ".join(sorted(case_names[file["video"]]))
        note = file["error"] or file["rejected"] or ""
        rows.append([path, short_id, cases, *(file[count] for count in FRAME_COUNTS), note])
    print_table(["File", "Video", "Case", "Sampled", "Kept", "Selected", "Note"], rows)
    unlisted = len(current) - len(listed)
    if unlisted:
        click.echo(f"The other {unlisted:,} files are in the private folder's {SOURCES_FILE}, and in --json.")


def print_benchmark(result: "BenchmarkResult") -> None:
    """Print a benchmark's protocol, its scores with their intervals, and the notes on them."""
    from lemonkit._io.progress import escape_unprintable

    click.echo(f"\n{result.benchmark}: {result.protocol}.")
    if result.cases_found:
        click.echo(escape_unprintable(result.cases_found))
    backbones = list(result.scores[0].backbones)
    header = ["Task", "Head", "Metric", "Chance level", *backbones]
    if len(backbones) == 2:
        header += ["Change", ""]
    rows = []
    for score in result.scores:
        row = [score.task, score.head, score.metric, f"{score.baseline:.3f}"]
        row += [estimate.text() for estimate in score.backbones.values()]
        if score.change:
            row += [score.change.text("+"), score.verdict]
        rows.append(row)
    print_table(header, rows)
    click.echo(result.caveat)
    click.echo(result.overlap)
    for score in result.scores:
        for figure in score.published:
            click.echo(figure.text())


def checkpoint_summary(best: "BestCheckpoint") -> dict[str, Any]:
    """Return which checkpoint became the backbone, and the candidates, for --json."""
    return {"chosen_step": best.chosen.step, "candidates": best.model_dump()["candidates"]}


def print_outcome(outcome: "Outcome", as_json: bool) -> None:
    """Print all that a whole run has made."""
    label_free = outcome.label_free
    benchmark = outcome.benchmark
    if as_json:
        print_json(
            {
                "dataset": dataset_summary(outcome.dataset),
                "backbone": outcome.backbone,
                "report": outcome.report,
                **checkpoint_summary(outcome.choice),
                "answer": outcome.answer.sentence,
                "warnings": list(outcome.answer.warnings),
                "label_free": label_free.model_dump() if label_free else None,
                "benchmark": benchmark.model_dump() if benchmark else None,
            }
        )
        return
    print_dataset(outcome.dataset)
    if label_free:
        print_table([f"On {label_free.frames} kept frames", *label_free.effective_rank], label_free.rows())
        click.echo(label_free.limits)
    if benchmark:
        print_benchmark(benchmark)
    click.echo(f"\n{outcome.choice.reason}")
    for line in outcome.answer.sentence, *outcome.answer.warnings:
        click.echo(line)
    click.echo(f"Backbone: {click.format_filename(outcome.backbone)}")
    click.echo(f"Report:   {click.format_filename(outcome.report)}")
