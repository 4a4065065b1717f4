"""Gives a data set's frames to PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils import data

from lemonkit._io.images import resize
from lemonkit.dataset.shards import FrameImages


@dataclass(frozen=True, eq=False, repr=False)
class TorchFrames(data.Dataset[dict[str, Any]]):
    """Stored frames as a PyTorch data set. `Dataset.to_torch` makes one, and describes its items.

    It holds only arrays and one string for each video, so a data loader's workers start quickly.
    """

    images: FrameImages
    rows: NDArray[np.intp]
    times: NDArray[np.float64]
    video_numbers: NDArray[np.int32]
    video_ids: list[str]
    case_ids: list[str]
    size: int
    transform: Callable[[Image.Image], Any] | None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        pixels = self.images[index]
        if self.transform:
            image = self.transform(Image.fromarray(pixels))
        else:
            image = torch.from_numpy(resize(pixels, self.size, self.size)).permute(2, 0, 1).contiguous() / 255
        return {"image": image, **self.describe(index)}

    def describe(self, index: int) -> dict[str, Any]:
        """Return all of an item but its image."""
        video = self.video_numbers[index]
        return {
            "video": self.video_ids[video],
            "case": self.case_ids[video],
            "time": float(self.times[index]),
            "row": int(self.rows[index]),
        }
