"""Answers the review page's requests, and stores the verdicts that it sends.

A video goes by its number, which is its row in the videos table, and a frame by its index within the video.
"""

import datetime
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from natsort import natsorted
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt

from lemonkit._io.options import Options
from lemonkit._io.progress import format_count
from lemonkit.browsing.previews import Previews
from lemonkit.browsing.search import similar_rows
from lemonkit.dataset import (
    UNCERTAINTY_COLUMN,
    Dataset,
    Verdict,
    VerdictAction,
    deidentify_labels,
    read_sources,
    score_columns,
    verdict_span,
)
from lemonkit.dataset.audit import RandomAudit
from lemonkit.dataset.search_index import SearchIndex
from lemonkit.errors import LemonError
from lemonkit.plugins.labels import PROCEDURES, procedure_names

MAX_UNCERTAIN_FRAMES = 1000
GRID_FRAMES = 50
GALLERY_FRAMES = 40

FrameRange = tuple[NonNegativeInt, NonNegativeInt]  # the first and the last frame
Position = tuple[NonNegativeInt, NonNegativeInt]  # a video and its frame


class VerdictRequest(Options):
    """A verdict as the page sends it. With no `frames` it is on the whole video.

    `unseen` are those of the frames that the page has not shown, which a "keep" leaves as they are.
    """

    action: VerdictAction
    frames: FrameRange | None = None
    unseen: list[FrameRange] = Field(default_factory=list)
    box: tuple[float, float, float, float] | None = None
    procedures: str = Field(default="", max_length=1000)
    robotic: bool | None = None
    audit: bool = False


class GridRequest(Options):
    """The verdicts on a grid of the audit: the video and frame of those that are clean, and of those that are not."""

    clean: list[Position] = Field(max_length=GRID_FRAMES)
    missed: list[Position] = Field(max_length=GRID_FRAMES)


class ReviewSession:
    """The review of one data set. Each public method is a request of the page, and most return its JSON."""

    def __init__(self, dataset: Dataset, reviewer: str) -> None:
        self._reviewer = reviewer
        self._dataset = dataset
        self._review = dataset.review
        self._video_rows = dataset.videos.to_pylist()
        self._times = dataset.frames["time"].to_numpy()
        self._previews = Previews(dataset)
        self._audit = RandomAudit(dataset)

    def overview(self) -> dict[str, Any]:
        """Return every video, their cases and recordings, the frames that most need a verdict, and names to suggest."""
        counts = self._dataset.counts_by_video()
        videos = []
        for number, row in enumerate(self._video_rows):
            video = {"id": row["video"], "name": self._previews.title(number), "reason": row["reason"]}
            video |= {"case": self._previews.case(number), "piece": row["piece"]}
            videos.append(video | counts[row["video"]])
        uncertain = [self._position_of(row) for row in self._most_uncertain_rows()]
        recordings = [list(starts) for starts in self._dataset.recordings]
        return {
            "videos": videos,
            "cases": self._videos_by_case(),
            "recordings": recordings,
            "uncertain": uncertain,
            "procedures": PROCEDURES,
        }

    def video_state(self, video: int) -> dict[str, Any]:
        """Return a video's frames with their scores, its labels, and what the verdicts say of both."""
        rows = self._rows_of(video)
        video_row = self._video_rows[video]
        frames = self._dataset.frames.slice(rows.start, len(rows))
        verdicts = self._review.verdicts(video_row["video"])

        scores = {}
        for filter_name, column in score_columns(frames).items():
            scores[filter_name] = np.nan_to_num(frames[column].to_numpy()).tolist()
        labels = {"procedures": video_row["procedures"] or [], "robotic": video_row["robotic"]}
        label_verdict = verdicts.label_verdict()
        if label_verdict:
            labels = {"procedures": label_verdict.procedures or [], "robotic": label_verdict.robotic}
        return {
            **frames.select(["time", "kept", "reason", "boxes"]).to_pydict(),
            **labels,
            "scores": scores,
            "frame_actions": verdicts.overrides().frame_actions(self._times[rows]).tolist(),
            "video_action": verdicts.video_action(),
            "drawn_boxes": [{"box": verdict.box, "span": verdict.span} for verdict in verdicts if verdict.box],
            "verdict_count": len(verdicts),
        }

    def image(self, video: int, frame: int) -> bytes:
        """Return a frame as a JPEG. A video that was rejected before it was sampled shows its storyboard."""
        rows = self._rows_of(video)
        if not rows:
            return self._previews.storyboard(video)
        if frame >= len(rows):
            raise LemonError("no such frame")
        return self._previews.frame(video, rows[frame])

    def add_verdict(self, video: int, request: VerdictRequest) -> dict[str, Any]:
        """Store a verdict, and return the video's new state."""
        self._store(video, request)
        return self.video_state(video)

    def undo_verdict(self, video: int) -> dict[str, Any]:
        """Delete a video's latest verdict, if it has any, and return its new state."""
        self._check_video(video)
        with self._review.edit(self._video_rows[video]["video"]) as verdicts:
            if verdicts:
                verdicts.pop()
        return self.video_state(video)

    def stored_image(self, video: int, frame: int) -> bytes:
        """Return a kept frame's JPEG as the data set holds it."""
        return self._dataset.images([self._kept_row(video, frame)]).jpeg(0)

    def similar_frames(self, video: int, frame: int) -> dict[str, Any]:
        """Return a grid of the frames that look most like a kept one, spread over cases."""
        self._kept_row(video, frame)
        embedding = self._dataset.video_embeddings(video)[frame]
        rows, similarities = similar_rows(self._dataset, self._search_index, embedding, GALLERY_FRAMES)
        return {"tiles": self._tiles(rows, [f"{similarity:.2f}" for similarity in similarities])}

    def clusters(self, page: int) -> dict[str, Any]:
        """Return a grid with one frame for each of the coarsest clusters, from the largest down, a page at a time."""
        rows, clusters = self._clustered_rows
        numbers, starts, sizes = np.unique(clusters, return_index=True, return_counts=True)
        shown = np.argsort(-sizes, kind="stable")[page * GALLERY_FRAMES : (page + 1) * GALLERY_FRAMES]
        tiles = self._tiles(rows[(starts + sizes // 2)[shown]], [format_count(size, "frame") for size in sizes[shown]])
        for tile, number in zip(tiles, numbers[shown].tolist(), strict=True):
            tile["cluster"] = number
        return {"tiles": tiles, "pages": math.ceil(len(numbers) / GALLERY_FRAMES)}

    def cluster_frames(self, cluster: int) -> dict[str, Any]:
        """Return a grid of a cluster's frames, evenly spread over all that it has."""
        rows, clusters = self._clustered_rows
        members = rows[clusters == cluster]
        shown = members[np.linspace(0, len(members) - 1, min(len(members), GALLERY_FRAMES)).astype(np.intp)]
        return {"tiles": self._tiles(shown, [f"{time:.0f} s" for time in self._times[shown]])}

    def audit_state(self) -> dict[str, Any]:
        """Return the result of the random audit so far, and the frames to check next: one, or a grid of them."""
        grid = [self._position_of(row) for row in self._audit.next_rows(GRID_FRAMES)]
        return vars(self._audit.result()) | {"next": grid[0] if grid else None, "grid": grid}

    def add_grid_verdicts(self, request: GridRequest) -> dict[str, Any]:
        """Store the audit's verdicts on frames of its next grid, and return its new state."""
        drawn = {self._position_of(row) for row in self._audit.next_rows(GRID_FRAMES)}
        if not drawn.issuperset([*request.clean, *request.missed]):
            raise LemonError("the audit has moved on in another window; load this page again")
        actions: dict[Position, VerdictAction] = dict.fromkeys(request.clean, "keep")
        actions.update(dict.fromkeys(request.missed, "reject"))
        for (video, frame), action in actions.items():
            self._store(video, VerdictRequest(action=action, frames=(frame, frame), audit=True))
        return self.audit_state()

    def _store(self, video: int, request: VerdictRequest) -> None:
        verdict = self._verdict_from(request, self._times[self._rows_of(video)])
        with self._review.edit(self._video_rows[video]["video"]) as verdicts:
            verdicts.append(verdict)

    def _verdict_from(self, request: VerdictRequest, times: NDArray[np.float64]) -> Verdict:
        """Turn a request, which counts frames, into a verdict, whose times hold at any sampling rate."""
        values: dict[str, Any] = {"action": request.action, "box": request.box}
        if request.frames:
            first, last = sorted(request.frames)
            if last >= len(times):
                raise LemonError("no such frame")
            values["span"] = verdict_span(times, first, last, request.action)
            if request.action == "keep":
                is_shown = np.zeros(len(times), bool)
                is_shown[first : last + 1] = True
                for first_unseen, last_unseen in request.unseen:
                    is_shown[first_unseen : last_unseen + 1] = False
                values["shown"] = times[is_shown].tolist()
        if request.action == "label":
            _, catalogue = read_sources(self._dataset.path)
            values["procedures"] = deidentify_labels(procedure_names(request.procedures), catalogue)
            values["robotic"] = request.robotic
        if request.audit:
            values["audit"] = self._audit.key
            values["date"] = datetime.date.today().isoformat()
            values["reviewer"] = self._review.reviewer_id(self._reviewer)
        return Verdict.parse(values)

    def _videos_by_case(self) -> list[list[int]]:
        """Return the numbers of each case's videos. Cases and files are in order of name, and pieces in their order."""
        first_pieces = {number: next(iter(starts)) for starts in self._dataset.recordings for number in starts}

        def place_of(number: int) -> tuple[str, str, int]:
            first = first_pieces.get(number, number)
            return self._previews.case(first), self._previews.path(first), self._video_rows[number]["piece"] or 0

        by_case: dict[str, list[int]] = {}
        for number in natsorted(range(len(self._video_rows)), key=place_of):
            by_case.setdefault(self._video_rows[number]["case"], []).append(number)
        return list(by_case.values())

    def _most_uncertain_rows(self) -> list[int]:
        """Return the rows without a verdict of which the filters are least sure, the most uncertain first."""
        has_verdict = np.zeros(len(self._times), bool)
        reviewed = set(self._review.reviewed_videos())
        for number, row in enumerate(self._video_rows):
            if row["video"] in reviewed:
                rows = self._dataset.rows_of(number)
                has_verdict[rows] = self._review.verdicts(row["video"]).frame_actions(self._times[rows]) != 0

        uncertainty = self._dataset.frames[UNCERTAINTY_COLUMN].fill_null(0).to_numpy()
        ranked = np.argsort(-uncertainty, kind="stable")
        return list(ranked[~has_verdict[ranked]][:MAX_UNCERTAIN_FRAMES].tolist())

    @cached_property
    def _search_index(self) -> SearchIndex:
        return SearchIndex.of(self._dataset)

    @cached_property
    def _clustered_rows(self) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """The rows that have a cluster, and those clusters, sorted by cluster."""
        clusters = self._dataset.frames["cluster"].fill_null(-1).to_numpy()
        rows = np.flatnonzero(clusters >= 0)
        rows = rows[np.argsort(clusters[rows], kind="stable")]
        return rows, clusters[rows]

    def _tiles(self, rows: NDArray[np.integer], captions: Sequence[str]) -> list[dict[str, Any]]:
        positions = map(self._position_of, rows.tolist())
        return [{"position": position, "caption": text} for position, text in zip(positions, captions, strict=True)]

    def _kept_row(self, video: int, frame: int) -> int:
        rows = self._rows_of(video)
        if frame >= len(rows) or not self._dataset.frames["kept"][rows[frame]].as_py():
            raise LemonError("this frame is not stored")
        return rows[frame]

    def _check_video(self, video: int) -> None:
        if video >= len(self._video_rows):
            raise LemonError("no such video")

    def _rows_of(self, video: int) -> range:
        self._check_video(video)
        return self._dataset.rows_of(video)

    def _position_of(self, row: int) -> tuple[int, int]:
        """Return the video's number and the frame's index for a row of the frames table."""
        video = int(self._dataset.video_numbers[row])
        return video, row - self._dataset.rows_of(video).start
