"""Defines `lemon embed`."""

from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("embed")
@click.argument("backbone")
@click.argument("source", type=click.Path())
@options.output("The folder for features.npy and frames.csv.", required=True)
@click.option("--fps", default=1.0, show_default=True, help="Frames to sample from each second of video.")
@options.recipe()
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Write a backbone's features for each frame.

    BACKBONE is a name such as dinov2-small, timm:MODEL, a run's backbone folder or a checkpoint file.
    SOURCE is a data set, a video, or a folder of videos and images.
    """
    result = lemonkit.embed(**arguments)
    if as_json:
        printing.print_json(vars(result))
    else:
        click.echo(f"Features: {click.format_filename(result.path)} ({result.frames:,} x {result.dimensions})")
