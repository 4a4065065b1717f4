"""DINO's views of a frame: two large crops and several small ones."""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeInt
from torchvision.transforms import InterpolationMode, v2

from lemonkit.images import Picture
from lemonkit.plugins.training import Augmentation


class MultiCrop(Augmentation):
    """Global crops cover from `area_split` of the frame to all of it, and local ones less than that."""

    global_size: int = Field(224, ge=16, le=2048)
    local_size: int = Field(98, ge=16, le=2048)
    local_views: NonNegativeInt = 8
    area_split: float = Field(0.32, gt=0.05, le=1)
    hue: float = Field(0.1, ge=0, le=0.5)

    def views(self, picture: Picture, seed: int) -> Sequence[Picture]:
        large, small = (self.area_split, 1.0), (0.05, self.area_split)
        transforms = [
            self._transform(self.global_size, large, blur=1.0, solarise=0.0),
            self._transform(self.global_size, large, blur=0.1, solarise=0.2),
            *[self._transform(self.local_size, small, blur=0.5, solarise=0.0)] * self.local_views,
        ]
        image = torch.from_numpy(picture).permute(2, 0, 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return [transform(image).permute(1, 2, 0).numpy() for transform in transforms]

    def _transform(self, size: int, area: tuple[float, float], blur: float, solarise: float) -> v2.Compose:
        # The published blur is meant for 224-pixel views.
        sigma = 2.0 * self.global_size / 224
        return v2.Compose(
            [
                v2.RandomResizedCrop(size, area, interpolation=InterpolationMode.BICUBIC),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, self.hue)], 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(9, (sigma / 20, sigma))], blur),
                v2.RandomSolarize(128, solarise),
            ]
        )
