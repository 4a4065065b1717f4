"""Defines `lemon score`."""

from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.group("score")
def command() -> None:
    """Score files of predictions from any model."""


@command.command()
@click.option(
    "--truth",
    required=True,
    metavar="DIR",
    help="The labels: a folder with a file for each video, which has the columns Frame and Phase.",
)
@click.option(
    "--predicted",
    required=True,
    metavar="DIR",
    help="The predictions: a folder of files with the same names and columns.",
)
@click.option(
    "--relaxed",
    is_flag=True,
    help="Forgive some errors within 10 s of a phase boundary, to compare with papers that do.",
)
@click.option(
    "--fps",
    type=click.FloatRange(0, 1000, min_open=True),
    help="The frame rate that the files' frame numbers refer to. By default, it is guessed.",
)
@options.as_json
def phase(as_json: bool, **arguments: Any) -> None:
    """Score surgical phase predictions for each video, and print the averages in percent."""
    from lemonkit._io.progress import format_count

    result = lemonkit.score_phases(**arguments)
    if as_json:
        printing.print_json(result.model_dump())
        return
    click.echo(f"{result.protocol}. {format_count(result.videos, 'video')}.")
    rows = []
    for name, score in result.scores.items():
        standard_deviation = result.spreads[name]
        deviation = "none" if standard_deviation is None else f"{100 * standard_deviation:.3f}"
        interval = "none"
        if score.low is not None and score.high is not None:
            interval = f"[{100 * score.low:.1f}, {100 * score.high:.1f}]"
        rows.append([name, f"{100 * score.value:.3f}", deviation, interval])
    printing.print_table(["Metric", "Percent", "SD", "95% interval"], rows)
    click.echo("The SD is over videos for accuracy, and over phases for the others.")
