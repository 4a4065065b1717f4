"""Defines `lemon predict`."""

from typing import Any

import click

import lemonkit
from lemonkit.cli import options, printing


@click.command("predict")
@click.argument("backbone")
@click.argument("source", type=click.Path())
@options.trained_heads(required=True)
@options.output("The folder for frames.csv, masks/ and overlay.mp4.", required=True)
@click.option(
    "--fps",
    type=float,
    help="Frames to sample from each second of video. By default, a temporal head's training rate, or 1.",
)
@click.option(
    "--batch-size",
    default=1,
    show_default=True,
    help="Frames to process together. A larger batch adds latency, but is faster on a GPU.",
)
@click.option("--overlay/--no-overlay", default=True, help="Write a video with the predictions drawn on it.")
@click.option(
    "--out-of-body-check/--no-out-of-body-check",
    default=True,
    help="Mark the frames outside the body, predict nothing for them, and blank them in the overlay.",
)
@click.option(
    "--onnx", is_flag=True, help="Run the model in ONNX Runtime on the CPU, which is faster for a small ConvNet."
)
@options.recipe()
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Run trained heads over a video or a folder of images.

    BACKBONE is the backbone that the heads were trained on. It runs once on each frame, for all the
    heads. SOURCE is the video or the folder.
    """
    result = lemonkit.predict(**arguments)
    if as_json:
        printing.print_json(vars(result))
        return
    if result.median_latency is not None:
        latency = f"median {result.median_latency:.1f} ms, 95th percentile {result.latency_95th:.1f} ms"
        click.echo(f"Latency of a batch of {result.batch_size}: {latency}")
    if result.frames_per_second is not None:
        click.echo(f"End to end: {result.frames_per_second:.1f} frames a second")
    click.echo(f"Predictions: {click.format_filename(result.path)} ({result.frames:,} frames)")
    if result.outside:
        click.echo(
            f"Outside the body, with no predictions: {result.outside:,} of them; "
            "--no-out-of-body-check predicts on every frame."
        )
    if (result.path / "overlay.mp4").exists():
        click.echo("overlay.mp4 shows the source unmasked, and is not de-identified; --no-overlay leaves it out.")
