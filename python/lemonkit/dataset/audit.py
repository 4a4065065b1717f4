"""The random audit, which estimates how often a kept frame shows what it should not."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.hashing import key_of
from lemonkit.dataset.reader import Dataset
from lemonkit.dataset.verdicts import Verdict

TAIL = 0.025  # on each side of the interval


@dataclass(frozen=True)
class AuditResult:
    """The frames that were `checked`, and the filters' `misses` among them.

    `low` and `high` bound the miss rate with a 95% Clopper-Pearson interval. `dates` are the days on which frames were
    checked, and `reviewers` the ids of those who did so.
    """

    checked: int
    misses: int
    low: float
    high: float
    dates: list[str]
    reviewers: list[str]


class RandomAudit:
    """Draws a data set's kept frames without replacement. Other filters or new videos start a new audit."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._video_numbers = {video: number for number, video in enumerate(dataset.videos["video"].to_pylist())}
        # What a withdrawal leaves of a random sample is still one.
        self.key = key_of(dataset.recipe, sorted(self._video_numbers.keys() | dataset.review.withdrawn_videos()))

    def result(self, videos: Collection[str] | None = None) -> AuditResult:
        """Return the result of this audit's verdicts so far: on some videos, or else on all."""
        checked: set[int] = set()
        missed: set[int] = set()
        dates = set()
        reviewers = set()
        for verdict, rows in self._verdicts(self._video_numbers if videos is None else videos):
            checked.update(rows)
            if verdict.action != "keep":
                missed.update(rows)
            dates.add(verdict.date)
            reviewers.add(verdict.reviewer)
        low, high = _clopper_pearson(len(missed), len(checked))
        return AuditResult(
            len(checked), len(missed), low, high, sorted(filter(None, dates)), sorted(filter(None, reviewers))
        )

    def next_rows(self, count: int) -> list[int]:
        """Return up to `count` rows to check next."""
        checked = {row for _, rows in self._verdicts(self._video_numbers) for row in rows}
        return [row for row in self._queue[: len(checked) + count].tolist() if row not in checked][:count]

    def _verdicts(self, videos: Collection[str]) -> Iterator[tuple[Verdict, list[int]]]:
        """Yield each verdict of this audit on some videos, with the rows that it covers."""
        review = self._dataset.review
        for video in self._video_numbers.keys() & set(review.reviewed_videos()).intersection(videos):
            rows = self._dataset.rows_of(self._video_numbers[video])
            for verdict in review.verdicts(video):
                if verdict.audit == self.key:
                    yield verdict, (rows.start + np.flatnonzero(verdict.covers(self._times[rows]))).tolist()

    @cached_property
    def _times(self) -> NDArray[np.float64]:
        return np.asarray(self._dataset.column("time"))

    @cached_property
    def _queue(self) -> NDArray[np.int64]:
        is_kept = self._dataset.column("kept").to_numpy()
        # Shuffling all rows keeps the order when verdicts change which are kept.
        shuffled_rows = np.random.default_rng(int(self.key, 16)).permutation(len(is_kept))
        return np.asarray(shuffled_rows[is_kept[shuffled_rows]])


def _clopper_pearson(misses: int, checked: int) -> tuple[float, float]:
    if not checked:
        return 0.0, 1.0
    from scipy.special import betaincinv  # scipy.stats would take a second to import

    low = betaincinv(misses, checked - misses + 1, TAIL) if misses else 0
    high = betaincinv(misses + 1, checked - misses, 1 - TAIL) if misses < checked else 1
    return float(low), float(high)
