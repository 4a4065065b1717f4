"""Defines `lemon collect`."""

import json
from pathlib import Path
from typing import Any

import click

from lemonkit_collect.download import SEARCH_URL, VIDEO_URL, collect


@click.command("collect")
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where videos go.")
@click.option("--search", "searches", multiple=True, metavar="WORDS", help="What to search for. May be repeated.")
@click.option("--labels", type=click.Path(path_type=Path), metavar="FILE", help="LEMON's labels.json.")
@click.option("--count", type=click.IntRange(1), default=50, show_default=True, help="Videos for each search.")
@click.option("--height", type=click.IntRange(1), default=720, show_default=True, help="The height to prefer.")
@click.option("--retry-gone", is_flag=True, help="Ask again for videos that were gone.")
@click.option("--video-url", default=VIDEO_URL, show_default=True, help="Where a listed {id} is.")
@click.option("--search-url", default=SEARCH_URL, show_default=True, help="What lists {count} videos for {words}.")
@click.option("--cookies", type=click.Path(path_type=Path), metavar="FILE", help="Cookies, in Netscape's format.")
@click.option("--cookies-from-browser", metavar="BROWSER[:PROFILE]", help="Use a browser's cookies.")
@click.option("--js-runtimes", multiple=True, metavar="RUNTIME[:PATH]", help="Also allow node, quickjs or bun.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def command(as_json: bool, **arguments: Any) -> None:
    """Download videos by search words or from a list.

    Running it again resumes. Then: lemon curate DIR --table DIR/videos.json -o DATASET
    """
    ids_by_state = collect(**arguments)
    if as_json:
        click.echo(json.dumps(ids_by_state, indent=2))
    else:
        click.echo(", ".join(f"{len(ids):,} {state}" for state, ids in ids_by_state.items()))
