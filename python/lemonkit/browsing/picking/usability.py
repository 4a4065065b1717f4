"""Tells the frames that a person can label from red-outs, smoke, a fogged lens, and frames that are mostly masked."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from numpy.typing import NDArray

from lemonkit._io.images import RGBImage, resize
from lemonkit.dataset import Dataset

MIN_DETAIL = 0.018
MAX_MASKED_FRACTION = 0.25
SIDE = 128  # to which a frame is shrunk, so that noise and resolution do not count
MAX_BLACK_LEVEL = 12
MIN_VISIBLE_FRACTION = 0.05
EDGE_MARGIN = np.ones((9, 9), np.uint8)  # keeps the edges of masks from counting as detail


def usable(dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return whether each of some kept frames shows enough to be labelled."""
    images = dataset.images(rows)
    with ThreadPoolExecutor() as pool:
        details = np.array(list(pool.map(lambda index: detail(images[index]), range(len(images)))))
    masked_fractions = dataset.column("masked_fraction").take(rows).fill_null(0).to_numpy()
    return np.asarray((details >= MIN_DETAIL) & (masked_fractions <= MAX_MASKED_FRACTION))


def detail(image: RGBImage) -> float:
    """Return the local contrast that a quarter of an image's visible pixels exceed, as a fraction of its brightness."""
    small = resize(image, SIDE, SIDE)
    is_lit = np.maximum.reduce(cv2.split(small)) > MAX_BLACK_LEVEL
    is_visible = cv2.erode(is_lit.view(np.uint8), EDGE_MARGIN).astype(bool)
    if is_visible.mean() < MIN_VISIBLE_FRACTION:
        return 0.0
    green = small[..., 1].astype(np.float32)  # vessels have most contrast in it, and red is often saturated
    contrast = cv2.absdiff(cv2.GaussianBlur(green, (0, 0), 0.7), cv2.GaussianBlur(green, (0, 0), 2))
    return float(np.percentile(contrast[is_visible], 75) / small[is_visible].mean())
