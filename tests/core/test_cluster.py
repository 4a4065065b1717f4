import numpy as np
import pytest
from sklearn.cluster import KMeans

import lemon_core as lc


def blobs(sizes, columns=16, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    modes = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(sizes), columns))[modes] + rng.normal(0, noise, (len(modes), columns)), modes


@pytest.mark.parametrize("k", [20, 400])
def test_kmeans_is_as_tight_as_scikit_learn(k):
    x, _ = blobs([300] * 20, noise=0.7)
    assert lc.kmeans(x, k).inertia < 1.08 * KMeans(k, n_init=1, random_state=0).fit(x).inertia_


def test_any_layout_and_float_type_gives_the_same_clusters():
    x = blobs([50] * 4)[0].astype(np.float16)
    expected = lc.kmeans(x.astype(np.float32), 4).labels
    for variant in x, np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], x.tolist():
        np.testing.assert_array_equal(lc.kmeans(variant, 4).labels, expected)


def test_a_balanced_sample_favours_rare_modes():
    x, modes = blobs([3000, 300, 100, 30, 30, 30], noise=0.02)
    rows = lc.hierarchical_kmeans(x, [120, 6]).sample(120)
    np.testing.assert_array_equal(np.bincount(modes[rows]), [20] * 6)


@pytest.mark.parametrize("rows", [1, 2, 3, 10, 999, 10**5, 112 * 10**6])
def test_default_levels_shrink_and_fit(rows):
    levels = lc.default_levels(rows)
    assert rows >= levels[0]
    assert levels[-1] >= 1
    assert (np.diff(levels) < 0).all()


def test_slow_drift_leaves_a_trail():
    angles = np.radians(np.arange(90))
    kept = lc.deduplicate(np.c_[np.cos(angles), np.sin(angles)], np.cos(np.radians(9.5)))
    np.testing.assert_array_equal(kept, np.arange(0, 90, 10))


def test_a_large_input_loses_its_planted_duplicates_and_nothing_else():
    x, _ = blobs([200] * 250, columns=48, noise=0.7)
    copies = x[::5] + np.random.default_rng(1).normal(0, 0.1, x[::5].shape)
    kept = lc.deduplicate(np.vstack([x, copies]), 0.98)
    np.testing.assert_array_equal(kept[: len(x)], np.arange(len(x)))
    assert len(kept) - len(x) < 0.01 * len(copies)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lc.kmeans([[1, 2], [np.nan, 0]], 1), "row 1"),
        (lambda: lc.kmeans(np.ones((5, 2)), 6), "6 clusters of 5 rows"),
        (lambda: lc.kmeans(np.ones((5, 2)), -1), "k must be"),
        (lambda: lc.kmeans(np.ones((0, 2)), 1), "empty"),
        (lambda: lc.kmeans(np.ones(5), 1), "shape"),
        (lambda: lc.hierarchical_kmeans(np.eye(9), [2, 4]), "finest first"),
        (lambda: lc.hierarchical_kmeans(np.eye(9), [4, 2]).sample(10), "10 different rows from 9"),
        (lambda: lc.deduplicate([[1, 0], [0, 0]], 0.9), "row 1"),
        (lambda: lc.deduplicate(np.eye(3), 95), "threshold"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
