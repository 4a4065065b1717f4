"""Keeps withdrawn patients out of a curation: their videos under any name, and their new files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lemonkit.curation.probing import GONE, is_unchanged
from lemonkit.dataset import WITHDRAWN, Catalogue, NamedCase, Row, Source, cases_by_video, named_cases


@dataclass(frozen=True)
class Exclusion:
    """What a curation leaves out.

    `sources` are all the files, with the withdrawn ones marked and stripped of what tables say of them. `cases` are
    the named cases that stay, and `touched` those of them that have a file in common with a withdrawn one.
    """

    sources: list[Source]
    videos: set[str]
    cases: list[NamedCase]
    touched: list[NamedCase]


def exclude_withdrawn(
    sources: Sequence[Source],
    known: Sequence[Source],
    rows: Sequence[Row],
    catalogue: Catalogue,
    withdrawn_videos: Collection[str],
) -> Exclusion:
    """Find what is withdrawn among `sources`. `known` and `rows` are the data set's sources and videos until now."""
    cases = named_cases(sources, rows, catalogue)
    withdrawn = _withdrawn_cases(cases, known, catalogue, withdrawn_videos)
    hashes = {*catalogue.withdrawn_cases, *(case.hash for case in withdrawn)}
    staying = [case for case in cases if case not in withdrawn]

    # What the data set already holds for another patient is not theirs to lose, such as a logo in every folder.
    held_for_others = {row["video"] for row in rows} & cases_by_video(staying).keys()
    videos = {video for case in withdrawn for video in case.videos} - held_for_others
    videos.update(withdrawn_videos)

    marked = []
    for source in sources:
        case_hash = catalogue.case_hash(source.case) if source.case and hashes else None
        if case_hash in hashes or source.video in videos:
            if source.error not in (GONE, WITHDRAWN) or is_unchanged(source):
                marked.append(source.withdrawn(case_hash if case_hash in hashes else source.case))
        else:
            marked.append(source)
    touched = [case for case in staying if not case.videos.isdisjoint(videos)]
    return Exclusion(marked, videos, staying, touched)


def _withdrawn_cases(
    cases: Sequence[NamedCase], known: Sequence[Source], catalogue: Catalogue, withdrawn_videos: Collection[str]
) -> set[NamedCase]:
    """Return the cases that were withdrawn by name, and those that are only a new name for a withdrawn video."""
    withdrawn = {
        case for case in cases if case.hash in catalogue.withdrawn_cases or (case.hash and case.name == case.hash)
    }
    if not withdrawn_videos:
        return withdrawn
    names_in_use = {source.case for source in known if source.case}
    hashes_in_use = {catalogue.case_hash(name) for name in names_in_use if catalogue.case_hash(name) != name}
    cases_of = cases_by_video(case for case in cases if case.hash)
    for video in withdrawn_videos:
        match cases_of.get(video):
            case [only] if only.hash not in hashes_in_use:
                withdrawn.add(only)
    return withdrawn
