"""Defines `lemon migrate`."""

import click

import lemonkit
from lemonkit.cli import options


@click.command("migrate")
@options.dataset
def command(dataset: str) -> None:
    """Convert a data set of an earlier release to the current format.

    Names and paths move to DATASET.private/, so the data set's folder can then be copied as it is.
    This needs neither the videos nor a model. Every command that changes a data set migrates it first.
    """
    lemonkit.migrate(dataset)
    click.echo(f"Data set: {click.format_filename(dataset)}. Export again to update its exports.")
