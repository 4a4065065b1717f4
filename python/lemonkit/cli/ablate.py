"""Defines `lemon ablate`."""

from pathlib import Path
from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("ablate")
@click.argument("grid", type=click.Path())
@options.output("The folder for the tables of results, and for the data sets, runs and heads.", required=True)
@click.option("--device", **options.SHORTHANDS["device"][1])
@options.dry_run
@options.as_json
def command(output: Path, dry_run: bool, as_json: bool, **arguments: Any) -> None:
    """Compare backbones, curations, methods and heads in one table.

    GRID is a TOML file that names the benchmarks, the values to try for each setting, and the baseline.
    """
    if dry_run:
        printing.print_stages(lemonkit.plan_ablation(output=output, **arguments), as_json)
        return
    table = lemonkit.ablate(output=output, **arguments)
    if as_json:
        printing.print_json(table.model_dump())
        return
    for name, comparison in table.comparisons().items():
        click.echo(name)
        printing.print_table(comparison.headings(), map(comparison.cells, comparison.rows))
    for note in table.notes:
        click.echo(note)
    for name, backbone_id in table.backbone_ids.items():
        click.echo(f"The stored tables call {click.format_filename(name)} {backbone_id}.")
    click.echo(f"\nTables: {click.format_filename(output / 'results.html')}, and .csv, .md and .json beside it")
    if table.heads:
        click.echo(f"Heads: {click.format_filename(output / 'heads.csv')} gives each one's folder and backbone")
