"""`lemon fit` learns from verdicts or from labelled folders, and curation then uses the result."""

import shutil

import numpy as np
import pytest
from PIL import Image

import lemonkit
from commands import as_options, error_of, files_of, lemon
from lemonkit._io.hashing import content_key
from lemonkit.builtin.filters.content.inside import Inside
from lemonkit.dataset import Verdict
from lemonkit.demo.footage import inside, slide, theatre
from lemonkit.plugins import registry
from lemonkit.plugins.base import ModelPath
from lemonkit.plugins.filters import EmbeddingFilter
from small_data_sets import FRAMES, SETTINGS, clips, curate

pytestmark = pytest.mark.slow

REJECTED_UNTIL = 1.6  # seconds, which is two frames


def reject_start(dataset, video):
    with lemonkit.open_dataset(dataset).review.edit(video) as verdicts:
        verdicts.append(Verdict(action="reject", span=(0, REJECTED_UNTIL)))


def scores_at_start(frames, video):
    at_start = [frame for frame in frames if frame["video"] == video and frame["time"] <= REJECTED_UNTIL]
    assert len(at_start) == 2
    return [frame["score_inside"] for frame in at_start]


@pytest.mark.usefixtures("no_models", "no_decoding")
def test_the_out_of_body_classifier_learns_from_two_verdicts_without_decoding(dataset, videos, copy):
    assert "no frame has a verdict" in error_of("fit", copy)
    reviewed = content_key(videos / "SMITH_b.mp4")
    reject_start(copy, reviewed)
    assert "rightly after: 1" in lemon("fit", copy).stdout

    before = dataset.frames.to_pylist()
    after = lemonkit.curate(videos, copy).frames.to_pylist()
    assert max(scores_at_start(after, reviewed)) < 0.7
    others_kept_before = [frame["kept"] for frame in before if frame["video"] != reviewed]
    assert any(others_kept_before)
    assert [frame["kept"] for frame in after if frame["video"] != reviewed] == others_kept_before


@pytest.mark.usefixtures("no_models")
def test_a_fit_goes_by_the_data_sets_threshold_and_weights_and_is_used(videos, copy, tmp_path):
    weights = shutil.copy(Inside.shipped_file("dinov2-fast"), tmp_path / "inside.json")
    settings = {"filter.inside": {"threshold": 0.02, "weights": str(weights)}}
    lemonkit.curate(videos, copy, lemonkit.load_recipe(settings=settings))
    reviewed = content_key(videos / "SMITH_b.mp4")
    reject_start(copy, reviewed)
    lemon("fit", copy)
    assert max(scores_at_start(lemonkit.open_dataset(copy).frames.to_pylist(), reviewed)) < 0.02
    assert "would go unused" in error_of("fit", copy, "--filter", "resnet-frames")

    fitted = copy / "review/weights-inside"
    fitted.write_text(fitted.read_text().replace("1", "2", 1))
    assert f"{fitted}: damaged" in error_of("review", copy, "--apply")


def storyboard_of(scene, seed):
    """Return 16 frames of a scene in a grid, at the size of one frame."""
    rows = [np.hstack([scene(seed + 4 * row + column) for column in range(4)]) for row in range(4)]
    return np.vstack(rows)[::4, ::4]


def write_labelled_folders(folder, count, as_storyboards=False):
    """Write `count` images of surgery, and as many of other scenes."""
    scenes_by_label = {"Surgical": [inside("fat", 7), inside("bowel", 8)], "non_surgical": [theatre, slide]}
    for label, scenes in scenes_by_label.items():
        (folder / label).mkdir(parents=True)
        for number in range(count):
            scene = scenes[number % len(scenes)]
            image = storyboard_of(scene, number) if as_storyboards else scene(number)
            Image.fromarray(image).save(folder / label / f"{number}.jpg")
    return folder


@pytest.mark.parametrize("name", ["resnet-frames", "resnet-storyboard"])
def test_a_resnet_is_fitted_on_folders_and_then_curates(videos, tmp_path, name):
    labelled = write_labelled_folders(tmp_path / "labelled", 8, as_storyboards=name == "resnet-storyboard")
    weights = tmp_path / "weights"
    lemon("fit", labelled, "--filter", name, "-o", weights, *as_options({f"filter.{name}": {"size": 64, "epochs": 12}}))
    settings = {"curate.fps": 1, "curate.filters": [name], f"filter.{name}": {"size": 64, "weights": str(weights)}}
    curated = curate(videos, tmp_path / "dataset", settings)
    surgery = {content_key(videos / "SMITH_a.mp4"), content_key(videos / "SMITH_b.mp4")}
    assert set(curated.videos_with_kept_frames()) == surgery


class Blocklist(EmbeddingFilter):
    """A filter that no package registers. It rejects the frames whose embeddings it was shown as unwanted."""

    weights: ModelPath | None = None

    def fit(self, examples, output, seed):
        with output.open("wb") as file:
            np.save(file, examples.embeddings[~examples.wanted])
        return {"examples": len(examples.wanted), "others": len(examples.others)}

    def score_embeddings(self, embeddings):
        if self.weights is None:
            return np.zeros(len(embeddings), np.float32)
        differences = np.abs(embeddings[:, None] - np.load(self.weights)).max(axis=2)
        return (differences.min(axis=1) == 0).astype(np.float32)

    def judge(self, scores, times):
        return ["blocked" if score else None for score in scores]


@pytest.fixture
def blocklist_recipe():
    """Return a recipe with a filter instance. Afterwards this process no longer knows its class."""
    yield lemonkit.load_recipe(settings=SETTINGS, filters=[Blocklist()])
    registry.cache_clear()


def test_a_filter_gets_the_embeddings_and_labels_of_folders(blocklist_recipe, tmp_path):
    labelled = write_labelled_folders(tmp_path / "labelled", 2)
    with pytest.raises(lemonkit.LemonError, match="name the file for the weights"):
        lemonkit.fit(labelled, "blocklist", recipe=blocklist_recipe)
    result = lemonkit.fit(labelled, "blocklist", tmp_path / "weights", blocklist_recipe)
    assert result.figures == {"examples": 4, "others": 0}
    assert len(np.load(result.weights)) == 2

    shutil.rmtree(labelled / "Surgical")
    with pytest.raises(lemonkit.LemonError, match="needs examples in both"):
        lemonkit.fit(labelled, "blocklist", tmp_path / "weights", blocklist_recipe)


def test_a_filter_instance_is_fitted_and_applied_again_and_never_silently_dropped(blocklist_recipe, tmp_path):
    [video] = clips(tmp_path / "in", "a.mp4")
    dataset = lemonkit.curate(tmp_path / "in", tmp_path / "data", blocklist_recipe)
    with dataset.review.edit(video) as verdicts:
        verdicts.append(Verdict(action="reject", span=(0, 0)))
    assert lemonkit.fit(dataset.path, "blocklist").figures == {"examples": 1, "others": FRAMES - 1}
    with dataset.review.edit(video) as verdicts:
        verdicts.clear()
    assert lemonkit.apply_verdicts(dataset.path).frames["reason"][0].as_py() == "blocked"

    registry.cache_clear()  # as in another process
    before = files_of(dataset.path)
    assert "blocklist" in error_of("review", dataset.path, "--apply")
    assert "blocklist" in error_of("export", dataset.path, "--videos", tmp_path / "videos")
    assert "'blocklist' cannot run here" in lemon("export", dataset.path, "--images", tmp_path / "images").stderr
    assert files_of(dataset.path) == before


def test_the_classifier_is_fitted_for_another_embedder_and_serves_no_other(videos, tmp_path):
    for number in range(6):
        for folder, image in ("inside", inside("bowel", number)(0)), ("outside", [theatre, slide][number % 2](number)):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(image).save(tmp_path / folder / f"{number}.png")
    embedder = ["--set", "curate.embedder=timm:mobilenetv4_conv_small.e2400_r224_in1k"]
    curate_videos = ["curate", videos / "SMITH_b.mp4", videos / "SMITH_talk.mp4", "-o", tmp_path / "data"]
    assert "`lemon fit`" in error_of(*curate_videos, *embedder)

    gate = tmp_path / "gate.json"
    lemon("fit", tmp_path, "-o", gate, *embedder)
    weights = list(as_options({"filter.inside.weights": str(gate), "filter.storyboard.weights": str(gate)}))
    assert "only works with" in error_of(*curate_videos, *weights)
    lemon(*curate_videos, *weights, *embedder)
    counts = lemonkit.open_dataset(tmp_path / "data").counts()
    assert (counts["rejected_videos"], counts["kept"]) == (1, 8)


def test_weights_that_were_fitted_on_an_embedder_choose_it_unless_one_is_named():
    settings = {"filter.inside.weights": Inside.shipped_file("dinov2-small")}
    assert lemonkit.load_recipe().curate.embedder == "dinov2-fast"
    assert lemonkit.load_recipe(settings=settings).curate.embedder == "dinov2-small"
    assert lemonkit.load_recipe(settings=settings | {"curate.embedder": "dinov2-base"}).curate.embedder == "dinov2-base"
