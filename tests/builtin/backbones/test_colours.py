"""The default embedder's colour histogram shares each lit pixel between the bins around its chromaticity."""

import numpy as np
import pytest
import torch

from lemonkit.builtin.backbones import colours


def histogram_by_loop(image):
    counts = np.zeros((8, 8))
    lit = [pixel + colours.NOISE_LEVEL for pixel in image.reshape(-1, 3) if pixel.max() > colours.BLACK_LEVEL]
    for red, green, blue in lit:
        red_weights = [np.interp(np.log(red / green), colours.RED_CENTRES, one_hot) for one_hot in np.eye(8)]
        blue_weights = [np.interp(np.log(blue / green), colours.BLUE_CENTRES, one_hot) for one_hot in np.eye(8)]
        counts += np.outer(red_weights, blue_weights)
    return counts.ravel() / max(len(lit), 1)


@pytest.mark.parametrize("brightest", [10, 40, 256])
def test_the_histogram_is_that_of_a_loop_over_the_pixels(brightest):
    image = np.random.default_rng(0).integers(brightest, size=(9, 7, 3)).astype(np.float32)
    [histogram] = colours.chromaticity_histogram(torch.from_numpy(image).permute(2, 0, 1)[None])
    np.testing.assert_allclose(histogram, histogram_by_loop(image), atol=1e-5)
