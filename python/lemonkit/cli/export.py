"""Defines `lemon export`."""

from typing import Any

import click

import lemonkit
from lemonkit._io.progress import format_count
from lemonkit.cli import options, printing


@click.command("export")
@options.dataset
@click.option("--images", metavar="DIR", help="Write the frames here as JPEGs, with a table that lists them.")
@click.option("--videos", metavar="DIR", help="Write trimmed, masked videos here, with annotations in LEMON's format.")
@click.option("--dataset", "as_dataset", metavar="DIR", help="Write a data set here, for training elsewhere.")
@options.subset
@click.option("--selected", is_flag=True, help="Export only the frames that are selected for training.")
@click.option("--frames", metavar="FILE", help="Export only the frames that this table lists by video and time.")
@click.option(
    "--clip-seconds",
    type=float,
    default=5.0,
    show_default=True,
    help="With --selected or --frames, --videos writes clips that extend this many seconds on each side of a frame.",
)
@click.option(
    "--every",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="With --videos, the filters check one frame in this many.",
)
@click.option(
    "--include-unmasked",
    is_flag=True,
    help="Also export videos that a filter has never run on. They may not be de-identified.",
)
@options.device
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Export a data set, or a part of it, for sharing.

    Give one or more of --images, --videos and --dataset. Each folder also gets a record, report.html,
    of what curation removed. Running the command again updates the folder, and deletes what has since
    been rejected or withdrawn, or no longer meets the conditions.
    """
    exports = lemonkit.export(**arguments)
    if as_json:
        printing.print_json([vars(export) | {"record": export.record} for export in exports])
        return
    for export in exports:
        counts = f"{format_count(export.frames, 'frame')} of {format_count(export.videos, 'video')}"
        if export.skipped:
            counts += f"; {len(export.skipped):,} skipped"
        if export.removed:
            counts += f"; {export.removed:,} removed"
        click.echo(f"Export: {click.format_filename(export.path)} ({counts})")
        click.echo(f"Record: {click.format_filename(export.record)}")
