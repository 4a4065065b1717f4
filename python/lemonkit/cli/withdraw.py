"""Defines `lemon withdraw`."""

from typing import Any

import click

import lemonkit
from lemonkit._io.progress import escape_unprintable, format_count
from lemonkit.cli import options, printing


@click.command("withdraw")
@options.dataset
@click.argument("case", nargs=-1, required=True)
@click.option(
    "--runs",
    multiple=True,
    type=click.Path(exists=True),
    metavar="DIR",
    help="Also check this run, if the data set does not know of it. May be repeated.",
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and change nothing.")
@options.as_json
def command(dry_run: bool, as_json: bool, **arguments: Any) -> None:
    """Permanently delete a patient from a data set.

    CASE is a case's name, or the path or id of one of its videos. Several may be given. The command
    also lists the runs that trained on the patient's frames.
    """
    withdrawal = lemonkit.withdraw(dry_run=dry_run, **arguments)
    if as_json:
        printing.print_json(vars(withdrawal))
        return
    verb = "Would withdraw" if dry_run else "Withdrawn"
    videos = ", ".join(withdrawal.videos) or "no video"
    click.echo(f"{verb}: {videos} ({format_count(withdrawal.frames, 'kept frame')})")
    for path in withdrawal.files:
        click.echo(escape_unprintable(f"File: {path}"))
    for path in withdrawal.runs:
        click.echo(escape_unprintable(f"Trained on it: {path}"))
    for path in withdrawal.unsure_runs:
        hint = "" if path.exists() else " (gone; if it has moved, name it with --runs)"
        click.echo(escape_unprintable(f"May have learnt from it: {path}{hint}"))
    for case in withdrawal.related_cases:
        advice = "If it is the same patient, withdraw it."
        click.echo(escape_unprintable(f"Stays, though it shares a file with it: {case}. {advice}"))
    if not (withdrawal.runs or withdrawal.unsure_runs):
        click.echo("No known run has trained on it.")
    elif not dry_run:
        click.echo(
            "In the runs that were found, reports and contact sheets that may show it are deleted. Weights stay."
        )
    if not dry_run:
        click.echo("Exports, picks and copies still hold it: export and pick again, and withdraw it from each copy.")
