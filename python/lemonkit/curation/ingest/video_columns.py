"""The columns of the videos table that do not come from pixels: each video's case, recording and labels."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lemonkit._io.progress import format_count, notice
from lemonkit.curation.ingest.labels import resolve_labels, with_stored_labels
from lemonkit.dataset import (
    Catalogue,
    NamedCase,
    Source,
    Verdicts,
    VideoRow,
    case_columns,
    cases_by_video,
    deidentify_labels,
)
from lemonkit.dataset.recordings import recording_columns
from lemonkit.dataset.sources import videos_by_patient_id
from lemonkit.plugins.labels import Labels

MAX_EXAMPLES = 5  # of files, and of the cases of each, in the notices


@dataclass(frozen=True)
class MetadataColumns:
    """Works out the videos' cases and labels.

    `files` has each video's sources, `rows` its row in the videos table until now, and `verdicts_on` its verdicts.
    `recordings` has the pieces of each recording.
    """

    cases: Sequence[NamedCase]
    files: Mapping[str, Sequence[Source]]
    rows: Mapping[str, VideoRow]
    catalogue: Catalogue
    verdicts_on: Callable[[str], Verdicts]
    recordings: Collection[Sequence[str]]

    def columns(self, videos: Collection[str], has_footage: Callable[[str], bool]) -> dict[str, dict[str, Any]]:
        """Return the columns of each of these videos. `has_footage` tells whether a video has kept frames."""
        joining_videos = {video for video in self._videos_in_several_cases(videos) if has_footage(video)}
        patients = videos_by_patient_id(itertools.chain(*self.files.values()))
        columns = case_columns(self.cases, videos, joining_videos, [*self.recordings, *patients])
        places = recording_columns(self.recordings, videos)
        for video in videos:
            columns[video] |= places[video]
            labels = self._labels(video)
            columns[video]["procedures"] = deidentify_labels(labels.procedures, self.catalogue)
            columns[video]["robotic"] = labels.robotic
        return columns

    def announce(self, videos: Collection[str], has_footage: Callable[[str], bool]) -> None:
        """Tell the user which cases have a file in common, and which labels hold words that stay private."""
        self._announce_videos_in_several_cases(videos, has_footage)
        self._announce_private_labels(videos)

    def _announce_videos_in_several_cases(self, videos: Collection[str], has_footage: Callable[[str], bool]) -> None:
        cases_of = self._videos_in_several_cases(videos)
        with_footage_first = sorted(cases_of, key=lambda video: not has_footage(video))
        for video in with_footage_first[:MAX_EXAMPLES]:
            cases = cases_of[video]
            names = ", ".join(sorted(map(str, cases))[:MAX_EXAMPLES])
            subject = self.files[video][0].path if self.files.get(video) else f"The video {video}"
            if has_footage(video):
                effect = "They are joined into one case, so that no split parts them, but each is withdrawn by itself."
            else:
                effect = "It has no kept frame, so it does not join them."
            notice(f"{subject} is filed under {format_count(len(cases), 'case')}: {names}. {effect}")
        if len(cases_of) > MAX_EXAMPLES:
            others = format_count(len(cases_of) - MAX_EXAMPLES, "more file")
            notice(f"That holds for {others}; see the column named_cases.")

    def _announce_private_labels(self, videos: Collection[str]) -> None:
        labels: set[str] = set()
        for video in videos:
            labels.update(self._labels(video).procedures)
        changed = [label for label in sorted(labels) if deidentify_labels([label], self.catalogue) != [label]]
        if not changed:
            return
        [replacement] = deidentify_labels([changed[0]], self.catalogue)
        notice(
            f"Words that may be names stay in the private folder. That changes {format_count(len(changed), 'label')}, "
            f"such as {changed[0]!r} to {replacement!r}."
        )

    def _videos_in_several_cases(self, videos: Collection[str]) -> dict[str, list[NamedCase]]:
        """Return the videos that are filed under several cases, with those cases."""
        cases_of = cases_by_video(self.cases)
        return {video: cases_of[video] for video in sorted(videos) if len(cases_of.get(video, [])) > 1}

    def _labels(self, video: str) -> Labels:
        """Return a video's labels, which come from the videos table if it has no sources."""
        sources = sorted(self.files.get(video, []), key=lambda source: source.path)
        if not sources and self.rows.get(video):
            sources = [with_stored_labels(Source(Path(), video=video), self.rows[video])]
        return resolve_labels(sources, self.verdicts_on(video))
