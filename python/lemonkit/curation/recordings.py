"""Finds the files that are consecutive pieces of one recording.

They have consecutive numbers in one folder, and are not of different cases. Where their names do not say that the
numbers count pieces, the second must also begin with the scene on which the first ends.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from lemonkit._io.files import UnusableFileError
from lemonkit._io.progress import progress_bar
from lemonkit.curation.executors.base import Executor, TaskAbandonedError, WorkerContext
from lemonkit.curation.ingest import cuts
from lemonkit.curation.ingest.piece_names import NumberedName, numbered_name
from lemonkit.curation.ingest.sources import open_source
from lemonkit.curation.state import Inventory, LockedDataset, Recording
from lemonkit.dataset import Source, cases_by_video
from lemonkit.dataset.recordings import recordings_in

MIN_FULL_PIECE = 0.7  # of the longest and the largest in its series; a recorder cuts at a limit, so less is a stop

Link = tuple[str, str]  # the ids of a piece and of the next


class _Cut(NamedTuple):
    """Two files with consecutive numbers. `is_likely` tells whether their names and lengths alone join them."""

    earlier: Source
    later: Source
    is_likely: bool

    @property
    def link(self) -> Link:
        assert self.earlier.video
        assert self.later.video
        return self.earlier.video, self.later.video


def find_recordings(inventory: Inventory, dataset: LockedDataset, executor: Executor) -> dict[str, Recording]:
    """Return the recording of each video that is a piece, or whose name says that it is one."""
    # A link stays once it is found, even if the files are renamed or deleted.
    links = [link for pieces in recordings_in(dataset.video_rows.values()) for link in itertools.pairwise(pieces)]
    links = [link for link in links if all(video in inventory.files_by_video for video in link)]

    videos = [source for files in inventory.files_by_video.values() for source in files if source.duration]
    names = [(source, name) for source in videos if (name := numbered_name(source.path))]
    known = set(links)
    new_cuts = [cut for cut in _cuts_between(names) if cut.link not in known]
    links += sorted(_joining_links(new_cuts, dataset, executor))

    piece_numbers = {source.video: name.number for source, name in names if name.says_piece}
    chains = _chains(links, inventory)
    chained = set(itertools.chain(*chains))
    chains += [[video] for video in piece_numbers if video and video not in chained]
    recordings: dict[str, Recording] = {}
    for pieces in chains:
        recording = Recording(tuple(pieces), piece_numbers.get(pieces[0], 0) > 1, pieces[-1] in piece_numbers)
        recordings |= dict.fromkeys(pieces, recording)
    return recordings


def _cuts_between(names: Iterable[tuple[Source, NumberedName]]) -> Iterator[_Cut]:
    """Yield the pairs of files that are there, and have consecutive numbers in one series."""
    files_by_series: dict[tuple[object, bool], dict[int, Source]] = defaultdict(dict)
    for source, name in names:
        if not source.error:
            files_by_series[name.series, name.says_piece][name.number] = source
    for (_, says_piece), files in files_by_series.items():
        min_duration = MIN_FULL_PIECE * max(source.duration for source in files.values())
        min_size = MIN_FULL_PIECE * max(source.size for source in files.values())
        for number, source in files.items():
            if number + 1 in files:
                is_full = source.duration >= min_duration or source.size >= min_size
                yield _Cut(source, files[number + 1], says_piece and is_full)


def _joining_links(new_cuts: Sequence[_Cut], dataset: LockedDataset, executor: Executor) -> set[Link]:
    """Return the links of the cuts that are within a recording. The files at each are compared only once."""
    if not new_cuts:
        return set()
    comparisons = dataset.writer.read_cuts()
    unknown = [cut for cut in new_cuts if cut.link not in comparisons]
    if unknown:

        def submit(cut: _Cut) -> Future[cuts.Comparison]:
            return executor.submit(partial(_compare_files, cut.earlier, cut.later))

        try:
            with progress_bar("Looking for recordings in pieces", len(unknown)) as bar:
                for cut, future in executor.as_completed(unknown, submit):
                    with suppress(TaskAbandonedError):
                        comparisons[cut.link] = future.result()
                    bar.advance()
        finally:
            dataset.writer.write_cuts(comparisons)

    links = set()
    for cut in new_cuts:
        comparison = comparisons.get(cut.link)
        if comparison == cuts.Comparison.SAME_SCENE or (comparison == cuts.Comparison.SAME_FORMAT and cut.is_likely):
            links.add(cut.link)
    return links


def _compare_files(earlier: Source, later: Source, worker: WorkerContext) -> cuts.Comparison:
    """Compare the end of one file with the start of the next. This runs on a worker."""
    try:
        files = [open_source(source, worker.curation.readers, cuts.SHORT_SIDE) for source in (earlier, later)]
        return cuts.compare(*files)
    except UnusableFileError:
        return cuts.Comparison.DIFFERENT


def _chains(links: Iterable[Link], inventory: Inventory) -> list[list[str]]:
    """Join links into chains, without those that would branch or loop, as copies can, or join different cases."""
    cases_of = cases_by_video(inventory.cases)
    joined = DisjointSet()
    case_of_chain = {}
    next_piece: dict[str, str] = {}
    later_pieces = set()
    for earlier, later in links:
        for video in earlier, later:
            if video not in joined:
                joined.add(video)
                case_of_chain[video] = set(cases_of.get(video, []))
        cases = [case_of_chain[joined[video]] for video in (earlier, later)]
        are_different_cases = all(cases) and cases[0].isdisjoint(cases[1])
        if earlier in next_piece or later in later_pieces or joined.connected(earlier, later) or are_different_cases:
            continue
        joined.merge(earlier, later)
        case_of_chain[joined[earlier]] = cases[0] | cases[1]
        next_piece[earlier] = later
        later_pieces.add(later)
    return [_follow(first, next_piece) for first in sorted(next_piece.keys() - later_pieces)]


def _follow(first: str, next_piece: Mapping[str, str]) -> list[str]:
    pieces = [first]
    while pieces[-1] in next_piece:
        pieces.append(next_piece[pieces[-1]])
    return pieces
