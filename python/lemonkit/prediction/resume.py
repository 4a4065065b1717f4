"""Saves the model's outputs beside an unfinished output folder, so that a killed command can go on from them."""

import io
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lemonkit._io.checked_files import read_checked, write_checked
from lemonkit._io.files import PARTIAL_SUFFIX, discard
from lemonkit._io.hashing import key_of
from lemonkit.prediction.frames import PredictedFrame

FORMAT = 2
SAVE_EVERY = 20  # seconds
MAX_UNSAVED_BYTES = 64 << 20


class SavedOutputs:
    """Stores the frames' outputs in numbered chunks, under a `key` of all that they depend on.

    A chunk is an .npz file. Each frame's arrays are compressed as they come, so that saving does not stall the stream.

    Attributes:
        memories: The temporal heads' memories after the last frame that was replayed or added.
        batch_seconds: How long each batch so far took, of those with predictions.
    """

    def __init__(self, output: Path, key: str, head_names: Sequence[str], memories: Sequence[Tensor]) -> None:
        output = output.resolve()
        self.memories = memories
        self.batch_seconds: list[float] = []
        self._folder = output.parent / f".{output.name}.journal{PARTIAL_SUFFIX}"
        self._key = key_of(FORMAT, key)
        self._head_names = head_names
        self._chunk_number = 0
        self._start_chunk()

    def replay(self, frames: Iterator[PredictedFrame]) -> Iterator[PredictedFrame]:
        """Yield the first frames with their saved outputs, up to the first chunk that is missing or damaged."""
        while content := read_checked(self._chunk_path):
            with np.load(io.BytesIO(content)) as chunk:
                for number, (score, frame) in enumerate(zip(chunk["scores"].tolist(), frames, strict=False)):
                    frame.inside_score = score
                    if f"{number}.features" in chunk:
                        frame.features = _decompress(chunk[f"{number}.features"])
                        for head, name in enumerate(self._head_names):
                            frame.outputs[name] = _decompress(chunk[f"{number}.{head}"])
                    yield frame
                self.memories = [
                    torch.from_numpy(chunk[f"memory.{number}"]).to(memory)
                    for number, memory in enumerate(self.memories)
                ]
                self.batch_seconds += chunk["seconds"].tolist()
            self._chunk_number += 1
        # Chunks after a damaged one would not follow on from those that are written next.
        for path in self._folder.glob(f"{self._key}-*.npz"):
            if int(path.stem.rpartition("-")[2]) > self._chunk_number:
                discard(path)
        self._start_chunk()

    def add_batch(self, frames: Sequence[PredictedFrame], memories: Sequence[Tensor], seconds: float | None) -> None:
        """Take a batch's outputs, and save a chunk if enough time has passed or enough is unsaved."""
        self.memories = memories
        if seconds is not None:
            self.batch_seconds.append(seconds)
        for frame in frames:
            number = len(self._unsaved_scores)
            self._unsaved_scores.append(frame.inside_score)
            if frame.features is not None:
                self._add_array(f"{number}.features", frame.features)
                for head, name in enumerate(self._head_names):
                    self._add_array(f"{number}.{head}", frame.outputs[name])
        is_due = time.monotonic() - self._chunk_started >= SAVE_EVERY
        if is_due or self._unsaved_bytes > MAX_UNSAVED_BYTES:
            self._save_chunk()

    def delete(self) -> None:
        """Delete the chunks, once the output is whole."""
        discard(self._folder)

    @property
    def _chunk_path(self) -> Path:
        return self._folder / f"{self._key}-{self._chunk_number}.npz"

    def _start_chunk(self) -> None:
        self._unsaved_scores: list[float] = []
        self._unsaved_arrays: dict[str, np.ndarray] = {}
        self._unsaved_bytes = 0
        self._chunk_started = time.monotonic()
        self._first_unsaved_batch = len(self.batch_seconds)

    def _add_array(self, name: str, array: np.ndarray) -> None:
        self._unsaved_arrays[name] = _compress(array)
        self._unsaved_bytes += self._unsaved_arrays[name].nbytes

    def _save_chunk(self) -> None:
        arrays = self._unsaved_arrays
        for number, memory in enumerate(self.memories):
            arrays[f"memory.{number}"] = memory.cpu().numpy()
        arrays["scores"] = np.array(self._unsaved_scores)
        arrays["seconds"] = np.array(self.batch_seconds[self._first_unsaved_batch :])
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        write_checked(self._chunk_path, content.getvalue())
        self._chunk_number += 1
        self._start_chunk()


def _compress(array: np.ndarray) -> np.ndarray:
    """Return the bytes of an array's .npy file, at zlib's fastest level."""
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    return np.frombuffer(zlib.compress(content.getvalue(), level=1), np.uint8)


def _decompress(compressed: np.ndarray) -> np.ndarray:
    return np.asarray(np.load(io.BytesIO(zlib.decompress(compressed.tobytes()))))
