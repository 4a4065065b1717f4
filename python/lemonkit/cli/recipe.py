"""Defines `lemon recipe`."""

from typing import TYPE_CHECKING

import click

from lemonkit.cli import completion, options, printing

if TYPE_CHECKING:
    from lemonkit.recipes import Recipe


@click.group("recipe")
def command() -> None:
    """Show the settings of a recipe before you run it."""


@command.command()
@click.argument("recipe_argument", required=False, metavar="[NAME|FILE]", shell_complete=completion.recipes)
@options.recipe(*options.CURATION, *options.PRETRAINING, *options.EVALUATION, filters=True)
@options.as_json
def show(recipe: "Recipe", as_json: bool) -> None:
    """Print every setting that a run would use.

    Give a built-in recipe's name or a TOML file. The output is a recipe that you can save and pass to --recipe.
    """
    explanation = recipe.explain_method()
    if explanation is not None:
        click.echo(explanation, err=True)
    if as_json:
        printing.print_json(recipe.resolved())
    else:
        click.echo(recipe.to_toml(), nl=False)
