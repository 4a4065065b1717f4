"""A data set in a notebook."""

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import transforms

import lemonkit
from lemonkit._io.images import resize


def test_a_default_loader_batches_frames_with_their_rows(small_dataset):
    frames = small_dataset.to_torch("kept", size=32)
    batch = next(iter(DataLoader(frames, batch_size=len(frames), shuffle=True, num_workers=1)))
    assert sorted(batch["row"].tolist()) == small_dataset.rows("kept").tolist()
    rows = small_dataset.frames.take(batch["row"].numpy())
    assert (batch["video"], batch["time"].tolist()) == (rows["video"].to_pylist(), rows["time"].to_pylist())
    assert set(batch["case"]) == set(small_dataset.videos["case"].to_pylist())
    expected = resize(small_dataset.images(batch["row"].numpy())[0], 32, 32)
    assert batch["image"].dtype == torch.float32
    assert np.allclose(255 * batch["image"][0].permute(1, 2, 0), expected, atol=1e-3)

    transform = transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()])
    assert small_dataset.to_torch(transform=transform)[-1]["image"].shape == (3, 8, 8)


def test_the_summary_has_counts_and_thumbnails_and_no_path(small_dataset):
    html = small_dataset._repr_html_()
    selected = small_dataset.counts()["selected"]
    assert f"{selected} selected" in html
    assert f"{selected} selected" in repr(small_dataset)
    assert html.count("<img") == min(selected, 12)
    assert small_dataset.path.parent.name not in html


def test_dir_lists_the_api():
    assert {"curate", "open_dataset", "pick", "search"} <= set(dir(lemonkit))
    assert all(callable(getattr(lemonkit, name)) for name in dir(lemonkit))
