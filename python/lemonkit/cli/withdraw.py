from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command()
@options.dataset
@click.argument("case")
@click.option(
    "--runs", multiple=True, type=click.Path(exists=True), metavar="DIR", help="A further run. May be repeated."
)
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Remove a patient's frames for good, and list the runs that saw them.

    CASE is a case's name, or the path or id of one of its videos.
    """
    withdrawal = lemonkit.withdraw(**arguments)
    if as_json:
        printing.print_json(vars(withdrawal))
        return
    click.echo(f"Withdrawn: {', '.join(withdrawal.videos)} ({withdrawal.frames:,} kept frames deleted)")
    for title, runs in ("Trained on it", withdrawal.runs), ("May have trained on it", withdrawal.unsure_runs):
        for run in runs:
            click.echo(f"{title}: {click.format_filename(run)}")
    if not (withdrawal.runs or withdrawal.unsure_runs):
        click.echo("No known run has trained on it.")
    click.echo("Exports and copies of the data set still hold it: export again, and withdraw it from each copy.")
