"""Selection within a curation: near-duplicates, the default strategy's settings, and strategies that replace it."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import labelled_data
import lemonkit
from commands import QUICK_EVALUATION, TINY_TRAINING, files_of, lemon
from lemonkit.curation.config import SelectOptions
from lemonkit.curation.selection import FrameSelector
from lemonkit.dataset import previous_settings
from lemonkit.plugins.contracts import check
from lemonkit.plugins.selection import Selection, SelectionStrategy
from small_data_sets import FRAMES, SETTINGS, clips, curate

ALL_DISTINCT = {"curate.select.duplicate_threshold": 1}


class SameFromEachCase(SelectionStrategy):
    """Takes the same number of frames from each case, and at most `limit`. It is not installed."""

    limit: int = 1000

    def select(self, candidates, count, seed):
        rng = np.random.default_rng(seed)
        cases = np.unique(candidates.cases)
        per_case = min(max(count // len(cases), 1), self.limit)
        rows = [rng.permutation(np.flatnonzero(candidates.cases == case))[:per_case] for case in cases]
        return Selection(np.concatenate(rows)[:count], clusters=candidates.cases)


class Spy(SelectionStrategy):
    """Keeps what it is given in `calls`, and chooses the rows in `rows`."""

    rows: list[int]
    calls: list = []  # noqa: RUF012

    def select(self, candidates, count, seed):
        self.calls.append((candidates, count, seed))
        return Selection(np.array(self.rows))


def select_with(strategy, scratch):
    """Select among six frames of three videos, of which the second is rejected and the third repeats the first."""
    frames = pa.table(
        {
            "video": ["a", "a", "a", "c", "d", "d"],
            "time": [0.0, 1.0, 2.0, 0.0, 0.0, 1.0],
            "reason": [None, "blank", None, None, None, None],
        }
    )
    cases = {"a": "a", "b": "b", "c": "c", "d": "a"}
    videos = [{"video": video, "case": case} for video, case in cases.items()]
    axes = np.eye(4, dtype=np.float16)
    selector = FrameSelector(SelectOptions(duplicate_threshold=0.9, share=0.5), strategy, seed=7)
    kept = np.asarray(frames["reason"].is_null())
    return selector.select(frames, kept, [axes[[0, 0]], axes[1:]], videos, scratch)


def test_a_strategy_sees_the_kept_frames_without_their_near_duplicates(tmp_path):
    spy = Spy(rows=[3, 0])
    columns = select_with(spy, tmp_path)

    [(candidates, count, seed)] = spy.calls
    assert (count, seed) == (2, 7)
    assert np.array_equal(candidates.embeddings, np.eye(4))
    assert not candidates.embeddings.flags.writeable
    assert [candidates.video_ids[number] for number in candidates.videos] == ["a", "c", "d", "d"]
    assert candidates.cases.tolist() == [0, 2, 0, 0]
    assert candidates.times.tolist() == [0, 0, 0, 1]

    assert list(columns["reason"]) == ["selected", "blank", "near-duplicate", "not-sampled", "not-sampled", "selected"]
    assert columns["duplicate_of"].to_pylist() == [None, None, 0, None, None, None]
    assert columns["cluster"].null_count == columns["fine_cluster"].null_count == 6


def test_a_wrong_answer_names_the_strategy(tmp_path):
    with pytest.raises(lemonkit.LemonError, match="'spy' is at fault: it must choose no row twice"):
        select_with(Spy(rows=[1, 1]), tmp_path)


def test_the_default_strategy_is_stored_by_its_options_alone():
    released = lemonkit.load_recipe(settings={"curate.select.levels": [4, 2], "curate.select.pick": "closest"})
    by_name = lemonkit.load_recipe(settings={"selection.hierarchical-kmeans": {"levels": [4, 2], "pick": "closest"}})
    expected = {"duplicate_threshold": 0.94, "share": 0.6, "count": None, "levels": [4, 2], "pick": "closest"}
    for curation in released.curation(), by_name.curation():
        assert curation.record()["select"] == expected
        assert curation.settings_to_keep()["curate"]["select"] == expected
        assert "selection" not in curation.settings_to_keep()


@pytest.fixture
def balanced(tmp_path):
    """Return a data set with the default strategy, in which case 1 has three videos and cases 2 and 3 one each."""
    clips(tmp_path / "in", "case1/a.mp4", "case1/b.mp4", "case1/c.mp4", "case2/a.mp4", "case3/a.mp4")
    return curate(tmp_path / "in", tmp_path / "dataset", ALL_DISTINCT, case_pattern=r"/case(\d)/")


def selected_per_case(dataset):
    cases = dataset.videos["case"].take(dataset.video_numbers[dataset.rows("selected")])
    return sorted(Counter(cases.to_pylist()).values())


@pytest.mark.slow
@pytest.mark.usefixtures("balanced", "no_models", "no_decoding")
def test_a_swap_of_strategy_decodes_nothing_is_kept_and_can_be_undone(balanced):
    path = balanced.path
    counts = balanced.counts()
    before = files_of(path)

    printed = lemon("curate", "-o", path, "--set", "curate.select.strategy=random").stderr
    assert "curate.select.strategy from its default to random" in printed
    swapped = lemonkit.open_dataset(path)
    assert swapped.fingerprint != balanced.fingerprint
    assert swapped.recipe["select"]["strategy"]["name"] == "random"
    assert swapped.counts() == counts
    assert swapped.frames["cluster"].null_count == 5 * FRAMES
    assert lemon("curate", "-o", path).stderr == "The data set is up to date.\n"
    assert all(stage.done for stage in lemonkit.plan_curation([], path))

    lemon("curate", "-o", path, "--set", "curate.select.strategy=hierarchical-kmeans")
    assert files_of(path) == before


@pytest.mark.slow
def test_an_outside_strategy_selects_in_curation_and_after_a_withdrawal(balanced):
    check(SameFromEachCase())
    path = balanced.path
    unlimited = curate([], path, ALL_DISTINCT | {"curate.select.strategy": SameFromEachCase()})
    assert selected_per_case(unlimited) == [6, 6, 6]

    limited = curate([], path, ALL_DISTINCT | {"curate.select.strategy": SameFromEachCase(limit=2)})
    assert selected_per_case(limited) == [2, 2, 2]
    assert limited.fingerprint != unlimited.fingerprint
    assert previous_settings(path)["selection"] == {SameFromEachCase().name: {"limit": 2}}

    lemon("withdraw", path, "3")
    assert selected_per_case(lemonkit.open_dataset(path)) == [2, 2]


@pytest.mark.slow
def test_a_withdrawal_does_not_wait_for_a_strategy_that_is_gone(balanced, monkeypatch):
    curate([], balanced.path, ALL_DISTINCT | {"curate.select.strategy": "random"})

    def fail(*_):
        raise lemonkit.LemonError("unknown selection 'random'")

    monkeypatch.setattr(SelectOptions, "create_strategy", fail)
    assert "selected by hierarchical-kmeans" in lemon("withdraw", balanced.path, "1").stderr
    assert lemonkit.open_dataset(balanced.path).counts()["videos"] == 2


@pytest.mark.slow
def test_the_report_leaves_out_the_clusters_if_there_are_none(tmp_path):
    clips(tmp_path / "in", "a.mp4", "b.mp4")
    settings = SETTINGS | TINY_TRAINING | ALL_DISTINCT | {"curate.select.strategy": "random"}
    html = lemonkit.run(tmp_path / "in", tmp_path / "out", lemonkit.load_recipe(settings=settings)).report.read_text()
    assert "<h2>Training</h2>" in html
    assert "<h2>Clusters</h2>" not in html


@pytest.mark.slow
def test_an_ablation_compares_strategies(tmp_path):
    clips(tmp_path / "in", "a.mp4", "b.mp4")
    text = f"""
        inputs = ["{tmp_path}/in"]
        baseline = {{ curation = "random" }}
        grid = {{ objective = "dino", curation = ["full", "random"], head = "knn" }}
        curation.random.settings = {{ curate.select.strategy = "random" }}
        """
    benchmark = labelled_data.write_noisy_classes(tmp_path / "benchmark")
    settings = QUICK_EVALUATION | labelled_data.LIGHT_RUN | SETTINGS | ALL_DISTINCT
    grid = labelled_data.write_grid(tmp_path, text, "folder", benchmark, settings)
    table = lemonkit.ablate(grid, tmp_path / "out")

    assert {row.setting["curation"] for row in table.rows} == {"full", "random"}
    datasets = [lemonkit.open_dataset(path.parent) for path in tmp_path.glob("out/datasets/*/dataset.json")]
    assert sorted("strategy" in dataset.recipe["select"] for dataset in datasets) == [False, True]
