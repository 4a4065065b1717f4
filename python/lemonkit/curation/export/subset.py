"""Chooses what an export holds: some cases, the files with some values in the user's table, or some frames."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.progress import format_count, notice
from lemonkit._io.tables import alphanumeric_key, case_key, strip_decimal_point
from lemonkit.curation.case_lookup import CaseLookup
from lemonkit.curation.export.frame_list import read_frame_list
from lemonkit.curation.ingest.table_columns import cells_of, headings_of, looks_like_consent, with_current_columns
from lemonkit.dataset import Dataset, Source, read_sources
from lemonkit.dataset.recordings import recordings_in
from lemonkit.errors import LemonError, suggestion

MAX_VALUES_SHOWN = 5
# A record quotes only these values, since any other may be a name or a date.
PLAIN_ANSWERS = frozenset(
    [
        "yes",
        "y",
        "true",
        "1",
        "x",
        "no",
        "n",
        "false",
        "0",
        "ja",
        "nein",
        "nee",
        "oui",
        "non",
        "si",
        "sí",
        "sì",
        "sim",
        "não",
        "given",
        "granted",
        "signed",
    ]
)

Conditions = Mapping[str, Sequence[str]]  # the values that a column may have, by its heading


@dataclass(frozen=True)
class Subset:
    """The part of a data set that an export holds.

    Attributes:
        videos: The ids of the videos that have a chosen frame.
        other_pieces: The pieces of recordings that have none, and meet the conditions on files.
        frames: For each row of the frames table, whether it is chosen.
        is_of_frames: Whether single frames were asked for, and not whole videos.
        choice: Sentences for the record that say how it was chosen.
        consent: A sentence for the record on how consent was taken into account.
    """

    videos: set[str]
    other_pieces: set[str]
    frames: NDArray[np.bool_]
    is_of_frames: bool
    choice: list[str]
    consent: str


def choose_subset(
    dataset: Dataset,
    cases: str | Sequence[str] = (),
    where: Mapping[str, str | Sequence[str]] | None = None,
    selected: bool = False,
    frame_list: Path | None = None,
    waive_consent: bool = False,
) -> Subset:
    """Return the kept frames that meet all of these conditions. Refuses to pass over a column of consent."""
    sources, catalogue = read_sources(dataset.path)
    sources = with_current_columns(sources, catalogue, is_strict=True)
    sources = [source for source in sources if source.video and not source.is_withdrawn]
    headings = headings_of(sources)
    cases = as_texts(cases)
    where = {column: as_texts(values) for column, values in (where or {}).items()}
    conditions = _by_true_heading(where, headings, dataset.path)
    consent = _check_consent(dataset, headings, conditions, waive_consent)

    ids = dataset.videos["video"].to_pylist()
    pieces = {ids[number] for recording in dataset.recordings for number in recording}
    videos = pieces.union(dataset.videos_with_kept_frames())
    choice = []
    if cases:
        videos &= _videos_of_cases(dataset, cases)
        choice.append(f"{format_count(len(set(cases)), 'case')} asked for by name.")
    for heading, values in conditions.items():
        videos = _videos_with_value(videos, sources, heading, values)
    other_count = sum(not looks_like_consent(heading) for heading in conditions)
    if other_count:
        choice.append(
            f"Files were chosen by {format_count(other_count, 'column')} of the owner's table, besides consent."
        )

    frames = dataset.column("selected" if selected else "kept").to_numpy()
    frames = frames & np.array([video in videos for video in ids], bool)[dataset.video_numbers]
    if selected:
        choice.append("Only the frames that curation selected for training were chosen.")
    if frame_list:
        frames &= read_frame_list(frame_list, dataset)
        choice.append("Frames were chosen from a list.")
    with_frames = {ids[number] for number in np.unique(dataset.video_numbers[frames])}
    return Subset(
        with_frames, (videos & pieces) - with_frames, frames, selected or frame_list is not None, choice, consent
    )


def as_texts(values: object) -> list[str]:
    """Return one value, or several, as a list of texts."""
    return [str(value) for value in values] if isinstance(values, list | tuple | set) else [str(values)]


def _by_true_heading(where: Conditions, headings: Sequence[str], dataset: Path) -> Conditions:
    """Return the conditions under the table's spelling of each heading."""
    by_key = {alphanumeric_key(heading): heading for heading in headings}
    conditions: dict[str, list[str]] = defaultdict(list)
    for name, values in where.items():
        if alphanumeric_key(name) not in by_key:
            hint = (
                suggestion(name, headings)
                if headings
                else "its private folder knows no table; see `lemon curate --table`"
            )
            raise LemonError(f"{dataset}: has no column {name!r}; {hint}")
        conditions[by_key[alphanumeric_key(name)]] += values
    return conditions


def _check_consent(dataset: Dataset, headings: Sequence[str], conditions: Conditions, is_waived: bool) -> str:
    """Refuse an export that would pass over a column of consent, and return what its record says of consent."""
    consent_headings = [heading for heading in headings if looks_like_consent(heading)]
    passed_over = [heading for heading in consent_headings if heading not in conditions]
    is_unreadable = dataset.has_consent_column and not consent_headings
    if passed_over and not is_waived:
        raise LemonError(
            f"{dataset.path}: the column {passed_over[0]!r} looks like consent; filter on it, as with "
            f"--where {quote(f'{passed_over[0]}=yes')}, or add --waive-consent"
        )
    if is_unreadable and not is_waived:
        raise LemonError(
            f"{dataset.path}: it was curated with a column of consent, which is not to be found; export where its "
            "private folder and its table are, or add --waive-consent"
        )

    sentences = []
    for heading in consent_headings:
        if heading in passed_over:
            sentences.append(f"The column “{heading}” of the owner's table was waived: files were not filtered by it.")
            continue
        answers = [
            f"“{value}”" if value.casefold() in PLAIN_ANSWERS else "a stated value" if value else "nothing"
            for value in conditions[heading]
        ]
        sentences.append(f"Only files with {' or '.join(answers)} under “{heading}” in the owner's table are included.")
    if is_unreadable:
        sentences.append("The owner's column of consent was not available, and was waived.")
    return " ".join(sentences) or "No column of consent is known for this data set, so none was checked."


def _videos_of_cases(dataset: Dataset, names: Sequence[str]) -> set[str]:
    """Return the videos of some cases, with the other pieces of their recordings."""
    lookup = CaseLookup(dataset.path)
    videos = {video for name in names for case in lookup.look_up(name) for video in case.videos}
    for pieces in recordings_in(lookup.rows):
        if not videos.isdisjoint(pieces):
            videos.update(pieces)
    return videos


def _videos_with_value(videos: set[str], sources: Sequence[Source], heading: str, wanted: Sequence[str]) -> set[str]:
    """Return those of the videos of which the tables say nothing in a column but wanted values, and name the rest."""
    heading_key = alphanumeric_key(heading)
    values_by_video = defaultdict(set)
    for source in sources:
        for other_heading, values in cells_of(source).items():
            if alphanumeric_key(other_heading) == heading_key:
                values_by_video[source.video].update(values or [""])

    wanted_keys = set(map(_value_key, wanted))
    matching = set()
    left_out: Counter[str] = Counter()
    for video in sorted(videos):
        unwanted = [value for value in values_by_video.get(video, [""]) if _value_key(value) not in wanted_keys]
        if unwanted:
            left_out[min(unwanted)] += 1
        else:
            matching.add(video)
    if left_out:
        counts = [
            f"{count:,} with {repr(value) if value else 'no value'}"
            for value, count in left_out.most_common(MAX_VALUES_SHOWN)
        ]
        notice(f"{heading!r} leaves out {format_count(left_out.total(), 'video')}: {', '.join(counts)}.")
    return matching


def _value_key(value: str) -> str:
    return case_key(strip_decimal_point(value.strip()))
