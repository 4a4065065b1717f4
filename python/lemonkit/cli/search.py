"""Defines `lemon search`."""

from pathlib import Path
from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("search")
@options.dataset
@click.option(
    "--like",
    required=True,
    metavar="IMAGE|ID@SECONDS",
    help="The example: an image file, or a video's id or file with a time, as in monday/a.mp4@2.",
)
@click.option("-n", default=20, show_default=True, help="How many frames to find.")
@click.option("-o", "--output", metavar="FILE", help="Also write the results as a table, for `lemon export --frames`.")
@options.device
@options.as_json
def command(dataset: str, as_json: bool, **arguments: Any) -> None:
    """Find a data set's frames that look like an example.

    The results are spread over cases (patients), and the most similar frame is first.
    """
    from lemonkit.dataset import has_sources

    opened = lemonkit.open_dataset(dataset)
    matches = lemonkit.search(opened, **arguments)
    if as_json:
        printing.print_json([vars(match) for match in matches])
        return

    path_of_video = {}
    if has_sources(opened.path):
        sources = opened.sources
        path_of_video = dict(zip(sources["video"].to_pylist(), sources["path"].to_pylist(), strict=True))
    rows = []
    for match in matches:
        folder_and_name = Path(path_of_video.get(match.video, "")).parts[-2:]
        rows.append([f"{match.video[:8]}@{match.time:g}", f"{match.similarity:.3f}", "/".join(folder_and_name)])
    printing.print_table(["Moment", "Similarity", "File"], rows)
    if arguments["output"]:
        click.echo(f"Table: {click.format_filename(arguments['output'])}")
