"""Prediction, embedding and ONNX export, with heads that were trained on synthetic miniatures."""

import csv
import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import lemon_core as lc
import lemonkit
import miniatures
from commands import QUICK_EVALUATION, as_options, error_of, evaluate, files_of, lemon
from lemonkit._io.images import read_image, resize
from lemonkit._io.phase_files import PHASE_NAMES
from lemonkit.plugins.backbones import Backbone, Encoder
from lemonkit.prediction import resume

pytestmark = pytest.mark.slow

REAL_OUTPUTS = Encoder.outputs
SIZE = list(as_options({"backbone.random.size": QUICK_EVALUATION["backbone.random.size"], "device": "cpu"}))
EVERY_FRAME = "--no-out-of-body-check"  # the miniatures show no body


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    miniatures.cholec80(folder / "cholec80")
    miniatures.masks(folder / "kvasir")
    result = evaluate("cholec80", folder / "cholec80", {"evaluate.heads": ["linear", "tcn", "pooled"]}, output=folder)
    evaluate("kvasir-seg", folder / "kvasir", {"evaluate.heads": ["boosted", "dpt"]}, output=folder)
    head_options = [f"--head={head}" for head in sorted(folder.glob("heads/*/*"))]
    return folder, result, head_options


def count_passes(monkeypatch, interrupt_after=None):
    """Return a list that gets the batch size of each pass of a backbone. Ctrl-C can be pressed after some."""
    batch_sizes = []

    def outputs(encoder, pixels, depths):
        if len(batch_sizes) == interrupt_after:
            raise KeyboardInterrupt
        batch_sizes.append(len(pixels))
        return REAL_OUTPUTS(encoder, pixels, depths)

    monkeypatch.setattr(Encoder, "outputs", outputs)
    return batch_sizes


def round_maps_as_evaluation_does(monkeypatch):
    """Round feature maps to half precision, in which evaluation caches them. That can turn a near tie."""
    unrounded = Encoder.outputs

    def outputs(encoder, pixels, depths):
        features, maps = unrounded(encoder, pixels, depths)
        return features, {depth: feature_map.half().float() for depth, feature_map in maps.items()}

    monkeypatch.setattr(Encoder, "outputs", outputs)


def rows_of(folder):
    with (folder / "frames.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_all_heads_share_one_pass_and_predict_what_was_evaluated(trained, tmp_path, monkeypatch):
    folder, result, heads = trained
    passes = count_passes(monkeypatch)
    round_maps_as_evaluation_does(monkeypatch)
    command = ["predict", "random:test_vit", folder / "cholec80/videos/video80.mp4", *heads, *SIZE, EVERY_FRAME]
    printed = lemon(*command, "-o", tmp_path / "one").stdout
    assert "Latency of a batch of 1: median" in printed
    assert "frames a second" in printed
    assert passes == [1] * 15

    rows = rows_of(tmp_path / "one")
    assert len(rows) == 15
    labels = (folder / "cholec80/phase_annotations/video80-phase.txt").read_text().split()
    accuracies = [score for score in result.scores if score.metric == "video accuracy"]
    assert [score.head for score in accuracies] == ["linear", "tcn", "pooled"]
    for score in accuracies:
        right = [row[f"phase-{score.head}"] == phase for row, phase in zip(rows[:14], labels[3::50], strict=False)]
        evaluated = score.backbones["random:test_vit"].groups["video80"]
        assert sum(right) == round(14 * evaluated)
    assert len(lc.frames_at(tmp_path / "one/overlay.mp4", [0, 2.8])) == 2

    lemon(*command, "-o", tmp_path / "four", "--batch-size", 4, "--no-overlay")
    for row, other in zip(rows, rows_of(tmp_path / "four"), strict=True):
        for column in (f"phase-tcn: {name}" for name in PHASE_NAMES["cholec80"]):
            assert float(row[column]) == pytest.approx(float(other[column]), abs=2e-4)


def test_an_interrupted_prediction_goes_on_unless_its_input_has_changed(trained, tmp_path, monkeypatch):
    folder, _, heads = trained
    video = shutil.copy(folder / "cholec80/videos/video80.mp4", tmp_path)
    command = ["predict", "random:test_vit", video, *heads, *SIZE, EVERY_FRAME, "-o"]
    lemon(*command, tmp_path / "whole")
    monkeypatch.setattr(resume, "SAVE_EVERY", 0)

    def frames_computed(interrupt_after=None):
        passes = count_passes(monkeypatch, interrupt_after)
        lemon(*command, tmp_path / "parts", exit_code=1 if interrupt_after else 0)
        return len(passes)

    assert [frames_computed(4), frames_computed(5), frames_computed()] == [4, 5, 6]
    assert files_of(tmp_path / "parts") == files_of(tmp_path / "whole")
    assert not list(tmp_path.glob(".*"))
    frames_computed(4)
    shutil.copy(folder / "cholec80/videos/video80.mp4", video)
    assert frames_computed() == 15


def test_frames_outside_the_body_are_marked_and_leave_no_trace(trained, videos, tmp_path, monkeypatch):
    _, _, heads = trained
    video = videos / "SMITH_a.mp4"
    # The threshold is low, since drawn tissue is less convincing than real tissue.
    check = as_options({"filter.inside-fast": {"threshold": 0.2, "sure": 0.2, "margin": 2}})
    command = ["predict", "random:test_vit", video, *heads, *SIZE, *check, "-o"]
    assert json.loads(lemon(*command, tmp_path / "whole", "--json").stdout)["outside"] == 4
    rows = rows_of(tmp_path / "whole")
    outside = [7, 8, 9, 10]  # two seconds, and the margin after them
    inside = [second for second in range(16) if second not in outside]
    assert [second for second, row in enumerate(rows) if row["outside"] == "1"] == outside
    head_columns = list(rows[0])[2:-2]
    assert {rows[second][column] for second in outside for column in head_columns} == {""}
    assert sorted(int(mask.stem) for mask in tmp_path.glob("whole/masks/polyp-dpt/*")) == inside
    shown = lc.frames_at(tmp_path / "whole/overlay.mp4", [second / 5 for second in range(16)])
    assert [second for second, frame in enumerate(shown) if frame.pixels[40:400].max() < 16] == outside

    # The TCN's memory is as if those frames had been cut.
    for frame in lc.frames_at(video, inside):
        miniatures.save(tmp_path / f"cut/{frame.time:02.0f}.png", frame.pixels)
    lemon("predict", "random:test_vit", tmp_path / "cut", *heads, *SIZE, EVERY_FRAME, "-o", tmp_path / "without")
    for second, row in zip(inside, rows_of(tmp_path / "without"), strict=True):
        for column in (f"phase-tcn: {name}" for name in PHASE_NAMES["cholec80"]):
            assert rows[second][column] == row[column]

    # Interrupted within the span, it must remember the margin.
    monkeypatch.setattr(resume, "SAVE_EVERY", 0)
    count_passes(monkeypatch, interrupt_after=7)
    lemon(*command, tmp_path / "parts", exit_code=1)
    for chunk in tmp_path.glob(".parts.journal*/*-9.npz"):
        chunk.unlink()
    passes = count_passes(monkeypatch)
    lemon(*command, tmp_path / "parts")
    assert len(passes) == 5
    assert files_of(tmp_path / "parts") == files_of(tmp_path / "whole")


def test_an_input_that_is_all_outside_the_body_says_so(trained, videos, tmp_path):
    printed = lemon("predict", "random:test_vit", videos / "SMITH_talk.mp4", *trained[2], *SIZE, "-o", tmp_path).stdout
    assert "with no predictions: 2 of them" in printed
    assert "Latency" not in printed


def test_a_folder_gives_masks_at_each_images_size_and_names_stay_text(trained, tmp_path):
    folder, _, heads = trained
    for name in "=1+1", "frame10", "frame2":
        miniatures.save(tmp_path / f"in/{name}.png", resize(read_image(folder / "kvasir/images/p0_1.jpg"), 90, 50))
    (tmp_path / "in/bad.jpg").write_text("no image")
    command = "predict", "random:test_vit", tmp_path / "in", *heads, *SIZE, EVERY_FRAME
    assert "bad.jpg" in lemon(*command, "-o", tmp_path / "out").stderr
    rows = rows_of(tmp_path / "out")
    assert [row["file"] for row in rows] == ["'=1+1.png", "frame2.png", "frame10.png"]
    mask = np.array(Image.open(tmp_path / "out" / rows[0]["polyp-dpt"]))
    assert mask.shape == (50, 90)
    assert mask[:, :40].mean() > 0.9 > 0.1 > mask[:, 50:].mean()
    lemon("embed", "random:test_vit", tmp_path, *SIZE, "-o", tmp_path / "features")
    assert len(rows_of(tmp_path / "features")) == len(rows), "the masks were taken for frames"


def test_prediction_refuses_what_would_give_a_wrong_result_or_lose_a_file(trained, tmp_path):
    folder, _, heads = trained
    video, output = folder / "cholec80/videos/video80.mp4", ("-o", tmp_path)
    assert "was trained on random:test_vit" in error_of("predict", "random:test_vit", video, *heads, *output)
    assert "was trained on" in error_of("predict", "random:test_vit", video, *heads, *SIZE, "--seed", 1, *output)
    assert "cannot run at 5" in error_of("predict", "random:test_vit", video, *heads, *SIZE, "--fps", 5, *output)
    for _ in range(2):
        lemon("embed", "random:test_vit", video, *SIZE, *output)
    (tmp_path / "notes.txt").touch()
    assert "did not write" in error_of("embed", "random:test_vit", video, *SIZE, *output)


def test_embed_gives_the_backbones_features(trained, tmp_path):
    images = trained[0] / "kvasir/images"
    encoder = Backbone.named("random:test_convnext", {"random": {"size": 32}}).load().eval()
    (tmp_path / "backbone").mkdir()
    encoder.export(tmp_path / "backbone")
    assert lemonkit.embed(tmp_path / "backbone", images, tmp_path / "out").frames == 20
    expected = encoder.embed([read_image(images / row["file"]) for row in rows_of(tmp_path / "out")])
    np.testing.assert_allclose(np.load(tmp_path / "out/features.npy"), expected, atol=1e-4)


@pytest.mark.parametrize(
    "reshape",
    [lambda features: features[..., None], lambda features: features.T, lambda features: (features,)],
    ids=["a map", "transposed", "a tuple"],
)
def test_features_that_are_not_a_vector_for_each_image_are_refused(trained, tmp_path, monkeypatch, reshape):
    monkeypatch.setattr(Encoder, "outputs", lambda *arguments: (reshape(REAL_OUTPUTS(*arguments)[0]), {}))
    assert "B x D" in error_of("embed", "random:test_vit", trained[0] / "kvasir/images", *SIZE, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_predicting_in_onnx_runtime_gives_what_pytorch_does(trained, tmp_path):
    folder = trained[0]
    head = f"--head={folder}/heads/cholec80/phase-tcn"
    command = "predict", "random:test_vit", folder / "cholec80/videos/video80.mp4", head, *SIZE, EVERY_FRAME
    lemon(*command, "--no-overlay", "-o", tmp_path / "torch")
    lemon(*command, "--no-overlay", "--onnx", "--batch-size", 2, "-o", tmp_path / "onnx")
    for row, other in zip(rows_of(tmp_path / "torch"), rows_of(tmp_path / "onnx"), strict=True):
        for column in (f"phase-tcn: {name}" for name in PHASE_NAMES["cholec80"]):
            assert float(row[column]) == pytest.approx(float(other[column]), abs=2e-4)


def test_onnx_gives_what_predict_does(trained, tmp_path):
    folder, _, heads = trained
    exported = json.loads(lemon("onnx", "random:test_vit", *heads, *SIZE, "-o", tmp_path / "onnx", "--json").stdout)
    assert exported["latency"] > 0
    assert "thread" in exported["hardware"]
    images = shutil.copytree(folder / "kvasir/images", tmp_path / "in")
    lemon("predict", "random:test_vit", images, *heads, *SIZE, EVERY_FRAME, "-o", tmp_path / "out")
    described = json.loads((tmp_path / "onnx/output.json").read_text())
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    memory = np.zeros(session.get_inputs()[1].shape, np.float32)
    rows = rows_of(tmp_path / "out")
    assert len(rows) == 20
    for row in rows[:6]:
        pixels = read_image(images / row["file"]).transpose(2, 0, 1)[None]
        outputs = dict(
            zip(described["outputs"], session.run(None, {"pixels": pixels, "phase-tcn.memory": memory}), strict=True)
        )
        memory = outputs["phase-tcn.next_memory"]
        assert outputs["phase-tcn"][0] == pytest.approx(
            [float(row[f"phase-tcn: {name}"]) for name in PHASE_NAMES["cholec80"]], abs=2e-4
        )
    assert b"site-packages" not in (tmp_path / "onnx/model.onnx").read_bytes()


def test_bf16_predicts_and_embeds_nearly_as_fp32_does(trained, tmp_path):
    folder, _, heads = trained
    frames = folder / "cholec80/videos/video80.mp4"
    chances = {}
    features = {}
    for precision in "bf16", "fp32":
        options = *SIZE, "--set", f'evaluate.precision="{precision}"'
        output = tmp_path / precision
        lemon("predict", "random:test_vit", frames, *heads, *options, EVERY_FRAME, "--no-overlay", "-o", output / "p")
        lemon("embed", "random:test_vit", frames, *options, "-o", output / "e")
        chances[precision] = np.array(
            [[float(row[key]) for key in row if ": " in key] for row in rows_of(output / "p")]
        )
        features[precision] = np.load(output / "e/features.npy")
    assert features["bf16"].dtype == np.float32
    assert 0 < abs(features["bf16"] - features["fp32"]).max() < 0.1
    assert 0 < abs(chances["bf16"] - chances["fp32"]).mean() < 0.02
