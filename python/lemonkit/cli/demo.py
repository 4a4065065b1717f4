"""Defines `lemon demo`."""

from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("demo")
@options.output("The folder for the synthetic videos and the results.", default="demo", show_default=True)
@options.recipe(*options.PRETRAINING, "head", filters=True)
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Render synthetic videos, and run the real pipeline on them."""
    printing.print_outcome(lemonkit.run_demo(**arguments), as_json)
