"""Groups videos by patient.

A *named case* is what the user called a patient, and withdrawal goes by those. The `case` column of the videos table
joins named cases that have footage in common, so that no train-test split can separate them.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lemonkit._io.hashing import key_of
from lemonkit.dataset.sources import Catalogue, Source


@dataclass(eq=False)
class NamedCase:
    """One patient's videos. `name` and its keyed `hash` are None if the private folder does not have the name."""

    name: str | None
    hash: str | None
    videos: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        """Name the case for a message."""
        if self.name:
            return repr(self.name)
        return f"the case of the video {min(self.videos)}"


def named_cases(sources: Iterable[Source], rows: Sequence[Mapping[str, Any]], catalogue: Catalogue) -> list[NamedCase]:
    """Return the cases that the sources name, and those that only the `rows` of the videos table still have."""
    cases = _cases_in_sources(sources, catalogue)
    cases_of = cases_by_video(cases)
    table_cases = _cases_in_table(rows)
    table_cases_of = cases_by_video(table_cases)

    for table_case in table_cases:
        unnamed_videos = table_case.videos - cases_of.keys()
        if not unnamed_videos:
            continue
        # Only a video that is filed under no other case shows which name this case has.
        exclusive_videos = [video for video in table_case.videos if len(table_cases_of[video]) == 1]
        matches = {case for video in exclusive_videos for case in cases_of.get(video, [])}
        if len(matches) == 1:
            [match] = matches
            match.videos |= unnamed_videos
        else:
            cases.append(table_case)
    return cases


def cases_by_video(cases: Iterable[NamedCase]) -> dict[str, list[NamedCase]]:
    """Return the named cases of each video that has any."""
    cases_of = defaultdict(list)
    for case in cases:
        for video in case.videos:
            cases_of[video].append(case)
    return dict(cases_of)


def case_columns(
    cases: Sequence[NamedCase],
    videos: Collection[str],
    with_footage: Collection[str],
    groups: Iterable[Sequence[str]] = (),
) -> dict[str, dict[str, Any]]:
    """Return the `case` and `named_cases` columns of each video. A `case` is the smallest video id in it.

    A video that is filed under several cases joins them only if it is `with_footage`, so a logo joins nobody.
    Each of the `groups`, such as the pieces of a recording, is one case too.
    """
    from scipy.cluster.hierarchy import DisjointSet  # importing it takes a third of the time of a search

    videos = set(videos)
    cases_of = cases_by_video(cases)
    joined_cases = DisjointSet(videos)
    opaque_ids = {}
    for case in cases:
        members = sorted(case.videos & videos)
        opaque_ids[case] = key_of(members)
        joining = [video for video in members if video in with_footage or len(cases_of[video]) == 1]
        for video in joining[1:]:
            joined_cases.merge(joining[0], video)
    for group in groups:
        for earlier, later in itertools.pairwise(video for video in group if video in videos):
            joined_cases.merge(earlier, later)

    columns = {}
    for joined_case in joined_cases.subsets():
        case_id = min(joined_case)
        for video in joined_case:
            named = {opaque_ids[case] for case in cases_of.get(video, [])}
            columns[video] = {"case": case_id, "named_cases": sorted(named)}
    return columns


def _cases_in_sources(sources: Iterable[Source], catalogue: Catalogue) -> list[NamedCase]:
    by_hash: dict[str, NamedCase] = {}
    for source in sources:
        if not source.case:
            continue
        case_hash = catalogue.case_hash(source.case)
        case = by_hash.setdefault(case_hash, NamedCase(source.case, case_hash))
        if source.video:
            case.videos.add(source.video)
    return list(by_hash.values())


def _cases_in_table(rows: Sequence[Mapping[str, Any]]) -> list[NamedCase]:
    """Return the named cases of the videos table, which has no names. Formats 1 and 2 have only the joined cases."""
    by_named_case = defaultdict(set)
    by_joined_case = defaultdict(set)
    for row in rows:
        if row["named_cases"] is None:
            by_joined_case[row["case"]].add(row["video"])
            continue
        for opaque_id in row["named_cases"]:
            by_named_case[opaque_id].add(row["video"])
    groups = list(by_named_case.values())
    groups += [videos for videos in by_joined_case.values() if len(videos) > 1]
    return [NamedCase(None, None, videos) for videos in groups]
