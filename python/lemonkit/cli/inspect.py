"""Defines `lemon inspect`."""

import dataclasses
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import lemonkit
from lemonkit.cli import options, printing

if TYPE_CHECKING:
    from lemon_core import VideoInfo
    from lemonkit.curation import InspectedFile, Inspection

GROUPINGS: dict[str, Callable[["VideoInfo"], str]] = {
    "Codec": lambda info: info.codec,
    "Size": lambda info: f"{info.width}x{info.height}",
    "Scan": lambda info: "interlaced" if info.interlaced else "progressive",
}
MAX_ROWS_PER_GROUPING = 12


@click.command("inspect")
@options.inputs
@click.option("--quick", is_flag=True, help="Trust the files' headers, and do not scan for damage or stereo.")
@click.option(
    "--storyboards",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Write a grid of 16 frames for each video here. They are not de-identified.",
)
@options.recipe(filters=True, trains=False)
@options.as_json
def command(inputs: tuple[Path, ...], as_json: bool, **arguments: Any) -> None:
    """Summarise a video archive, and estimate the cost of curating it.

    INPUTS are videos, images, or folders of them. Nothing is downloaded.
    """
    inspection = lemonkit.inspect(inputs, **arguments)
    if as_json:
        printing.print_json(dataclasses.asdict(inspection))
    else:
        _print_inspection(inspection)


def _print_inspection(inspection: "Inspection") -> None:
    from rich.filesize import decimal

    from lemonkit._io.progress import format_count

    files = inspection.files
    videos = [file.info for file in files if file.info and not file.copy_of]
    if videos:
        rows = [row for title in GROUPINGS for row in _grouped_rows(title, videos)]
        printing.print_table(["", "", "Videos", "Length"], rows)
    notes = [(file.path, _note_on(file)) for file in files if _note_on(file)]
    if notes:
        printing.print_table(["File", "Note"], notes)

    size = decimal(sum(file.bytes for file in files))
    copies = len([file for file in files if file.copy_of])
    unreadable = len([file for file in files if file.error])
    damaged = len([file for file in files if file.damage])
    damage = "damage not looked for" if inspection.quick else f"{damaged:,} damaged"
    contents = f"{format_count(len(videos), 'different video')}, {inspection.hours:,.2f} hours"
    faults = f"{copies:,} copied, {unreadable:,} unreadable, {damage}"
    click.echo(f"{format_count(len(files), 'file')}, {size}: {contents}; {faults}.")
    estimate = inspection.estimate
    if estimate:
        hardware = format_count(estimate.cores, "core")
        if estimate.device != "cpu":
            hardware += f" and {estimate.device}"
        click.echo(
            f"Curation samples about {estimate.frames:,} frames. Expect about {_format_duration(estimate.seconds)} "
            f"on {hardware}, and about {decimal(estimate.bytes)} of disk if all are kept."
        )


def _grouped_rows(title: str, videos: list["VideoInfo"]) -> list[tuple[str, str, int, str]]:
    """Return a row for each value of one of GROUPINGS, the longest footage first. Only the first has the title.

    If there are too many values, the last row sums up the rest.
    """
    durations: dict[str, list[float]] = {}
    for info in videos:
        durations.setdefault(GROUPINGS[title](info), []).append(info.duration)
    groups = sorted(durations.items(), key=lambda group: -sum(group[1]))
    if len(groups) > MAX_ROWS_PER_GROUPING:
        rest = groups[MAX_ROWS_PER_GROUPING - 1 :]
        rest_durations = [duration for _, group_durations in rest for duration in group_durations]
        groups = [*groups[: MAX_ROWS_PER_GROUPING - 1], (f"{len(rest):,} others", rest_durations)]

    rows: list[tuple[str, str, int, str]] = []
    for value, group_durations in groups:
        shown_title = "" if rows else title
        rows.append((shown_title, value, len(group_durations), _format_duration(sum(group_durations))))
    return rows


def _note_on(file: "InspectedFile") -> str:
    from lemonkit._io.video_decoding import describe_damage

    if file.error:
        return f"unreadable: {file.error}"
    if file.copy_of:
        return f"copy of {file.copy_of}"
    notes = []
    if file.stereo:
        notes.append(f"stereo, {file.stereo}: one eye is stored")
    if file.damage:
        notes.append(describe_damage(file.damage))
    return "; ".join(notes)


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
