"""Decides on the frames of a recording's pieces together, from their stored scores, as if it had never been cut."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from lemonkit.curation.config import Curation
from lemonkit.curation.state import Recording
from lemonkit.curation.video.decide import FrameDecisions, OpenEnds, PieceDecisions
from lemonkit.curation.video.faults import ComponentError
from lemonkit.dataset import Verdicts, VideoResult, score_column
from lemonkit.dataset.recordings import piece_starts
from lemonkit.dataset.results import CurationReason
from lemonkit.plugins.filters import FrameFilter, TimelineFilter

VerdictsOn = Callable[[str], Verdicts]


def wrongly_screened_out(recording: Recording, results: Mapping[str, VideoResult]) -> list[str]:
    """Return the pieces that a video filter rejected unsampled, although it passed another piece of their recording."""
    pieces = [results[video] for video in recording.pieces if video in results]
    if all(piece.frames is None for piece in pieces):
        return []
    return [piece.video for piece in pieces if piece.frames is None and piece.reason != CurationReason.EMPTY_MASK]


def decide_on_recording(
    recording: Recording, results: Mapping[str, VideoResult], curation: Curation, verdicts_on: VerdictsOn
) -> dict[str, PieceDecisions]:
    """Return the decisions on each piece that has scores. One that has none is unknown to its neighbours."""
    decisions: dict[str, PieceDecisions] = {}
    for videos in _runs_with_scores(recording, results, curation):
        open_ends = OpenEnds(
            start=recording.lacks_start or videos[0] != recording.pieces[0],
            end=recording.may_lack_end or videos[-1] != recording.pieces[-1],
        )
        # A filter that fails here has judged each piece by itself, and one bad recording stops no curation.
        with suppress(ComponentError):
            decisions |= _decide_together([results[video] for video in videos], open_ends, curation, verdicts_on)
    return decisions


def _runs_with_scores(
    recording: Recording, results: Mapping[str, VideoResult], curation: Curation
) -> Iterator[list[str]]:
    """Yield each run of consecutive pieces that all frame filters have scored."""
    names = {frame_filter.name for frame_filter in curation.of_kind(FrameFilter)}

    def has_scores(video: str) -> bool:
        result = results.get(video)
        if result is None or result.frames is None or not names.isdisjoint(result.outdated_filters):
            return False
        return all(score_column(name) in result.frames.column_names for name in names)

    for is_scored, videos in itertools.groupby(recording.pieces, has_scores):
        if is_scored:
            yield list(videos)


def _decide_together(
    pieces: Sequence[VideoResult], open_ends: OpenEnds, curation: Curation, verdicts_on: VerdictsOn
) -> dict[str, PieceDecisions]:
    tables = [piece.frames for piece in pieces if piece.frames is not None]
    times_by_piece = [table["time"].to_numpy() for table in tables]
    starts = piece_starts([piece.info.duration for piece in pieces], times_by_piece)
    decisions = FrameDecisions(
        np.concatenate([start + times for start, times in zip(starts, times_by_piece, strict=True)])
    )

    frame_filters = curation.of_kind(FrameFilter)
    scores = {}
    for frame_filter in frame_filters:
        column = score_column(frame_filter.name)
        scores[frame_filter.name] = np.concatenate([np.asarray(table[column], np.float32) for table in tables])
    decisions.apply_frame_filters(frame_filters, scores, open_ends)

    verdicts = [verdicts_on(piece.video) for piece in pieces]
    actions = [each.overrides().frame_actions(times) for each, times in zip(verdicts, times_by_piece, strict=True)]
    decisions.apply_frame_actions(np.concatenate(actions))
    is_let_in = any(each.video_action() == "keep" for each in verdicts)
    decisions.apply_timeline_filters(curation.of_kind(TimelineFilter), curation.options.fps, is_let_in)

    bounds = itertools.pairwise([0, *itertools.accumulate(map(len, tables))])
    return {piece.video: decisions.of_piece(slice(*rows)) for piece, rows in zip(pieces, bounds, strict=True)}
