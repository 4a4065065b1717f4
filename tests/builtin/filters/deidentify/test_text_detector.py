"""The text detector gives the same maps in torch as in ONNX Runtime, and they are split into regions."""

import cv2
import numpy as np
import pytest

from lemonkit.builtin.filters.deidentify import text_detector
from lemonkit.builtin.filters.deidentify.text_detector import TextMap, detect_text

LIKE_A_GPU = "cpu:0"  # any device but "cpu" gets the code that a GPU runs


@pytest.mark.slow
def test_torch_in_batches_matches_onnx_runtime(frames_at, monkeypatch):
    monkeypatch.setattr(text_detector, "MAX_BATCH_PIXELS", 2 * 448 * 608)
    images = frames_at("cholec18.mp4", [1, 5, 9], size=(400, 300))
    for number, image in enumerate(images):
        cv2.putText(image, "Okafor 71", (40, 60 + 80 * number), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255))
    for in_torch, expected in zip(detect_text(images, LIKE_A_GPU), detect_text(images, "cpu"), strict=True):
        assert expected.probabilities.max() > 0.9
        np.testing.assert_allclose(in_torch.probabilities, expected.probabilities, atol=1e-3)


def test_a_line_within_a_ring_is_a_region_and_the_hole_is_not():
    probabilities = cv2.circle(np.zeros((200, 200), np.float32), (100, 100), 90, 0.5, 5)
    probabilities[95:105, 60:140] = 1
    regions = TextMap(probabilities, np.ones(2)).regions(0.15)
    heights = [round(np.ptp(region.contour[:, 1]), -1) for region in regions]
    assert sorted(heights) == [10, 190]
