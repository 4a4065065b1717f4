"""Turns a head's logits into a mask, quickly enough for every frame of a video."""

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lemonkit.evaluation import logits_to_mask


def upsampled_mask(logits: Tensor, height: int, width: int) -> NDArray[np.uint8]:
    """Return the mask that evaluation scores. On a CPU it takes a class at a time, which stays within the cache."""
    if not logits.is_cpu:
        return logits_to_mask(logits, (height, width))
    planes = (cv2.resize(plane, (width, height)) for plane in logits.float().contiguous().numpy())
    largest = next(planes)
    mask = np.zeros((height, width), np.uint8)
    for class_index, plane in enumerate(planes, 1):
        np.copyto(mask, class_index, where=plane > largest)
        np.maximum(largest, plane, out=largest)
    return mask
