"""Defines `lemon pretrain`."""

import os
from statistics import fmean
from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("pretrain")
@options.dataset
@options.output("The folder for the run. The trained backbone goes in its subfolder backbone/.", required=True)
@options.validation
@options.recipe(*options.PRETRAINING, "head")
@options.dry_run
@options.as_json
def command(dry_run: bool, as_json: bool, **arguments: Any) -> None:
    """Train a backbone on a curated data set, without labels.

    --devices uses several GPUs of this machine. For several machines, launch the command with torchrun.
    """
    if dry_run:
        printing.print_stages(lemonkit.plan_pretraining(**arguments), as_json)
        return
    run = lemonkit.pretrain(**arguments)
    if os.environ.get("RANK", "0") != "0":
        return
    metrics = run.metrics()
    last = metrics[-1]
    if as_json:
        summary = {"backbone": run.backbone, "last": run.last, **printing.checkpoint_summary(run.choice)}
        printing.print_json({**summary, "seconds": run.timings(), **last})
    else:
        click.echo(run.choice.reason)
        if "cross_video" in last:
            fraction = fmean(entry["cross_video"] for entry in metrics)
            click.echo(f"{fraction:.1%} of the companion frames came from another video.")
        click.echo(f"Backbone: {click.format_filename(run.backbone)} ({last['step']} steps, loss {last['loss']:.3f})")
