"""Finds burned-in text in each frame, with PaddleOCR's models as RapidOCR ships them."""

import functools
from collections.abc import Iterator, Sequence
from importlib import metadata

import cv2
import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from pydantic import Field

from lemonkit.builtin.filters.strip import Strip
from lemonkit.images import Boxes, Picture, as_boxes, bounds, resize
from lemonkit.plugins.filters import Mask, RegionFilter

Outline = NDArray[np.float32]  # N x 2
DETECTOR, READER = "PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx"
STRIDE, READER_HEIGHT = 32, 48
INK = 0.15  # the chance from which a pixel belongs to the core of a line
TRACE = 0.03  # tiny and faint lines reach only this, and then only in part
SHARPENING, GRAIN = 2, 4  # how much of the detail is added again, and its size in pixels
GROWTH = 1.6  # the detector marks a core, shrunk by about area / perimeter times this
LEAST_SIDE = 448  # smaller pictures are enlarged, for their tiny letters
SMALL = 0.012  # of the picture; a level line up to this size is masked without being read
THICK = 0.2  # of the short side, for a core; its letters are about twice as tall
LEAST_TRACE, LEAST_LINE = 8, 14  # pixels: the length of a trace, and the height that is read around it
MOST_TILT, MOST_TRACE_TILT, STEEP = 5, 15, 65  # degrees


class Text(RegionFilter):
    """`threshold` is the mean chance that a line must have.

    The detector also fires on folds and glints, so the less a find is like a recorder's line, the more letters must
    be read in it.
    """

    linger: int = Field(2, ge=0, le=30)
    threshold: float = Field(0.25, ge=0, le=1)

    def find(self, pictures: Sequence[Picture], mask: Mask) -> Sequence[Boxes]:
        rows, columns = bounds(mask)
        corner = np.array([columns.start, rows.start] * 2)
        return [as_boxes(self._boxes(picture[rows, columns]) + corner) for picture in pictures]

    def _boxes(self, picture: Picture) -> Boxes:
        sides = np.array(picture.shape[1::-1])
        size = (sides * max(1, LEAST_SIDE / sides.min()) / STRIDE).round().clip(1, 128).astype(int) * STRIDE
        chances = self._run(DETECTOR, _sharpened(resize(picture, *size.tolist())))[0]
        boxes = as_boxes([])
        for outline, chance in _outlines(chances, INK, sides / size):
            if chance >= self.threshold and (line := self._line(outline, picture)):
                boxes = np.vstack([boxes, _with_its_ends(line, picture).boxes()])
        for outline, _ in _outlines(chances, TRACE, sides / size):
            middle = outline.mean(axis=0)
            is_masked = ((boxes[:, :2] <= middle) & (middle < boxes[:, 2:])).all(axis=1).any()
            if not is_masked and (line := self._faint_line(outline, picture)):
                boxes = np.vstack([boxes, line.grown(line.height / 2, 0).boxes()])
        return boxes

    def _line(self, outline: Outline, picture: Picture) -> Strip | None:
        line = _with_its_letters(core := Strip.around(outline, MOST_TILT))
        if _is_small(line, picture) and core.angle == 0 and core.length >= 2.5 * core.height:
            return line
        # Recorders write level or upright. The marks on an instrument lie at any angle.
        is_thick = core.height > THICK * min(picture.shape[:2])
        if is_thick and not core.is_square:
            return None  # something close to the lens; painting it out would hide the scene from the gate
        needed = 4 if not core.is_square else 3 if is_thick else 2
        return line if self._has_letters(line, picture, needed) else None

    def _faint_line(self, outline: Outline, picture: Picture) -> Strip | None:
        core = Strip.around(outline, MOST_TRACE_TILT)
        line = _with_its_letters(core if core.length >= 3 * core.height else Strip.around(outline, 45))
        if core.length < LEAST_TRACE or not _is_small(line, picture):
            return None
        line = line.grown(line.height, max(0, LEAST_LINE - line.height) / 2)
        return line if self._has_letters(line, picture, 3) else None

    def _has_letters(self, line: Strip, picture: Picture, count: int) -> bool:
        width = int(READER_HEIGHT * np.clip(line.length / line.height, 1, 40))
        level = resize(line.cut_from(picture), width, READER_HEIGHT)
        for view in [level, level[::-1, ::-1]] if abs(line.angle) > STEEP else [level]:
            chances = self._run(READER, view)
            best = chances.argmax(axis=1)
            # Class 0 is the gap between letters.
            if np.sum((best != 0) & (np.diff(best, prepend=0) != 0) & (chances.max(axis=1) > 0.5)) >= count:
                return True
        return False

    def _run(self, model: str, picture: Picture) -> NDArray[np.float32]:
        pixels = picture[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(127.5) - 1
        return np.asarray(_session(model, self.device).run(None, {"x": pixels})[0][0])


def _sharpened(picture: Picture) -> Picture:
    """Thin strokes then stand out from the tissue's shading, in which the detector otherwise loses them."""
    blurred = cv2.GaussianBlur(picture, (0, 0), GRAIN)
    return np.asarray(cv2.addWeighted(picture, 1 + SHARPENING, blurred, -SHARPENING, 0), np.uint8)


def _outlines(
    chances: NDArray[np.float32], least: float, scale: NDArray[np.float64]
) -> Iterator[tuple[Outline, float]]:
    """Each region above a chance, in pixels of the picture, with its mean chance."""
    for outline in cv2.findContours((chances > least).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if min(width, height) >= 3:
            core = chances[top : top + height, left : left + width]
            yield ((outline[:, 0] + 0.5) * scale).astype(np.float32), core[core > least].mean()


def _with_its_letters(core: Strip) -> Strip:
    margin = GROWTH * core.length * core.height / (2 * (core.length + core.height)) + 2.5
    return core.grown(margin, margin)


def _with_its_ends(line: Strip, picture: Picture) -> Strip:
    """The ends of a line fade into bright tissue first. Beyond a tilted one there is often an instrument."""
    return line.grown(1.5 * min(line.height, len(picture) // 12), 0) if line.is_square else line


def _is_small(line: Strip, picture: Picture) -> bool:
    return bool(line.length * line.height <= SMALL * picture.shape[0] * picture.shape[1])


@functools.cache
def _session(model: str, device: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
    on_gpu = device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    providers = [("CUDAExecutionProvider", {"device_id": torch.device(device).index or 0})] * on_gpu
    path = metadata.distribution("rapidocr").locate_file(f"rapidocr/models/{model}")
    return onnxruntime.InferenceSession(str(path), options, providers=[*providers, "CPUExecutionProvider"])
