"""Defines `lemon review`."""

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command()
@options.dataset
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="On 127.0.0.1. By default, a free one.")
@click.option("--browser/--no-browser", default=True, help="Open the page.")
@click.option("--apply", is_flag=True, help="Serve no page; only apply the verdicts that are stored.")
@click.option("--reviewer", metavar="NAME", help="Who audits. By default, your login. Records show only an id.")
@options.device
@options.as_json
def command(
    dataset: str, port: int, browser: bool, apply: bool, reviewer: str | None, device: str, as_json: bool
) -> None:
    """Check frames by eye, and overrule the filters.

    Each verdict is stored at once. The data set follows them when you finish, or press Ctrl-C.
    """
    if apply:
        result = lemonkit.apply_verdicts(dataset, device=device)
    else:
        result = lemonkit.review(dataset, port=port, browser=browser, device=device, reviewer=reviewer)
    if as_json:
        printing.print_json(printing.dataset_summary(result))
    else:
        printing.print_dataset(result)
