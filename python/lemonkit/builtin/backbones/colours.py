"""Appends a histogram of an image's colours to an encoder's features."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from lemonkit.plugins import Encoder

# The centres of the bins, as the logarithms of red over green and of blue over green. They lie closest around grey.
RED_CENTRES = (-0.6, -0.3, -0.1, 0, 0.12, 0.35, 0.7, 1.3)
BLUE_CENTRES = (-1.2, -0.6, -0.3, -0.1, 0, 0.1, 0.25, 0.6)
BLACK_LEVEL = 24  # darker pixels are border or paint, and are not counted
NOISE_LEVEL = 8  # added to each channel, so that a dark pixel's ratios mean something
HISTOGRAM_LENGTH = 0.6  # as a vector, beside features of length 1


class WithColours(Encoder):
    """An encoder's L2-normalised features, followed by the square roots of a chromaticity histogram."""

    def __init__(self, encoder: Encoder) -> None:
        dimensions = encoder.dimensions + len(RED_CENTRES) * len(BLUE_CENTRES)
        super().__init__(encoder.size, dimensions, mean=(0, 0, 0), std=(1, 1, 1))
        self.encoder = encoder
        self.model_name = encoder.model_name
        self.licence = encoder.licence

    def features(self, normalised: Tensor) -> Tensor:
        """Return the joined features of images whose values run from 0 to 1."""
        pixels = 255 * normalised
        features = normalize(self.encoder(pixels).float())
        with torch.autocast("cuda" if pixels.is_cuda else "cpu", enabled=False):
            histogram = chromaticity_histogram(avg_pool2d(pixels.float(), 2))
        return torch.cat([features, HISTOGRAM_LENGTH * histogram.sqrt()], dim=1)


def chromaticity_histogram(pixels: Tensor) -> Tensor:
    """Return the share of each image's lit pixels in each bin. A pixel is shared between the bins around it."""
    colours = pixels.flatten(2)
    is_lit = colours.amax(dim=1) > BLACK_LEVEL
    red, green, blue = (colours + NOISE_LEVEL).log().unbind(dim=1)
    red_weights = _bin_weights(red - green, RED_CENTRES) * is_lit[..., None]
    blue_weights = _bin_weights(blue - green, BLUE_CENTRES)
    counts = red_weights.transpose(1, 2) @ blue_weights
    return counts.flatten(1) / is_lit.sum(dim=1, keepdim=True).clamp(min=1)


def _bin_weights(values: Tensor, centres: tuple[float, ...]) -> Tensor:
    """Return each value's weight in each bin, by linear interpolation between the two nearest centres."""
    positions = values.new_tensor(centres)
    fractional_bins = ((values[..., None] - positions[:-1]) / positions.diff()).clamp(0, 1).sum(dim=-1, keepdim=True)
    distances = (fractional_bins - torch.arange(len(centres), device=values.device)).abs()
    return (1 - distances).clamp(min=0)
