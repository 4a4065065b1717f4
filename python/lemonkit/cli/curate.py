"""Defines `lemon curate`."""

from pathlib import Path
from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("curate")
@click.argument("inputs", nargs=-1, type=click.Path(path_type=Path, readable=False))
@options.output("The folder of the data set to create or add to.", required=True)
@options.table
@options.case_pattern
@options.recipe(*options.CURATION, filters=True, curates=".", trains=False)
@options.dry_run
@options.as_json
def command(inputs: tuple[Path, ...], dry_run: bool, as_json: bool, **arguments: Any) -> None:
    """Turn videos into a clean, balanced data set.

    INPUTS are videos, images, or folders of them. They are never changed. With no INPUTS, an existing
    data set is updated from the files that it was made from, and any damage in it is repaired.
    """
    if dry_run:
        printing.print_stages(lemonkit.plan_curation(inputs, **arguments), as_json)
        return
    dataset = lemonkit.curate(inputs, **arguments)
    if as_json:
        printing.print_json(printing.dataset_summary(dataset))
    else:
        printing.print_dataset(dataset)
