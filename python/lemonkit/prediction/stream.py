"""Takes frames through the stages of prediction: decoding, the out-of-body check, the backbone and the heads."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from lemonkit._io.batching import batched
from lemonkit._io.prefetching import prefetched
from lemonkit._io.progress import progress_bar
from lemonkit.errors import LemonError
from lemonkit.plugins.filters import FrameFilter
from lemonkit.prediction.frames import FrameSource, PredictedFrame
from lemonkit.prediction.masks import upsampled_mask
from lemonkit.prediction.model import MultiHeadModel
from lemonkit.prediction.onnx_model import OnnxModel
from lemonkit.prediction.out_of_body import CausalJudge, score_images
from lemonkit.prediction.resume import SavedOutputs

MAX_BATCH_SIZE = 1024
FRAMES_AHEAD = 4  # how far a stage may run ahead of the next
MAX_SMALL_BACKBONE_PARAMETERS = 10_000_000


@dataclass
class _Batch:
    """Consecutive frames, with what the stages have made of them so far.

    Attributes:
        inside: The frames that get predictions.
        encoded: Their features, and their feature maps by depth.
        memories: The temporal heads' memories after the last of them.
        seconds: The time that the stages took, without any wait between them.
    """

    frames: list[PredictedFrame]
    inside: list[PredictedFrame] = field(default_factory=list)
    encoded: tuple[Tensor, dict[int, Tensor]] | None = None
    memories: Sequence[Tensor] = ()
    seconds: float = 0.0


_Stage = Callable[[_Batch], None]


class PredictionStream:
    """Runs a model over some frames, once. It goes on from what a killed command has `saved`.

    With `onnx`, the model is first converted, and runs in ONNX Runtime.

    Attributes:
        outside_count: How many of the frames so far were outside the body.
    """

    def __init__(
        self,
        model: MultiHeadModel,
        out_of_body_filter: FrameFilter | None,
        batch_size: int,
        saved: SavedOutputs,
        onnx: bool = False,
    ) -> None:
        if not 1 <= batch_size <= MAX_BATCH_SIZE:
            raise LemonError(f"--batch-size must be from 1 to {MAX_BATCH_SIZE}")
        self.outside_count = 0
        self._model = model
        self._filter = out_of_body_filter
        self._judge = CausalJudge(out_of_body_filter) if out_of_body_filter else None
        self._batch_size = batch_size
        self._saved = saved
        self._memories = saved.memories
        self._computed_count = 0
        self._computing_since = 0.0
        self._is_overlapped = _gains_from_overlap(model, batch_size)
        self._threads = torch.get_num_threads()
        if self._is_overlapped:
            self._threads = max(1, self._threads // 2)  # two stages at a time fill the cores
        self._model_stages = self._onnx_stages() if onnx else [self._run_backbone, self._run_heads]

    def run(self, frames: FrameSource) -> Generator[PredictedFrame, None, None]:
        """Yield each frame with its predictions, and show the progress. Closing the generator ends its threads."""
        with ExitStack() as stack:
            bar = stack.enter_context(progress_bar("Predicting" if self._model.heads else "Embedding", frames.planned))
            decoded = stack.enter_context(prefetched(iter(frames), max(FRAMES_AHEAD, self._batch_size)))
            for frame in self._saved.replay(decoded):
                self._judge_frame(frame)
                bar.advance()
                yield frame

            self._memories = self._saved.memories
            self._computing_since = time.perf_counter()
            for batch in self._compute(decoded, stack):
                self._saved.add_batch(batch.frames, batch.memories, batch.seconds if batch.inside else None)
                self._computed_count += len(batch.frames)
                bar.advance(len(batch.frames))
                yield from batch.frames

    def frames_per_second(self) -> float | None:
        """Return the rate until now of the frames that were not replayed, or None if all were."""
        if not self._computed_count:
            return None
        return self._computed_count / (time.perf_counter() - self._computing_since)

    def _compute(self, frames: Iterator[PredictedFrame], stack: ExitStack) -> Iterator[_Batch]:
        """Chain the stages. Their threads, if they get any, end with `stack`."""
        stack.enter_context(_torch_threads(self._threads))
        batches: Iterator[_Batch] = map(_Batch, batched(frames, self._batch_size))
        for stage in self._check_frames, *self._model_stages:
            batches = _apply_timed(stage, batches)
            if self._is_overlapped:
                batches = stack.enter_context(prefetched(batches, FRAMES_AHEAD // self._batch_size))
        if not self._model.encoder.mean.is_cpu:
            batches = stack.enter_context(prefetched(batches, 1))  # a GPU goes on while a batch's files are written
        return batches

    def _onnx_stages(self) -> list[_Stage]:
        with TemporaryDirectory() as folder:
            onnx_model = OnnxModel(self._model, Path(folder, "model.onnx"), self._threads)
        return [partial(self._run_onnx, onnx_model)]

    def _check_frames(self, batch: _Batch) -> None:
        if self._filter:
            scores = score_images(self._filter, [frame.image for frame in batch.frames])
            for frame, score in zip(batch.frames, scores.tolist(), strict=True):
                frame.inside_score = score
                self._judge_frame(frame)
        batch.inside = [frame for frame in batch.frames if not frame.is_outside]

    def _judge_frame(self, frame: PredictedFrame) -> None:
        if self._judge:
            frame.is_outside = self._judge.is_outside(frame.inside_score, frame.time)
            self.outside_count += frame.is_outside

    def _run_backbone(self, batch: _Batch) -> None:
        if not batch.inside:
            return
        pixels = self._pixels(batch)
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self._model.bf16):
            features, maps = self._model.encode(pixels)
        # The heads have learnt in single precision, and NumPy has no bf16.
        batch.encoded = features.float(), {depth: feature_map.float() for depth, feature_map in maps.items()}

    def _run_heads(self, batch: _Batch) -> None:
        if batch.encoded:
            features, maps = batch.encoded
            head_batches, self._memories = self._model.run_heads(features, maps, self._memories)
            self._fill_frames(batch.inside, features, head_batches)
        batch.memories = self._memories

    def _run_onnx(self, onnx_model: OnnxModel, batch: _Batch) -> None:
        if batch.inside:
            features, *rest = onnx_model(self._pixels(batch), *self._memories)
            head_count = len(self._model.heads)
            self._memories = rest[head_count:]
            self._fill_frames(batch.inside, features, rest[:head_count])
        batch.memories = self._memories

    def _pixels(self, batch: _Batch) -> Tensor:
        return self._model.encoder.pixels([frame.image for frame in batch.inside])

    def _fill_frames(self, frames: Sequence[PredictedFrame], features: Tensor, head_batches: Sequence[Tensor]) -> None:
        """Give each frame its features and each head's output, with masks at the frame's size."""
        for frame, row in zip(frames, features.cpu().numpy(), strict=True):
            frame.features = row
        for (name, head), head_batch in zip(self._model.heads.items(), head_batches, strict=True):
            for frame, row in zip(frames, head_batch, strict=True):
                height, width = frame.image.shape[:2]
                frame.outputs[name] = upsampled_mask(row, height, width) if head.segments else row.cpu().numpy()


def _gains_from_overlap(model: MultiHeadModel, batch_size: int) -> bool:
    """Tell whether each stage should have a thread.

    A small backbone on a few frames cannot keep a CPU's cores busy, and takes less than half of a frame's time.
    """
    is_small = sum(parameter.numel() for parameter in model.encoder.parameters()) <= MAX_SMALL_BACKBONE_PARAMETERS
    return model.encoder.mean.is_cpu and is_small and batch_size <= FRAMES_AHEAD


def _apply_timed(stage: _Stage, batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """Run a stage on each batch, and add its time to the batch's."""
    for batch in batches:
        start = time.perf_counter()
        with torch.inference_mode():
            stage(batch)
        batch.seconds += time.perf_counter() - start
        yield batch


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    """Set the threads of each PyTorch operation, in this thread and those that start within the block."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
