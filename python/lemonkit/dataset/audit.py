"""The random audit, which estimates how often a kept frame shows what it should not."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

from lemonkit._io.hashing import key_of
from lemonkit.dataset import Dataset


@dataclass(frozen=True)
class AuditResult:
    """The frames that were `checked`, the filters' `misses` among them, and the row to check next, if one is left.

    `low` and `high` bound the miss rate with a 95% Clopper-Pearson interval.
    """

    checked: int
    misses: int
    low: float
    high: float
    next_row: int | None


class RandomAudit:
    """Draws a data set's kept frames without replacement. Other filters or other videos start a new audit."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        videos = dataset.videos["video"].to_pylist()
        self._video_numbers = {video: number for number, video in enumerate(videos)}
        self.key = key_of(dataset.recipe, videos)

        # Shuffling all rows keeps the order when verdicts change which are kept.
        shuffled_rows = np.random.default_rng(int(self.key, 16)).permutation(len(dataset.frames))
        is_kept = dataset.frames["kept"].to_numpy()
        self._queue = shuffled_rows[is_kept[shuffled_rows]]

    def result(self) -> AuditResult:
        """Return the result of the verdicts that this audit has so far."""
        checked, missed = self._audited_rows()
        low, high = 0.0, 1.0
        if checked:
            low, high = binomtest(len(missed), len(checked)).proportion_ci()
        unchecked = [row for row in self._queue[: len(checked) + 1].tolist() if row not in checked]
        next_row = unchecked[0] if unchecked else None
        return AuditResult(len(checked), len(missed), float(low), float(high), next_row)

    def _audited_rows(self) -> tuple[set[int], set[int]]:
        """Return the rows that have a verdict of this audit, and those of them that were rejected or masked."""
        review = self._dataset.review
        times = self._dataset.frames["time"].to_numpy()
        checked: set[int] = set()
        missed: set[int] = set()
        for video in self._video_numbers.keys() & review.reviewed_videos():
            rows = self._dataset.rows_of(self._video_numbers[video])
            for verdict in review.verdicts(video):
                if verdict.audit != self.key:
                    continue
                covered = (rows.start + np.flatnonzero(verdict.covers(times[rows]))).tolist()
                checked.update(covered)
                if verdict.action != "keep":
                    missed.update(covered)
        return checked, missed
