"""The report of a whole run, on synthetic videos."""

import base64
import json
import re
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import lemonkit
from commands import TINY_TRAINING, files_of
from lemonkit._io.images import decode_image, resize
from lemonkit.demo.footage import inside, theatre
from lemonkit.runs import remove_thumbnails


@pytest.mark.slow
def test_the_report_is_offline_anonymous_and_shows_only_selected_frames(dataset, videos, tmp_path):
    shutil.copytree(dataset.path, tmp_path / "dataset")
    recipe = lemonkit.load_recipe(settings=TINY_TRAINING)
    html = lemonkit.run(videos, tmp_path, recipe, note="<script>alert(1)</script>").report.read_text()
    assert "<script" not in html
    assert "http:" not in html
    assert "https:" not in html
    assert "cannot show" in html
    assert json.loads((tmp_path / "results.json").read_text())["benchmark"] is None
    assert [path.name for path, content in files_of(tmp_path).items() if b"SMITH" in content] == ["sources.parquet"]

    images = dataset.images(dataset.rows("selected"))
    selected = np.array([resize(images[item], 160, 120) for item in range(len(images))], int)
    thumbnails = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', html)
    assert len(thumbnails) == html.count("<img") > 0
    frames = re.findall(r'base64,([^"]+)" alt="A (?:frame of cluster|selected frame)', html)
    assert len(thumbnails) - len(frames) == 1 + 2 * html.count("A selected frame"), "a masked frame, and patches"
    for thumbnail in frames:
        shown = resize(decode_image(base64.b64decode(thumbnail), ""), 160, 120)
        assert abs(selected - shown).mean(axis=(1, 2, 3)).min() < 5


@pytest.mark.slow
def test_test_images_are_shown_only_as_curation_would_store_them(dataset, videos, tmp_path):
    for patient in range(4):
        scenes = [inside("fat", patient), inside("bowel", patient)]
        for number, scene in enumerate([*scenes, theatre] if patient == 0 else scenes):
            image = np.ascontiguousarray(scene(patient))
            cv2.putText(image, "SMITH John 1961", (70, 90), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (0, 255, 0), 2)
            mask = np.zeros(image.shape[:2], np.uint8)
            mask[-60:, 100:160] = 255
            for kind, pixels in ("images", image), ("masks", mask):
                (tmp_path / "labelled" / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(tmp_path / f"labelled/{kind}/patient{patient}_{number}.png")
    shutil.copytree(dataset.path, tmp_path / "run/dataset")
    settings = {"benchmark.masks.folds": 2, "head.linear.epochs": 1, "pretrain.least_rank": 0}
    recipe = lemonkit.load_recipe(settings=TINY_TRAINING | settings)
    outcome = lemonkit.run(videos, tmp_path / "run", recipe, benchmark="masks", data=tmp_path / "labelled")
    html = outcome.report.read_text()
    assert html.index("over 4 test patients") < html.index("selected for training")

    shown = re.findall(r'base64,([^"]+)" alt="A test image', html)
    assert len(shown) == 4, "the first fold tests five images, of which one is of the theatre"
    for text in shown:
        red, green, blue = np.moveaxis(decode_image(base64.b64decode(text), "").astype(int), -1, 0)
        assert np.count_nonzero((green > 200) & (red + blue < 80)) == 0, "the name is painted out"
    remove_thumbnails(outcome.report)
    assert "base64" not in outcome.report.read_text()
