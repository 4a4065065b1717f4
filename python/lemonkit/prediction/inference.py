"""Runs `lemon predict` and `lemon embed`. Frames stream through the model, and only a few batches are held."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from lemonkit._io.files import AnyPath
from lemonkit._io.hashing import key_of
from lemonkit._io.video_encoding import encode_video, require_ffmpeg
from lemonkit._nn.devices import inference_batch_size
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import FrameFilter
from lemonkit.prediction.archives import frames_to_embed
from lemonkit.prediction.frames import FrameSource, PredictedFrame, VideoFrames, frames_to_predict
from lemonkit.prediction.model import MultiHeadModel, load_model
from lemonkit.prediction.onnx_model import require_onnx
from lemonkit.prediction.out_of_body import load_out_of_body_filter
from lemonkit.prediction.output_folder import writing_output
from lemonkit.prediction.overlay import PredictionOverlay
from lemonkit.prediction.resume import SavedOutputs
from lemonkit.prediction.stream import PredictionStream
from lemonkit.prediction.writing import write_predictions
from lemonkit.recipes import Recipe, load_recipe

DEFAULT_FPS = 1.0
MIN_PLAYBACK_FPS = 5
OVERLAY_QUALITY = "-preset ultrafast -crf 23"  # the encoder shares the cores with the model


@dataclass(frozen=True)
class Predicted:
    """The result of `predict`, with its speed.

    Attributes:
        path: The output folder.
        frames: The number of frames, including those outside the body.
        batch_size: How many frames went through the model together.
        median_latency: The median time, in ms, that the models took from a batch's decoded images to its predictions.
            The first batch and batches outside the body do not count. It is None if all frames are outside the body.
        latency_95th: The 95th percentile of the same times.
        outside: The number of frames that are outside the body, and so have no predictions.
        frames_per_second: The rate from decoding to the finished files, not counting the loading of the models. Frames
            that an earlier, interrupted call had predicted do not count. If it had predicted them all, this is None.
    """

    path: Path
    frames: int
    batch_size: int
    median_latency: float | None
    latency_95th: float | None
    outside: int
    frames_per_second: float | None


@dataclass(frozen=True)
class Embedded:
    """The result of `embed`.

    Attributes:
        path: The output folder.
        frames: The number of frames, which are the rows of `features.npy`.
        dimensions: The length of each frame's feature vector.
    """

    path: Path
    frames: int
    dimensions: int


def predict(
    backbone: AnyPath | Backbone,
    source: AnyPath,
    heads: Sequence[AnyPath],
    output: AnyPath,
    recipe: Recipe | None = None,
    *,
    fps: float | None = None,
    batch_size: int = 1,
    overlay: bool = True,
    out_of_body_check: bool = True,
    onnx: bool = False,
) -> Predicted:
    """Run a backbone and its trained heads over a video or a folder of images, and write the predictions.

    Args:
        backbone: The backbone that the heads were trained on, in any form that `evaluate` accepts.
        source: A video, an image, or a folder of images.
        heads: The heads' folders, which `evaluate` writes under `refitted-heads/` and `heads/`.
        output: The folder for `frames.csv`, `masks/` and `overlay.mp4`.
        recipe: The device, and the options of the backbone, the readers and the filter `inside-fast`.
        fps: How many frames to sample from each second of video. By default, a temporal head's training rate, or 1.
        batch_size: How many frames go through the model together.
        overlay: Whether to write a video with the predictions drawn on it.
        out_of_body_check: Whether frames outside the body are marked, get no predictions, and are blank in the overlay.
        onnx: Whether to convert the model first, and run it in ONNX Runtime, on the CPU.
    """
    recipe = recipe or load_recipe()
    if onnx:
        require_onnx()
        if recipe.device != "cpu":
            raise LemonError("--onnx runs on the CPU only; add --device cpu")
        if recipe.evaluate.precision == "bf16":
            raise LemonError('--onnx runs in fp32 only; leave out evaluate.precision="bf16"')
    model = load_model(backbone, heads, recipe)
    fps = _frame_rate(model, fps)
    frames = frames_to_predict(Path(source), fps, recipe.readers())
    with_overlay = overlay and isinstance(frames, VideoFrames)
    if with_overlay:
        require_ffmpeg()
    out_of_body_filter = load_out_of_body_filter(recipe) if out_of_body_check else None

    saved = _saved_outputs(model, frames, output, out_of_body_filter)
    stream = PredictionStream(model, out_of_body_filter, batch_size, saved, onnx)
    description = {"fps": fps, "classes": {name: head.classes for name, head in model.heads.items()}}
    with writing_output(Path(output), "predict", description) as folder, closing(stream.run(frames)) as predicted:
        written = write_predictions(predicted, model.heads, frames.columns, folder, out_of_body_check)
        if with_overlay:
            _write_overlay(written, model, frames.planned, fps, folder / "overlay.mp4")
        for _ in written:  # each step of the generator writes a frame
            pass
        _refuse_if_empty(frames, source)
        rate = stream.frames_per_second()
    saved.delete()

    median = percentile_95 = None
    if saved.batch_seconds:
        after_warm_up = saved.batch_seconds[1:] or saved.batch_seconds
        median, percentile_95 = (1000 * np.percentile(after_warm_up, [50, 95])).tolist()
    return Predicted(Path(output), frames.count, batch_size, median, percentile_95, stream.outside_count, rate)


def embed(
    backbone: AnyPath | Backbone,
    source: AnyPath,
    output: AnyPath,
    recipe: Recipe | None = None,
    *,
    fps: float = DEFAULT_FPS,
) -> Embedded:
    """Compute a backbone's features for the frames of a data set, videos or images, and write them to a folder.

    Args:
        backbone: The backbone, in any form that `evaluate` accepts.
        source: A data set, whose kept frames are embedded, or a video, an image, or a folder of videos and images.
        output: The folder for `features.npy`, and for `frames.csv`, which says where each row of features is from.
        recipe: The device, and the options of the backbone and the readers.
        fps: How many frames to sample from each second of video.
    """
    recipe = recipe or load_recipe()
    frames = frames_to_embed(Path(source), fps, recipe.readers())
    model = load_model(backbone, [], recipe)

    saved = _saved_outputs(model, frames, output)
    stream = PredictionStream(model, None, inference_batch_size(recipe.device), saved)
    with writing_output(Path(output), "embed", {"fps": fps}) as folder, closing(stream.run(frames)) as embedded:
        written = write_predictions(embedded, model.heads, frames.columns, folder)
        # An archive's features may not fit in memory, and their number is known only at the end.
        with TemporaryFile(dir=folder) as spool:
            spool.writelines(np.asarray(frame.features, np.float32).tobytes() for frame in written)
            spool.flush()
            _refuse_if_empty(frames, source)
            features = np.memmap(spool, np.float32, "r").reshape(frames.count, -1)
            np.save(folder / "features.npy", features)
    saved.delete()
    return Embedded(Path(output), *features.shape)


def _frame_rate(model: MultiHeadModel, requested: float | None) -> float:
    """Return the rate at which to sample. A temporal head runs only at the rate that it was trained at."""
    fps = requested
    for head in model.heads.values():
        if not head.fps:
            continue
        if fps and fps != head.fps:
            raise LemonError(f"{head.folder}: learnt from {head.fps:g} frames a second, and cannot run at {fps:g}")
        fps = head.fps
    return DEFAULT_FPS if fps is None else fps


def _saved_outputs(
    model: MultiHeadModel, frames: FrameSource, output: AnyPath, out_of_body_filter: FrameFilter | None = None
) -> SavedOutputs:
    key = key_of(model.key, frames.key, out_of_body_filter.record() if out_of_body_filter else None)
    return SavedOutputs(Path(output), key, list(model.heads), model.initial_memories())


def _refuse_if_empty(frames: FrameSource, source: AnyPath) -> None:
    if not frames.count:
        raise LemonError(f"{source}: has no frame that can be read")


def _write_overlay(
    frames: Iterator[PredictedFrame], model: MultiHeadModel, frame_count: int, fps: float, path: Path
) -> None:
    """Write a video of the frames with their predictions drawn on them. With no frame, nothing is written."""
    first = next(frames, None)
    if first is None:
        return
    overlay = PredictionOverlay(model.heads, first.image, frame_count)
    drawn = itertools.starmap(overlay.draw, enumerate(itertools.chain([first], frames)))
    encode_video(drawn, overlay.size, max(fps, MIN_PLAYBACK_FPS), path, OVERLAY_QUALITY)
