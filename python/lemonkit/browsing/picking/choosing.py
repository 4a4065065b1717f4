"""Chooses which of a data set's frames to label, from pools of those that are open and usable."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.progress import progress_bar
from lemonkit.browsing.picking.usability import usable
from lemonkit.browsing.picking.variance import covariance_given, reduce_variance
from lemonkit.dataset import Dataset, FrameImages

Rows = NDArray[np.intp]
Uncertainty = Callable[[FrameImages], NDArray[np.float32]]

# Each round chooses from a new pool, so that time grows only in step with the number of frames to pick.
PICKS_PER_ROUND = 250
POOL_SIZE = 4000
# The frames that a head sees in a round, since its backbone is slow:
SHORTLIST_PER_PICK = 4
MAX_SHORTLIST = 500


def choose_rows(
    dataset: Dataset,
    is_allowed: NDArray[np.bool_],
    earlier: Rows,
    count: int,
    rng: np.random.Generator,
    uncertainty: Uncertainty | None = None,
) -> Rows:
    """Return up to `count` of the allowed rows, the most useful first. `earlier` are the rows picked before."""
    _, case_of_video = np.unique(dataset.videos["case"].to_pylist(), return_inverse=True)
    cases = case_of_video[dataset.video_numbers]
    earlier = earlier[dataset.column("kept").to_numpy()[earlier]]
    is_open = _without_near_duplicates(dataset, is_allowed, earlier)
    is_checked = np.zeros_like(is_open)  # checking a frame decodes it, and pools overlap
    picked = earlier
    with progress_bar("Picking", count) as bar:
        while is_open.any() and (missing := count + len(earlier) - len(picked)):
            drawn = _draw_over_cases(np.flatnonzero(is_open), cases, rng)
            unchecked = drawn[~is_checked[drawn]]
            is_open[unchecked] = usable(dataset, unchecked)
            is_checked[unchecked] = True
            pool = drawn[is_open[drawn]]
            chosen = _choose_in_pool(dataset, pool, picked, cases, min(missing, PICKS_PER_ROUND), rng, uncertainty)
            is_open[chosen] = False
            picked = np.concatenate([picked, chosen])
            bar.advance(len(chosen))
    return np.asarray(picked[len(earlier) :])


def _choose_in_pool(
    dataset: Dataset,
    pool: Rows,
    picked: Rows,
    cases: Rows,
    count: int,
    rng: np.random.Generator,
    uncertainty: Uncertainty | None,
) -> Rows:
    """Return up to `count` rows of a pool that best add to those that are picked."""
    if not len(pool):
        return pool
    embeddings, picked_embeddings = np.split(dataset.embeddings_at(np.concatenate([pool, picked])), [len(pool)])
    covariance = covariance_given(embeddings, picked_embeddings)
    picks_by_case = np.bincount(cases[picked], minlength=cases.max() + 1)
    weights = np.ones(len(pool), np.float32)
    if uncertainty:
        size = min(SHORTLIST_PER_PICK * count, MAX_SHORTLIST)
        shortlist = reduce_variance(covariance, weights, cases[pool], picks_by_case, size, rng)
        pool = pool[shortlist]
        covariance = covariance[np.ix_(shortlist, shortlist)]
        weights = uncertainty(dataset.images(pool))
    return pool[reduce_variance(covariance, weights, cases[pool], picks_by_case, count, rng)]


def _without_near_duplicates(dataset: Dataset, is_allowed: NDArray[np.bool_], earlier: Rows) -> NDArray[np.bool_]:
    """Mark one allowed row of each group of near-duplicates, unless the group has an earlier pick."""
    duplicate_of = dataset.column("duplicate_of").fill_null(-1).to_numpy()
    groups = np.where(duplicate_of < 0, np.arange(len(duplicate_of)), duplicate_of)
    has_pick = np.zeros(len(groups), bool)
    has_pick[groups[earlier]] = True
    rows = np.flatnonzero(is_allowed & ~has_pick[groups])
    _, first_of_group = np.unique(groups[rows], return_index=True)
    is_open = np.zeros(len(groups), bool)
    is_open[rows[first_of_group]] = True
    return is_open


def _draw_over_cases(rows: Rows, cases: Rows, rng: np.random.Generator) -> Rows:
    """Draw a pool of some rows, in which a long operation has no more frames than a short one."""
    if len(rows) <= POOL_SIZE:
        return rows
    case_sizes = np.bincount(cases[rows])[cases[rows]]
    ranks = rng.random(len(rows)) * case_sizes
    return np.sort(rows[np.argpartition(ranks, POOL_SIZE)[:POOL_SIZE]])
