"""Draws the report's figures of stored frames: what was masked, and what a backbone makes of their patches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA

from lemonkit._io.images import RGBImage, paint_boxes_black, resize
from lemonkit._io.pages import image_url
from lemonkit.curation.video.render import FrameRenderer
from lemonkit.dataset import Dataset
from lemonkit.evaluation import Evaluation, load_encoder
from lemonkit.plugins.backbones import Backbone, Encoder

FIGURE_WIDTH = 640
FIELD_OF_VIEW_COLOUR = (70, 220, 200)
BOX_COLOUR = (255, 210, 60)
PATCH_FRAMES = 4
PATCH_FIGURE_SIZE = (240, 180)
COLOUR_DEVIATIONS = 2.5  # of the first component, which span a channel from its middle to its end


@dataclass(frozen=True)
class PatchFigure:
    """A stored frame, and its patch features by the name of each backbone, all as URLs."""

    frame: str
    features: dict[str, str]


def whole_frame(dataset: Dataset, row: int) -> RGBImage:
    """Return a stored frame at its place in the video's whole frame, which is otherwise black."""
    mask = dataset.mask(int(dataset.video_numbers[row]), dataset.column("time")[row].as_py())
    return FrameRenderer(mask, dataset.recipe["jpeg_quality"]).uncrop(dataset.images([row])[0])


def with_outline(image: RGBImage, region: NDArray[np.bool_], colour: Sequence[int]) -> RGBImage:
    """Return a copy of an image with a line around a region, whose mask may be of any size."""
    height, width = image.shape[:2]
    pixels = cv2.resize(region.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    contours, _ = cv2.findContours(pixels, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return np.asarray(cv2.drawContours(image.copy(), contours, -1, colour, 2, cv2.LINE_AA), np.uint8)


def scaled_to_width(image: RGBImage, width: int) -> RGBImage:
    """Resize an image to a width, and keep its shape."""
    return resize(image, width, max(1, round(width * image.shape[0] / image.shape[1])))


def masked_frame(dataset: Dataset) -> str:
    """Return the URL of a frame with its masks outlined. Of those with boxes, it has the median of masked area."""
    rows = dataset.rows("selected")
    fractions = dataset.frames["masked_fraction"].take(rows).fill_null(0).to_numpy()
    without_boxes = np.count_nonzero(fractions == 0) if fractions.any() else 0
    row = int(rows[np.argsort(fractions, kind="stable")[(without_boxes + len(rows)) // 2]])

    mask = dataset.mask(int(dataset.video_numbers[row]), dataset.column("time")[row].as_py())
    boxes = np.array(dataset.frames["boxes"][row].as_py() or [], np.int32).reshape(-1, 4)
    is_boxed = paint_boxes_black(np.ones(mask.shape, np.uint8), boxes) == 0
    image = scaled_to_width(whole_frame(dataset, row), FIGURE_WIDTH)
    image = with_outline(image, mask, FIELD_OF_VIEW_COLOUR)
    image = with_outline(image, is_boxed, BOX_COLOUR)
    return image_url(image, image.shape[1], image.shape[0])


def patch_figures(dataset: Dataset, backbones: Mapping[str, Backbone], evaluation: Evaluation) -> list[PatchFigure]:
    """Colour the patches of a few frames by the first three principal components of each backbone's features.

    Later backbones' colours are rotated to match the first's, since the components' order and signs are arbitrary.
    Nothing is returned if a backbone gives no feature map.
    """
    selected = dataset.rows("selected")
    middles = (np.arange(PATCH_FRAMES) + 0.5) * len(selected) / PATCH_FRAMES
    stored = dataset.images(np.unique(selected[middles.astype(np.intp)]))
    images = [stored[index] for index in range(len(stored))]

    components: dict[str, NDArray[np.float32]] = {}
    for name, backbone in backbones.items():
        patches = _principal_components(load_encoder(backbone, evaluation.device, evaluation.seed), images)
        if patches is None:
            return []
        first = next(iter(components.values()), patches)
        if first.shape == patches.shape:
            rotation, _ = orthogonal_procrustes(patches.reshape(-1, 3), first.reshape(-1, 3))
            patches = patches @ rotation
        components[name] = patches

    figures = []
    for index, image in enumerate(images):
        features = {name: _colour_url(patches[index]) for name, patches in components.items()}
        figures.append(PatchFigure(image_url(image, *PATCH_FIGURE_SIZE), features))
    return figures


@torch.inference_mode()
def _principal_components(encoder: Encoder, images: Sequence[RGBImage]) -> NDArray[np.float32] | None:
    """Return images x h x w x 3 components of the last feature map, in deviations of the first, or None."""
    try:
        _, maps = encoder.outputs(encoder.pixels(images), [-1])
    except Exception:  # each of timm's families fails differently, and a figure is not worth a run
        return None
    patches = torch.nn.functional.normalize(maps[-1].float()).permute(0, 2, 3, 1).cpu().numpy()
    flat = patches.reshape(-1, patches.shape[-1])
    if min(flat.shape) < 3 or not np.isfinite(flat).all() or not flat.std(axis=0).any():
        return None
    projected = PCA(3, random_state=0).fit_transform(flat)
    return np.asarray(projected / projected[:, 0].std(), np.float32).reshape(*patches.shape[:3], 3)


def _colour_url(components: NDArray[np.float32]) -> str:
    colours = (255 * (0.5 + components / (2 * COLOUR_DEVIATIONS))).clip(0, 255).astype(np.uint8)
    blocks = cv2.resize(colours, PATCH_FIGURE_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
    return image_url(np.asarray(blocks, np.uint8), *PATCH_FIGURE_SIZE)
