"""Runs PaddleOCR's text detector, as RapidOCR ships it. It proposes the regions that the `text` filter verifies.

The detector segments the kernel of each line of text, which is the line shrunk towards its middle. On a CPU, ONNX
Runtime runs it on one image at a time, which is fastest there. On any other device, torch runs it on batches.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from lemonkit.builtin.filters.deidentify.rotated_box import RotatedBox
from lemonkit.builtin.filters.deidentify.text_network import TextNetwork
from lemonkit.plugins import RGBImage, batched, resize

MODEL_FILE = "rapidocr/models/PP-OCRv6_det_small.onnx"
STRIDE = 32  # each side of the model's input is a multiple of this
MAX_INPUT_SIDE = 4096
MAX_BATCH_PIXELS = 6_000_000  # 14 frames of 864 x 480, for which torch needs about 1 GB
MIN_SHORT_SIDE = 448  # smaller images are enlarged, for their tiny letters
SHARPENING_AMOUNT = 2
SHARPENING_SIGMA = 4  # pixels
MIN_REGION_SIDE = 3  # pixels of the probability map
UNCLIP_RATIO = 1.6  # a kernel is its line, shrunk by about area / perimeter times this
UNCLIP_PADDING = 2.5  # pixels that are added to that


@dataclass(frozen=True)
class TextRegion:
    """A connected region of a text map: its N x 2 contour in the image's pixels, and its mean probability."""

    contour: NDArray[np.float32]
    probability: float


@dataclass(frozen=True)
class TextMap:
    """The detector's output for one image.

    Attributes:
        probabilities: For each pixel of the map, the probability that it lies in the kernel of a line of text.
        scale: The width and height of one of those pixels, in the image's.
    """

    probabilities: NDArray[np.float32]
    scale: NDArray[np.float64]

    def regions(self, min_probability: float) -> Iterator[TextRegion]:
        """Yield each connected region above a probability."""
        binary = (self.probabilities > min_probability).astype(np.uint8)
        # A line may lie within a ring that the detector draws along the scope's rim, so nested contours count.
        contours, _ = cv2.findContours(binary, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            is_hole = cv2.contourArea(contour, oriented=True) > 0
            left, top, width, height = cv2.boundingRect(contour)
            if is_hole or min(width, height) < MIN_REGION_SIDE:
                continue
            in_box = self.probabilities[top : top + height, left : left + width]
            mean_probability = float(in_box[in_box > min_probability].mean())
            image_contour = (contour[:, 0] + 0.5) * self.scale
            yield TextRegion(image_contour.astype(np.float32), mean_probability)


def detect_text(images: Sequence[RGBImage], device: str) -> list[TextMap]:
    """Run the detector on RGB images of one size."""
    if not images:
        return []
    height, width = images[0].shape[:2]
    inputs = [detector_input(image) for image in images]
    input_height, input_width = inputs[0].shape[:2]
    scale = np.array([width / input_width, height / input_height])
    return [TextMap(probabilities, scale) for probabilities in run_detector(inputs, device)]


def detector_input(image: RGBImage) -> RGBImage:
    """Resize an image to a size that the detector takes, and sharpen it."""
    height, width = image.shape[:2]
    image_size = np.array([width, height])
    enlargement = max(1, MIN_SHORT_SIDE / image_size.min())
    strides = (image_size * enlargement / STRIDE).round().clip(1, MAX_INPUT_SIDE // STRIDE)
    input_size = strides.astype(int) * STRIDE
    return _sharpen(resize(image, *input_size.tolist()))


def run_detector(inputs: Sequence[RGBImage], device: str) -> list[NDArray[np.float32]]:
    """Return the map of probabilities for each of some results of `detector_input`, which have one size."""
    if device == "cpu":
        return [_run_in_onnx_runtime(image) for image in inputs]
    height, width = inputs[0].shape[:2]
    batch_size = max(1, MAX_BATCH_PIXELS // (height * width))
    maps: list[NDArray[np.float32]] = []
    for batch in batched(inputs, batch_size):
        maps.extend(_run_in_torch(batch, device))
    return maps


def unclip(kernel: RotatedBox) -> RotatedBox:
    """Expand the kernel that the detector marks to the whole line of text."""
    perimeter = 2 * (kernel.length + kernel.height)
    margin = UNCLIP_RATIO * kernel.length * kernel.height / perimeter + UNCLIP_PADDING
    return kernel.padded(margin, margin)


def _sharpen(image: RGBImage) -> RGBImage:
    """Apply an unsharp mask. Without it, the detector loses thin strokes in the tissue's shading."""
    blurred = cv2.GaussianBlur(image, (0, 0), SHARPENING_SIGMA)
    return np.asarray(cv2.addWeighted(image, 1 + SHARPENING_AMOUNT, blurred, -SHARPENING_AMOUNT, 0), np.uint8)


def _run_in_onnx_runtime(image: RGBImage) -> NDArray[np.float32]:
    bgr = image[..., ::-1]
    batch = bgr[None].transpose(0, 3, 1, 2) / np.float32(127.5) - 1
    [output] = _onnx_session().run(None, {"x": batch})
    return np.asarray(output[0, 0], np.float32)


@torch.inference_mode()
def _run_in_torch(images: Sequence[RGBImage], device: str) -> NDArray[np.float32]:
    """Run the network in fp32, since faint lines are told from noise by small probabilities."""
    bgr = torch.from_numpy(np.stack(images)).to(device).flip(3)
    batch = bgr.permute(0, 3, 1, 2) / 127.5 - 1
    probabilities: torch.Tensor = _torch_network(device)(batch)
    return probabilities[:, 0].cpu().numpy()


@functools.cache
def _onnx_session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next
    return onnxruntime.InferenceSession(str(_model_path()), options, providers=["CPUExecutionProvider"])


@functools.cache
def _torch_network(device: str) -> torch.nn.Module:
    return TextNetwork(_model_path()).to(device).eval()


def _model_path() -> Path:
    return Path(str(metadata.distribution("rapidocr").locate_file(MODEL_FILE)))
