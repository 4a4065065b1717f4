"""What the stages of a curation hand on to each other."""

from dataclasses import dataclass, field
from pathlib import Path

from lemonkit.dataset import (
    Catalogue,
    DamagedFileError,
    DatasetWriter,
    NamedCase,
    Source,
    Verdicts,
    VideoResult,
    VideoRow,
)
from lemonkit.dataset.packs import Pack


@dataclass(frozen=True)
class DiscoveredFiles:
    """The files of a curation, before any is hashed.

    Attributes:
        sources: The input files, and those that the data set already has.
        catalogue: What the user's tables and pattern say about cases.
        previous_sources: The files as the last curation left them.
    """

    sources: list[Source]
    catalogue: Catalogue
    previous_sources: list[Source]


@dataclass(frozen=True)
class LockedDataset:
    """A data set as a curation found it, once it held the lock.

    Attributes:
        video_rows: The videos table, by video id.
        damaged_tables: An error for each table that failed its checksum.
        review_key: A key of all the reviewers' verdicts, or None if there are none.
        reviewed_videos: The ids of the videos that have verdicts.
    """

    writer: DatasetWriter
    video_rows: dict[str, VideoRow]
    damaged_tables: list[DamagedFileError]
    review_key: str | None
    reviewed_videos: set[str]

    @property
    def path(self) -> Path:
        """The data set's folder."""
        return self.writer.path

    def lists_in(self, video: str, pack: Pack) -> bool:
        """Tell whether the videos table has a still in this pack."""
        return video in self.video_rows and self.video_rows[video]["mask"].startswith(f"{pack.relative_path}/")

    def verdicts_on(self, video: str) -> Verdicts:
        """Return the reviewers' verdicts on a video, without touching the disk if it has none."""
        if video in self.reviewed_videos:
            return self.writer.review.verdicts(video)
        return Verdicts()


@dataclass(frozen=True)
class Recording:
    """The ids of the consecutive pieces of one recording, and whether their names say that others are missing."""

    pieces: tuple[str, ...]
    lacks_start: bool
    may_lack_end: bool


@dataclass(frozen=True)
class Inventory:
    """What belongs in the data set, once the files are hashed and withdrawn patients are left out.

    Attributes:
        sources: All files with their labels, also the unreadable and the withdrawn ones.
        files_by_video: The files of each video that belongs, in order of id. A stored video may have none.
        cases: The named cases that stay.
        withdrawn_videos: The ids of the videos that are kept out.
        recordings: The recording of each video that is a piece of one.
    """

    sources: list[Source]
    catalogue: Catalogue
    files_by_video: dict[str, list[Source]]
    cases: list[NamedCase]
    withdrawn_videos: set[str]
    recordings: dict[str, Recording] = field(default_factory=dict)

    def has_file(self, video: str) -> bool:
        """Tell whether a video has a file that is there and seems readable."""
        return any(not source.error for source in self.files_by_video[video])


@dataclass(frozen=True)
class CuratedVideo:
    """A video that has been through its steps.

    Attributes:
        from_file: False if it was kept from what is stored of it, because no file could be used.
        damaged_files: Its stored files that were found damaged on the way.
    """

    result: VideoResult
    from_file: bool
    damaged_files: list[DamagedFileError]


@dataclass(frozen=True)
class CurationOutcome:
    """What has become of all the videos. One that has failed appears nowhere.

    Attributes:
        curated: The videos that went through their steps in this curation, by id.
        unchanged: The state key of each video that had no need to.
        results: The results of both, by id and in order of id. It is None if the tables are current, and need none.
    """

    curated: dict[str, CuratedVideo]
    unchanged: dict[str, str]
    results: dict[str, VideoResult] | None
