"""Defines `lemon run`."""

from pathlib import Path
from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("run")
@options.inputs
@options.output("The folder for dataset/, backbone/ and report.html.", required=True)
@options.benchmark
@options.validation
@options.table
@options.case_pattern
@options.recipe(*options.CURATION, *options.PRETRAINING, *options.EVALUATION, filters=True, curates="dataset")
@options.dry_run
@options.as_json
def command(inputs: tuple[Path, ...], dry_run: bool, as_json: bool, **arguments: Any) -> None:
    """Curate, pretrain, evaluate and report.

    INPUTS are videos, images, or folders of them. With --benchmark and --data, the starting and the
    trained backbone are scored side by side.
    """
    if dry_run:
        printing.print_stages(lemonkit.plan_run(inputs, **arguments), as_json)
        return
    printing.print_outcome(lemonkit.run(inputs, **arguments), as_json)
