"""The built-in selection strategies on embeddings with known groups, and the check of the contract."""

from unittest.mock import Mock

import numpy as np
import pytest

import lemon_core as lc
from lemonkit import LemonError, load_recipe
from lemonkit.plugins.contracts import BrokenContractError, check
from lemonkit.plugins.selection import CandidateFrames, Selection, SelectionStrategy

SCENES = np.repeat([0, 1, 2], [900, 50, 50])


@pytest.fixture(scope="module")
def candidates():
    """Return frames of one common scene and two rare ones."""
    noisy = np.eye(8)[SCENES] + np.random.default_rng(0).normal(0, 0.02, (len(SCENES), 8))
    embeddings = (noisy / np.linalg.norm(noisy, axis=1, keepdims=True)).astype(np.float16)
    zeros = np.zeros(len(SCENES), np.int32)
    return CandidateFrames(embeddings, zeros, zeros, np.arange(len(SCENES), dtype=float), ["video"])


@pytest.mark.parametrize("pick", ["random", "closest"])
def test_hierarchical_kmeans_gives_rare_scenes_as_many_frames_as_common_ones(candidates, pick):
    strategy = SelectionStrategy.create("hierarchical-kmeans", {"levels": [12, 3], "pick": pick})
    selection = strategy.select(candidates, 90, seed=0)
    assert np.bincount(SCENES[selection.rows]).tolist() == [30, 30, 30]
    assert len(set(zip(SCENES, selection.clusters, strict=True))) == 3
    assert len(set(selection.fine_clusters)) == 12


@pytest.mark.parametrize(("recipe", "iterations"), [("adapt", 15), ("endodino", 50)])
def test_the_recipe_decides_the_iterations_of_kmeans(candidates, monkeypatch, recipe, iterations):
    clustering = Mock(wraps=lc.hierarchical_kmeans)
    monkeypatch.setattr(lc, "hierarchical_kmeans", clustering)
    load_recipe(recipe).curation().strategy.select(candidates, 10, seed=0)
    assert clustering.call_args.kwargs["iterations"] == iterations


def test_more_clusters_than_frames_are_refused(candidates):
    with pytest.raises(LemonError, match=r"curate\.select\.levels"):
        SelectionStrategy.create("hierarchical-kmeans", {"levels": [5000]}).select(candidates, 1, seed=0)


def test_a_random_sample_follows_the_footage_and_the_seed(candidates):
    strategy = SelectionStrategy.create("random")
    selection = strategy.select(candidates, 200, seed=0)
    assert len(set(selection.rows)) == 200
    assert np.mean(SCENES[selection.rows] == 0) == pytest.approx(0.9, abs=0.05)
    assert selection.clusters is None
    assert set(strategy.select(candidates, 200, seed=1).rows) != set(selection.rows)


class Faulty(SelectionStrategy):
    """Breaks the promise that `fault` names."""

    fault: str

    def select(self, candidates, count, seed):
        rows = np.arange(count)
        answers = {
            "a bare array": rows,
            "no rows": Selection(rows[:0]),
            "too many": Selection(np.arange(count + 1)),
            "a mask": Selection(rows >= 0),
            "negative": Selection(rows - 1),
            "past the end": Selection(rows + len(candidates)),
            "repeats": Selection(rows * 0),
            "few clusters": Selection(rows, clusters=rows),
            "unseeded": Selection(np.random.default_rng().permutation(len(candidates))[:count]),
        }
        return answers[self.fault]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("a bare array", "must return a Selection"),
        ("no rows", "1 to 1 whole numbers"),
        ("too many", "1 to 1 whole numbers"),
        ("a mask", "whole numbers"),
        ("negative", "none of them negative"),
        ("past the end", "below the number of candidates"),
        ("repeats", "no row twice"),
        ("few clusters", "for each candidate"),
        ("unseeded", "the same seed"),
    ],
)
def test_the_contract_check_names_the_broken_promise(fault, message):
    with pytest.raises(BrokenContractError, match=message):
        check(Faulty(fault=fault))
