"""A small data set of synthetic tissue, for searching and picking."""

import shutil

import numpy as np
import pytest

from clips import ffmpeg
from lemonkit.demo.footage import inside, write_video
from small_data_sets import curate

TISSUES = {"SMITH": "fat", "JONES": "bowel", "BROWN": "fat"}


@pytest.fixture(scope="session")
def stored_patients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    for seed, (name, tissue) in enumerate(TISSUES.items()):
        (folder / "in" / name).mkdir(parents=True)
        write_video(folder / "in" / name / "a.mp4", [(4, inside(tissue, seed))])
    red_out = np.zeros((96, 160, 3), np.uint8)
    red_out[..., 0] = np.linspace(170, 255, 160)
    red_out[..., 1] = np.linspace(30, 70, 160)
    raw = "-f rawvideo -pix_fmt rgb24 -s 160x96 -r 5 -i -"
    ffmpeg(*raw.split(), "-pix_fmt", "yuv420p", folder / "in/SMITH/red_out.mp4", stdin=red_out.tobytes() * 10)
    settings = {"curate.select.duplicate_threshold": 1}
    curate(folder / "in", folder / "sets/data", settings, case_pattern="SMITH|JONES|BROWN")
    return folder


@pytest.fixture
def patients(stored_patients, tmp_path):
    """Return the path of a data set of three patients, with 20 frames each. SMITH also has a video of a red-out."""
    return shutil.copytree(stored_patients / "sets", tmp_path / "sets") / "data"
