"""Defines `lemon fit`."""

from pathlib import Path
from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("fit")
@click.argument("source", type=click.Path())
@click.option("--filter", "name", default="inside", show_default=True, metavar="NAME", help="The filter to fit.")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="The file for the weights.")
@options.recipe(reads="source")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Train a filter on your review decisions, or on labelled folders.

    SOURCE is a reviewed data set, or a folder that holds surgical/ and non-surgical/. With -o, the
    weights go to a file, which you give as the setting filter.NAME.weights. Without -o, the data set
    stores the weights, and is curated again with them.
    """
    fitted = lemonkit.fit(**arguments)
    if as_json:
        dataset = printing.dataset_summary(fitted.dataset) if fitted.dataset else None
        printing.print_json({"weights": fitted.weights, "figures": fitted.figures, "dataset": dataset})
        return
    if fitted.dataset:
        printing.print_dataset(fitted.dataset)
    for name, value in fitted.figures.items():
        click.echo(f"{name[0].upper()}{name[1:]}: {value:.4g}")
    click.echo(f"Weights: {click.format_filename(fitted.weights)}")
