"""One pass over the sources. It hands out their work, and fills in their ids, labels and errors."""

import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from lemonkit.curation.cases import case_ids
from lemonkit.curation.config import Curation
from lemonkit.curation.executors import Executor
from lemonkit.curation.labelling import Guesser
from lemonkit.curation.probing import GONE, is_unchanged
from lemonkit.curation.video import CuratedVideo
from lemonkit.curation.worker import OnProgress, Order
from lemonkit.dataset import Catalogue, DatasetWriter, Review, Source, Verdicts
from lemonkit.decoding import notice_damage
from lemonkit.plugins.filters import LabelFilter
from lemonkit.progress import Bar, notice, progress_bar
from lemonkit.tabular import case_key

SAVE_SOURCES_EVERY = 30  # seconds; ids that are not saved by a kill cost their hashing again
WITHDRAWN = "withdrawn"
Visit = Iterator[Future[Any]]  # goes on when what it has yielded is done


class Visits:
    """`videos` have been through their steps, and `skipped` would have been. Both are by id."""

    def __init__(
        self, writer: DatasetWriter, curation: Curation, executor: Executor, sources: list[Source], catalogue: Catalogue
    ) -> None:
        self._writer, self._review, self._executor = writer, Review(writer.path), executor
        self._sources, self._catalogue, self._guesser = sources, catalogue, Guesser(curation.of_kind(LabelFilter))
        self._withdrawn_videos = self._review.withdrawn()
        self._withdrawn_cases = set(map(case_key, catalogue.withdrawn_cases))
        self._in_hand, self._put_off, self._saved = set[str](), list[int](), time.monotonic()
        self.videos: dict[str, CuratedVideo] = {}
        self.skipped: set[str] = set()

    def visit_all(self, but: Collection[str]) -> None:
        self._run(range(len(self._sources)), but)

    def visit_skipped(self) -> None:
        if numbers := [number for number, source in enumerate(self._sources) if source.video in self.skipped]:
            self.skipped.clear()
            self._run(numbers, ())

    def _run(self, numbers: Iterable[int], but: Collection[str]) -> None:
        sources = self._sources
        # Known videos first: they take no time, and would spoil the estimate of what is left.
        order = sorted(numbers, key=lambda number: sources[number].video is None)
        new = {number for number in order if not (sources[number].video or sources[number].error)} or order
        seconds = {number: max(sources[number].duration, 1) for number in new}
        # Lost files last: one may turn up under another name.
        rounds = [[number for number in order if (sources[number].error == GONE) == lost] for lost in (False, True)]
        try:
            with progress_bar("Curating videos", sum(seconds.values())) as bar:
                for waiting in rounds:
                    while waiting:
                        self._interleave(self._timed(number, but, bar, seconds.get(number, 0)) for number in waiting)
                        waiting, self._put_off = self._put_off, []
            self._drop_withdrawn_cases()
        finally:
            self._save()

    def _interleave(self, visits: Iterator[Visit]) -> None:
        running: dict[Future[Any], Visit] = {}

        def go_on(visit: Visit) -> None:
            if future := next(visit, None):
                running[future] = visit

        def go_on_with_the_finished() -> None:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                go_on(running.pop(future))
            if time.monotonic() - self._saved > SAVE_SOURCES_EVERY:
                self._save()

        for visit in visits:
            go_on(visit)
            while running and len(running) >= self._executor.slots:
                go_on_with_the_finished()
        while running:
            go_on_with_the_finished()

    def _timed(self, number: int, but: Collection[str], bar: Bar, seconds: float) -> Visit:
        shown = 0.0

        def reach(time: float) -> None:
            nonlocal shown
            bar.advance(min(time, seconds) - shown)
            shown = min(time, seconds)

        yield from self._visit(number, but, reach)
        if number not in self._put_off[-1:]:
            reach(seconds)

    def _visit(self, number: int, but: Collection[str], on_progress: OnProgress) -> Visit:
        source = self._sources[number]
        if not (source.video or source.error):
            yield (identified := self._executor.identify(self._order(source, Verdicts())))
            source = self._sources[number] = identified.result()
        if not (video := source.video):
            notice(f"Skipped {source.path}: {source.error}")
            return
        if video in self._withdrawn_videos or case_key(source.case or "") in self._withdrawn_cases:
            self._sources[number] = replace(source, error=WITHDRAWN)
            return
        source = self._sources[number] = self._guesser.with_guess(source)
        if video in but:
            self.skipped.add(video)
        elif video in self._in_hand:
            self._put_off.append(number)  # a copy is tried only if the first fails
        elif video not in self.videos:
            self._in_hand.add(video)
            yield (curated := self._executor.curate(self._order(source, self._review.verdicts(video)), on_progress))
            self._in_hand.remove(video)
            if isinstance(outcome := curated.result(), str):
                notice(f"Skipped {source.path}: {outcome}")
                self._sources[number] = replace(source, error=outcome)
                return
            self.videos[video] = outcome
            notice_damage(source.path, outcome.damage)

    def _order(self, source: Source, verdicts: Verdicts) -> Order:
        return Order(source, self._writer.path.absolute(), verdicts, is_unchanged(source))

    def _drop_withdrawn_cases(self) -> None:
        """Only now is it known which files share a case with a withdrawn one."""
        if not (marked := {source.video for source in self._sources if source.video and source.error == WITHDRAWN}):
            return
        cases = case_ids(self._sources)
        withdrawn = {cases[video] for video in marked}
        for number, source in enumerate(self._sources):
            if source.video and cases[source.video] in withdrawn:
                self._sources[number] = replace(source, error=WITHDRAWN)
                self.videos.pop(source.video, None)
                self.skipped.discard(source.video)
                self._writer.erase(source.video)

    def _save(self) -> None:
        self._writer.write_sources(self._sources, self._catalogue)
        self._saved = time.monotonic()
