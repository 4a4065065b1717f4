"""Defines `lemon pick`."""

from typing import Any

import click

import lemonkit
from lemonkit._io.progress import format_count
from lemonkit.cli import options, printing


@click.command()
@options.dataset
@click.option("-n", type=int, required=True, help="How many frames to pick.")
@options.output("Where images/ and labels.csv go. Earlier picks in it stay, with their labels.", required=True)
@click.option("--head", metavar="DIR", help="Prefer the frames of which this trained head is unsure.")
@click.option("--backbone", help="That head's backbone, if it cannot be found.")
@options.subset
@click.option("--seed", default=0, show_default=True, help="Decides the random choices.")
@options.device
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Choose frames to label: varied, spread over cases, and usable.

    Running it again picks further frames.
    """
    picked = lemonkit.pick(**arguments)
    if as_json:
        printing.print_json(vars(picked))
        return
    cases = format_count(len({frame["case"] for frame in picked.frames}), "case")
    click.echo(f"Picked: {click.format_filename(picked.path)} ({format_count(len(picked.frames), 'frame')} of {cases})")
    click.echo(f"Label them in {click.format_filename(picked.table)}, or in CVAT or Label Studio.")
    click.echo("For several classes an image, head the column `labels`, and separate them with semicolons.")
