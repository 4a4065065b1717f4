"""Chooses the frames that are most worth labelling, and writes them out with a table for their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.files import AnyPath, locked
from lemonkit._io.progress import notice
from lemonkit.browsing.picking.choosing import choose_rows
from lemonkit.browsing.picking.folder import PickFolder
from lemonkit.curation.export.folder import unmasked_videos
from lemonkit.curation.export.subset import choose_subset
from lemonkit.data_stages import image_exporter_of
from lemonkit.dataset import Dataset, open_dataset
from lemonkit.dataset.picks import read_picks, record_picks
from lemonkit.errors import LemonError
from lemonkit.plugins.backbone_components import Backbone

MAX_FRAMES = 10_000


@dataclass(frozen=True)
class Picked:
    """The frames that `pick` has added to its output folder.

    Attributes:
        path: The output folder.
        table: The file `labels.csv`, which has a row for each image of this pick and of earlier picks into the folder.
        frames: The `video`, `case`, `time` and `path` of each new image, the most useful first.
    """

    path: Path
    table: Path
    frames: list[dict[str, object]]


def pick(
    dataset: Dataset | AnyPath,
    n: int,
    output: AnyPath,
    *,
    head: AnyPath | None = None,
    backbone: AnyPath | Backbone | None = None,
    cases: str | Sequence[str] = (),
    where: Mapping[str, str | Sequence[str]] | None = None,
    waive_consent: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> Picked:
    """Choose frames of a data set to label, and copy them to a folder.

    The frames are varied, spread over cases (patients), clear enough to label, and unlike earlier picks.

    Args:
        dataset: A curated data set, or its folder.
        n: How many frames to pick.
        output: The folder for `images/` and `labels.csv`. If it holds earlier picks, the new frames are added to them.
        head: The folder of a trained head. Frames on which this head is uncertain are then preferred.
        backbone: The backbone that `head` was trained on, if it cannot be found automatically.
        cases: Pick only from these cases. Give each by its name, or by the path or id of one of its videos.
        where: Pick only from files with these values in the table given to `curate`, as in `{"Consent": "yes"}`. A list
            allows several values.
        waive_consent: Pick even though that table has a consent column on which `where` does not filter.
        seed: The random seed.
        device: Where the head and the filters run.
    """
    if not 1 <= n <= MAX_FRAMES:
        raise LemonError(f"-n must be from 1 to {MAX_FRAMES:,}")
    if seed < 0:
        raise LemonError("--seed must not be negative")
    if backbone is not None and head is None:
        raise LemonError("--backbone is the backbone of --head; give both")
    if not isinstance(dataset, Dataset):
        dataset = open_dataset(dataset)
    PickFolder.check(Path(output))
    subset = choose_subset(dataset, cases, where, waive_consent=waive_consent)
    uncertainty = None
    if head is not None:
        from lemonkit.browsing.picking.uncertainty import HeadUncertainty  # only a head needs torch

        uncertainty = HeadUncertainty(Path(head), backbone, dataset.path, device)

    exporter = image_exporter_of(dataset, subset, device)
    videos = dataset.videos.to_pylist()
    unmasked = unmasked_videos((video for video in videos if video["video"] in subset.videos), exporter)
    is_masked = np.array([video["video"] not in unmasked for video in videos])

    with locked(Path(output)):
        folder = PickFolder(Path(output), dataset, exporter)
        folder.follow_dataset()
        earlier = np.union1d(read_picks(dataset), folder.listed_rows()).astype(np.intp)
        is_allowed = subset.frames & is_masked[dataset.video_numbers]
        rows = choose_rows(dataset, is_allowed, earlier, n, np.random.default_rng(seed), uncertainty)
        _check_enough(rows, n, dataset)
        frames = folder.add(rows)
        record_picks(dataset, np.union1d(earlier, rows))
    return Picked(Path(output), folder.table, frames)


def _check_enough(rows: NDArray[np.intp], count: int, dataset: Dataset) -> None:
    others = "were picked before, are near-duplicates, or show too little"
    if not len(rows):
        raise LemonError(f"{dataset.path}: has no frame left to pick; those that may be picked {others}")
    if len(rows) < count:
        notice(f"Only {len(rows):,} of the {count:,} frames could be picked. All others {others}.")
