"""Defines `lemon pick`."""

from typing import Any

import click

import lemonkit
from lemonkit._io.progress import format_count
from lemonkit.cli import options, printing


@click.command("pick")
@options.dataset
@click.option("-n", type=int, required=True, help="How many frames to pick.")
@options.output("The folder for images/ and labels.csv. Earlier picks in it stay, with their labels.", required=True)
@click.option("--head", metavar="DIR", help="A trained head's folder. Frames on which it is uncertain are preferred.")
@click.option("--backbone", help="The backbone that --head was trained on, if it is not found automatically.")
@options.subset
@click.option("--seed", default=0, show_default=True, help="The random seed.")
@options.device
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Choose frames of a data set to label.

    The frames are varied, spread over cases (patients), and clear enough to label. Running the command
    again picks further frames.
    """
    picked = lemonkit.pick(**arguments)
    if as_json:
        printing.print_json(vars(picked))
        return
    cases = format_count(len({frame["case"] for frame in picked.frames}), "case")
    click.echo(f"Picked: {click.format_filename(picked.path)} ({format_count(len(picked.frames), 'frame')} of {cases})")
    click.echo(f"Label them in {click.format_filename(picked.table)}, or in CVAT or Label Studio.")
    click.echo("For several classes an image, head the column `labels`, and separate them with semicolons.")
