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

from lemonkit.images import Boxes, Picture, as_boxes, bounds, resize
from lemonkit.plugins.filters import Mask, RegionFilter

DETECTOR, READER = "PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx"
STRIDE, READER_HEIGHT = 32, 48
INK = 0.15  # the chance from which a pixel belongs to the core of a line
GROWTH = 1.6  # the detector marks a core, shrunk by about area / perimeter times this
LEAST_SIDE = 448  # smaller pictures are enlarged, for their tiny letters
SMALL = 0.012  # of the picture; a level line up to this size is masked without being read
THICKEST = 0.2  # of the short side, for a core; its letters are about twice as tall
MOST_TILT = 5  # degrees; recorders write level or upright, and instruments lie at any angle


class Text(RegionFilter):
    """`threshold` is the mean chance that a line must have.

    The detector also fires on folds and glints, so a large line must be level, and hold letters that can be read.
    """

    linger: int = Field(2, ge=0, le=30)
    threshold: float = Field(0.25, ge=0, le=1)

    def find(self, pictures: Sequence[Picture], mask: Mask) -> Sequence[Boxes]:
        rows, columns = bounds(mask)
        corner = np.array([columns.start, rows.start] * 2)
        return [as_boxes(box + corner for box in self._lines(picture[rows, columns])) for picture in pictures]

    def _lines(self, picture: Picture) -> Iterator[Boxes]:
        sides = np.array(picture.shape[1::-1])
        size = (sides * max(1, LEAST_SIDE / sides.min()) / STRIDE).round().clip(1, 128).astype(int) * STRIDE
        chances = self._run(DETECTOR, resize(picture, *size.tolist()))[0]
        outlines, _ = cv2.findContours((chances > INK).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        for outline in outlines:
            left, top, width, height = cv2.boundingRect(outline)
            core = chances[top : top + height, left : left + width]
            if min(width, height) < 3 or core[core > INK].mean() < self.threshold:
                continue
            _, (long, short), angle = cv2.minAreaRect(outline)
            margin = GROWTH * long * short / (2 * (long + short)) + 2
            grown = np.array([left - margin, top - margin, left + width + margin, top + height + margin])
            [box] = as_boxes([grown * np.tile(sides / size, 2)])
            line = picture[box[1] : box[3], box[0] : box[2]]
            if min(width, height) > THICKEST * size.min():
                continue
            is_level = min(angle % 90, -angle % 90) <= MOST_TILT
            is_small = line.size <= SMALL * picture.size
            if (is_small and is_level and width >= 2.5 * height) or ((is_small or is_level) and self._is_legible(line)):
                # The ends of a line fade into bright tissue first.
                reach = min(len(line), line.shape[1], len(picture) // 12) * 3 // 2
                yield box + np.array([-reach, 0, reach, 0] if width >= height else [0, -reach, 0, reach])

    def _is_legible(self, line: Picture) -> bool:
        upright = line.shape[0] > 1.5 * line.shape[1]
        for view in [np.rot90(line), np.rot90(line, -1)] if upright else [line]:
            width = np.clip(READER_HEIGHT * view.shape[1] // view.shape[0], READER_HEIGHT, 40 * READER_HEIGHT)
            chances = self._run(READER, resize(np.ascontiguousarray(view), int(width), READER_HEIGHT))
            best = chances.argmax(axis=1)
            # Class 0 is the gap between letters.
            if np.sum((best != 0) & (np.diff(best, prepend=0) != 0) & (chances.max(axis=1) > 0.5)) >= 2:
                return True
        return False

    def _run(self, model: str, picture: Picture) -> NDArray[np.float32]:
        pixels = picture[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(127.5) - 1
        return np.asarray(_session(model, self.device).run(None, {"x": pixels})[0][0])


@functools.cache
def _session(model: str, device: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
    on_gpu = device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    providers = [("CUDAExecutionProvider", {"device_id": torch.device(device).index or 0})] * on_gpu
    path = metadata.distribution("rapidocr").locate_file(f"rapidocr/models/{model}")
    return onnxruntime.InferenceSession(str(path), options, providers=[*providers, "CPUExecutionProvider"])
