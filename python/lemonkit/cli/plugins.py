"""Defines `lemon plugins`."""

import inspect
from pathlib import Path
from typing import Any

import click

import lemonkit
from lemonkit.cli import completion, options, printing
from lemonkit.plugins import KINDS, registry
from lemonkit.plugins.registry import RegistryEntry


@click.group("plugins", invoke_without_command=True)
@options.as_json
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, inspect, check or create filters, backbones and other components.

    With no subcommand, it lists all the installed components.
    """
    for failure in registry().failures:
        click.echo(f"Warning: {failure}", err=True)
    if context.invoked_subcommand:
        return
    entries = sorted(registry().entries, key=lambda entry: KINDS.index(entry.kind))
    if as_json:
        printing.print_json([vars(entry) for entry in entries])
    else:
        rows = [(entry.kind, entry.name, entry.package, entry.summary) for entry in entries]
        printing.print_table(["Kind", "Name", "Package", "Summary"], rows)


@command.command()
@click.argument("name", shell_complete=completion.components(*KINDS))
@options.as_json
def show(name: str, as_json: bool) -> None:
    """Describe a component and its options.

    NAME is a component's name, KIND:NAME such as head:linear, or a package's name for all its components.
    """
    described = [vars(entry) | _details(entry) for entry in registry().matching(name)]
    if as_json:
        printing.print_json(described)
        return
    for details in described:
        text = "{name}: {kind} of {package}, version {version}\n{summary}.\n\n{help}".format(**details)
        click.echo(text.strip())
        if details["options"]:
            printing.print_table(["Option", "Takes", "Default"], (option.values() for option in details["options"]))
        else:
            click.echo("It has no options.\n")


def _details(entry: RegistryEntry) -> dict[str, Any]:
    """Import a component, and return its docstring and its options."""
    factory = entry.load()
    if entry.kind == "command":
        return {"help": f"`lemon {entry.name} --help` says more.", "options": []}
    return {
        "help": inspect.cleandoc(factory.__doc__ or ""),
        "options": factory.describe_options(f"{entry.kind}.{entry.name}."),
    }


@command.command()
@click.argument("names", nargs=-1, shell_complete=completion.components(*KINDS))
@options.changes
@click.option("--data", metavar="PATH", help="The folder or file on which to check a benchmark or a reader.")
@options.as_json
def check(names: tuple[str, ...], changes: dict[str, Any], data: str | None, as_json: bool) -> None:
    """Test that components meet the requirements of their base classes.

    NAMES are names of components or packages. By default, all components are tested, on small inputs.
    """
    from lemonkit.plugins import contracts

    entries = [entry for name in names for entry in registry().matching(name)] or registry().entries
    recipe = lemonkit.load_recipe(settings={"device": "cpu"} | changes)  # the checks need no GPU
    rows = []
    for entry in entries:
        row = {"kind": entry.kind, "name": entry.name, "package": entry.package, "result": "passed", "cause": ""}
        component_options = getattr(recipe, entry.kind, {}).get(entry.name)
        try:
            contracts.check(entry.kind, entry.name, component_options, data)
        except contracts.CannotCheckError as need:
            row |= {"result": "skipped", "cause": str(need)}
        except contracts.BrokenContractError as fault:
            row |= {"result": "FAILED", "cause": str(fault)}
        rows.append(row)
    if as_json:
        printing.print_json(rows)
    else:
        printing.print_table(["Kind", "Name", "Package", "Result", ""], (row.values() for row in rows))
    failures = len([row for row in rows if row["result"] == "FAILED"])
    if not names:
        failures += len(registry().failures)
    if failures:
        raise lemonkit.LemonError(f"{failures} of the checks failed")


@command.command()
@click.argument("name")
@options.output("The folder for the new package. By default, lemonkit-NAME.")
def new(name: str, output: Path | None) -> None:
    """Create a plugin package from a template.

    The package is called lemonkit-NAME. It has an example filter, augmentation, backbone, objective and
    head, with tests.
    """
    folder = click.format_filename(lemonkit.new_plugin(name, output))
    click.echo(f"Wrote {folder}. Its README.md says how to install, test and use it.")
