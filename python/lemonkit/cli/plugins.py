import click

from lemonkit.cli import options, printing
from lemonkit.plugins import KINDS, registry


@click.command()
@options.as_json
def command(as_json: bool) -> None:
    """List the installed filters, backbones and other parts."""
    entries = sorted(registry().entries, key=lambda entry: KINDS.index(entry.kind))
    for failure in registry().failures:
        click.echo(f"Warning: {failure}", err=True)
    if as_json:
        printing.print_json([vars(entry) for entry in entries])
    else:
        rows = [(entry.kind, entry.name, entry.package, entry.summary) for entry in entries]
        printing.print_table(["Kind", "Name", "Package", "Summary"], rows)
