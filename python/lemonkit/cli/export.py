"""Defines `lemon export`."""

from typing import Any

import click

import lemonkit
from lemonkit._io.allocator import keep_freed_memory
from lemonkit._io.progress import format_count
from lemonkit.cli import options, printing


@click.command()
@options.dataset
@click.option("--images", metavar="DIR", help="Write the frames here, with a table of them.")
@click.option("--videos", metavar="DIR", help="Write trimmed, masked videos here, each with LEMON's JSON.")
@click.option("--dataset", "as_dataset", metavar="DIR", help="Write a data set here, which trains elsewhere.")
@options.subset
@click.option("--selected", is_flag=True, help="Only the frames that are selected for training.")
@click.option("--frames", metavar="FILE", help="Only the frames that this table lists by video and time.")
@click.option(
    "--clip-seconds",
    type=float,
    default=5.0,
    show_default=True,
    help="With --selected or --frames, --videos writes clips that reach this far on each side of a frame.",
)
@click.option("--every", type=click.IntRange(1), default=3, show_default=True, help="Check every N-th video frame.")
@click.option("--include-unmasked", is_flag=True, help="Also write videos that one of the filters has never seen.")
@options.device
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Hand over a data set, or a part of it, with its record.

    Running it again updates the folder, and deletes what has since been rejected or withdrawn, or
    no longer meets the conditions.
    """
    keep_freed_memory()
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
