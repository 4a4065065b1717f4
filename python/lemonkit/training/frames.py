"""The frames that a run draws from."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit.dataset import Dataset, FrameImages
from lemonkit.files import atomic
from lemonkit.plugins.training import Augmentation, Frames, KeptVideo


@dataclass(frozen=True)
class TrainingFrames:
    """`images` are the kept frames, and `videos` has a number for each. `anchors` are the selected among them."""

    images: FrameImages
    videos: NDArray[np.int32]
    anchors: Frames

    @classmethod
    def of(cls, dataset: Dataset) -> "TrainingFrames":
        kept = dataset.rows("kept")
        return cls(dataset.images(kept), dataset.video_numbers[kept], np.searchsorted(kept, dataset.rows("selected")))


def find_pools(dataset: Dataset, anchors: Frames, augmentation: Augmentation, path: Path) -> None:
    """Stored, since the search is slow and a resumed run must draw from the same pools."""
    if not path.exists():
        pools = augmentation.pools(kept_videos(dataset), anchors)
        with atomic(path) as unfinished, unfinished.open("wb") as file:
            np.save(file, pools)


def kept_videos(dataset: Dataset) -> list[KeptVideo]:
    kept, times = dataset.rows("kept"), dataset.frames["time"].to_numpy()
    videos = []
    for number, row in enumerate(dataset.videos.select(["video", "case", "procedures"]).to_pylist()):
        rows = dataset.rows_of(number)
        first, end = np.searchsorted(kept, [rows.start, rows.stop]).tolist()
        if end > first:
            embeddings = partial(_embeddings, dataset, number, kept[first:end] - rows.start)
            case = row["case"] or row["video"]
            videos.append(KeptVideo(first, times[kept[first:end]], case, row["procedures"] or (), embeddings))
    return videos


def _embeddings(dataset: Dataset, video: int, places: NDArray[np.intp]) -> NDArray[np.float32]:
    return dataset.video_embeddings(video)[places].astype(np.float32)
