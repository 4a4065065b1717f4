"""Defines `lemon evaluate`."""

from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("evaluate")
@click.argument("backbone")
@options.benchmark
@options.output("A folder for the results, trained heads and cached features. With it, the command can resume.")
@click.option(
    "--pretrained-on",
    metavar="DATASET",
    help="The backbone's pretraining data set. Test images that nearly duplicate its frames are counted.",
)
@options.recipe(*options.EVALUATION, "devices")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Score a backbone on a benchmark, frozen or fine-tuned.

    BACKBONE is a name such as dinov2-small, timm:MODEL, a run's backbone folder or a checkpoint file.
    """
    result = lemonkit.evaluate(**arguments)
    if as_json:
        printing.print_json(result.model_dump())
    else:
        printing.print_benchmark(result)
