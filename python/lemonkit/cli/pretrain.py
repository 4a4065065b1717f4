import os
from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command()
@options.dataset
@options.output("The run's folder; the result is its backbone/.", required=True)
@options.recipe(*options.PRETRAINING)
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Train a backbone on a curated data set.

    \b
    On several devices:
      torchrun --nproc-per-node 4 -m lemonkit pretrain DATASET -o RUN
    """
    run = lemonkit.pretrain(**arguments)
    if os.environ.get("RANK", "0") != "0":
        return
    last = run.metrics()[-1]
    if as_json:
        printing.print_json({"backbone": run.backbone, **last})
    else:
        click.echo(f"Backbone: {click.format_filename(run.backbone)} ({last['step']} steps, loss {last['loss']:.3f})")
