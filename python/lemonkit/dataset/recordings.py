"""Recordings that a recorder has cut into several files. Each file is a *piece*, and stays a video of the data set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def recording_columns(recordings: Iterable[Sequence[str]], videos: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return each video's `recording`, which is the id of its first piece, and its number as a `piece`, from 1.

    Both are None for a video that is no piece.
    """
    columns: dict[str, dict[str, Any]] = {video: {"recording": None, "piece": None} for video in videos}
    for pieces in recordings:
        if len(pieces) < 2:
            continue
        for number, video in enumerate(pieces, 1):
            if video in columns:
                columns[video] = {"recording": pieces[0], "piece": number}
    return columns


def recordings_in(rows: Iterable[Mapping[str, Any]]) -> list[list[str]]:
    """Return the ids of each recording's pieces, in order, from rows of the videos table. A gap parts a recording."""
    pieces_by_recording: dict[str, dict[int, str]] = defaultdict(dict)
    for row in rows:
        if row["recording"]:
            pieces_by_recording[row["recording"]][row["piece"]] = row["video"]
    recordings: list[list[str]] = []
    for pieces in pieces_by_recording.values():
        for number in sorted(pieces):
            if number - 1 not in pieces:
                recordings.append([])
            recordings[-1].append(pieces[number])
    return recordings


def piece_starts(durations: Sequence[float], times_by_piece: Sequence[NDArray[np.float64]]) -> list[float]:
    """Return the time at which each piece begins in its recording, given its stated duration and its sampled times."""
    starts = [0.0]
    for duration, times in zip(durations, times_by_piece, strict=True):
        length = duration
        if len(times) and duration <= times[-1]:  # a header may state no duration
            length = float(times[-1]) * len(times) / max(len(times) - 1, 1) or 1.0
        starts.append(starts[-1] + length)
    return starts[:-1]
