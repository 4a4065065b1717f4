"""Defines `lemon onnx`."""

from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command()
@click.argument("backbone")
@options.trained_heads(required=False)
@options.output("Where model.onnx and its description go.", required=True)
@options.recipe()
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Export a backbone with its heads to ONNX, check it against PyTorch, and time it."""
    result = lemonkit.export_onnx(**arguments)
    if as_json:
        printing.print_json(vars(result))
        return
    click.echo(f"Latency of one image in ONNX Runtime: median {result.latency:.1f} ms ({result.hardware})")
    click.echo(f"Model: {click.format_filename(result.path)} (within {result.difference:.1e} of PyTorch)")
