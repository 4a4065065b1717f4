"""What `predict`, `embed` and `onnx` store: no needless name, and nothing from a damaged journal."""

import pytest

import labelled_data
import lemonkit
import miniatures
from commands import evaluate, files_of, lemon
from labelled_data import INPUT_SIZE_OPTION, LINEAR_ONLY, files_with_the_name, flip_a_bit
from lemonkit.plugins.backbones import Encoder
from lemonkit.prediction import resume

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def named_data(tmp_path_factory):
    return labelled_data.write_named_data(tmp_path_factory.mktemp("named"))


def test_files_are_named_only_in_the_table_of_frames(named_data, tmp_path):
    backbone = named_data / "first"
    evaluate("table", named_data / "cases.csv", LINEAR_ONLY, backbone, output=tmp_path / "trained")
    head_option = "--head", tmp_path / "trained/heads/table/label-linear"
    output = tmp_path / "out"
    video = tmp_path / "quixley.mp4"
    miniatures.save_video(video, [0, 1], fps=1)
    for name, source in ("video", video), ("images", named_data / "images"):
        lemon("predict", backbone, source, *head_option, "-o", output / f"predicted-{name}")
        lemon("embed", backbone, source, "-o", output / f"embedded-{name}")
    lemon("onnx", backbone, *head_option, "-o", output / "onnx")
    assert len(list(output.glob("*/output.json"))) == 5
    assert files_with_the_name(output) == ["embedded-images/frames.csv", "predicted-images/frames.csv"]
    assert "QUIXLEY" not in (output / "embedded-images/frames.csv").read_text(), "the input's path is not needed"


def test_other_features_are_kept_in_the_private_folder_and_equal_ones_are_not_doubled(named_data, tmp_path):
    output = tmp_path / "out"
    for _ in range(2):
        lemonkit.embed(named_data / "first", named_data / "images/a", output)
    first = files_of(output)
    assert not (tmp_path / "out.private").exists()
    lemonkit.embed(named_data / "first", named_data / "images/b", output)
    assert files_of(tmp_path / "out.private/earlier/1") == first
    assert files_of(output) != first
    assert files_of(output).keys() == first.keys()


def test_an_interrupted_embedding_does_not_go_on_from_a_damaged_journal(tmp_path, monkeypatch):
    miniatures.masks(tmp_path / "images")
    command = "embed", "random:test_vit", tmp_path / "images", *INPUT_SIZE_OPTION, "-o"
    lemon(*command, tmp_path / "whole")
    real_outputs = Encoder.outputs
    num_calls = 0

    def interrupt_the_fourth_batch(*arguments):
        nonlocal num_calls
        num_calls += 1
        if num_calls == 4:
            raise KeyboardInterrupt
        return real_outputs(*arguments)

    monkeypatch.setattr(resume, "SAVE_EVERY", 0)
    monkeypatch.setattr(Encoder, "outputs", interrupt_the_fourth_batch)
    lemon(*command, tmp_path / "resumed", exit_code=1)
    [page] = tmp_path.glob(".resumed.journal*/*-1.npz")
    page.write_bytes(flip_a_bit(page.read_bytes()))
    assert f"{page}: damaged" in lemon(*command, tmp_path / "resumed").stderr
    assert files_of(tmp_path / "resumed") == files_of(tmp_path / "whole")


def test_a_folder_search_skips_bins_and_thumbnails_and_names_other_files(tmp_path):
    for name in "a.png", "$RECYCLE.BIN/S-1-5/b.png", "@eaDir/a.png/SYNOPHOTO_THUMB_M.jpg", "#recycle/c.png":
        miniatures.save(tmp_path / "in" / name, miniatures.image_of(1))
    miniatures.save(tmp_path / "in/case.docx", "")
    result = lemon("embed", "random:test_vit", tmp_path / "in", *INPUT_SIZE_OPTION, "-o", tmp_path / "out")
    assert (tmp_path / "out/frames.csv").read_text().split() == ["frame,file", "0,a.png"]
    assert "RECYCLE" in result.stderr.upper()
    assert "docx" in result.stderr
