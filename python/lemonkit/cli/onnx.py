"""Defines `lemon onnx`."""

from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("onnx")
@click.argument("backbone")
@options.trained_heads(required=False)
@options.output("The folder for model.onnx, and for output.json, which describes it.", required=True)
@options.recipe()
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Export a backbone and its heads to ONNX.

    BACKBONE is the backbone that the heads were trained on. The command checks the file's outputs
    against PyTorch's, and measures its latency.
    """
    result = lemonkit.export_onnx(**arguments)
    if as_json:
        printing.print_json(vars(result))
        return
    click.echo(f"Latency of one image in ONNX Runtime: median {result.latency:.1f} ms ({result.hardware})")
    click.echo(f"Model: {click.format_filename(result.path)} (within {result.difference:.1e} of PyTorch)")
