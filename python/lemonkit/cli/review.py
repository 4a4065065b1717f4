"""Defines `lemon review`."""

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("review")
@options.dataset
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The page's port on 127.0.0.1. By default, a free one."
)
@click.option("--browser/--no-browser", default=True, help="Open the page in a web browser.")
@click.option("--apply", is_flag=True, help="Apply the decisions that are already stored, without serving the page.")
@click.option(
    "--reviewer",
    metavar="NAME",
    help="The name of the person who audits, by default your login. Shared records show only an id.",
)
@options.device
@options.as_json
def command(
    dataset: str, port: int, browser: bool, apply: bool, reviewer: str | None, device: str, as_json: bool
) -> None:
    """Check frames by eye in a web page, and overrule the filters.

    Each decision to keep, reject or mask frames is stored at once. The decisions are applied to the
    data set when you finish, or press Ctrl-C.
    """
    if apply:
        result = lemonkit.apply_verdicts(dataset, device=device)
    else:
        result = lemonkit.review(dataset, port=port, browser=browser, device=device, reviewer=reviewer)
    if as_json:
        printing.print_json(printing.dataset_summary(result))
    else:
        printing.print_dataset(result)
