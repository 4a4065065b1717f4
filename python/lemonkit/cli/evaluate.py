from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command()
@click.argument("backbone")
@options.benchmark(required=True)
@options.output("A folder that keeps features and results, so that the command resumes.")
@options.recipe("head")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Score a frozen backbone with k-NN and linear probes.

    BACKBONE is a plugin's name, timm:MODEL, a run's backbone folder or a checkpoint file.
    """
    result = lemonkit.evaluate(**arguments)
    if as_json:
        printing.print_json(result.model_dump())
    else:
        printing.print_benchmark(result)
