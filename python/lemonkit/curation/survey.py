"""Finds out how much of a curation is already done, for a dry run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lemonkit.curation.config import Curation
from lemonkit.curation.curate import discover_files
from lemonkit.curation.notices import announce_changed_settings
from lemonkit.curation.video.process import is_analysed, step_keys
from lemonkit.dataset import (
    Review,
    Source,
    check_dataset_folder,
    is_dataset,
    load_manifest,
    read_verified_state,
)
from lemonkit.dataset.step_keys import StepKeys
from lemonkit.dataset.store import VideoStore


@dataclass(frozen=True)
class CurationSurvey:
    """How far a curation has come.

    Attributes:
        usable: The number of files that give a video, counting those that have gone.
        analysed: How many of them the models have no more to do on.
        unusable: The number of files that cannot be read, or that failed last time.
        is_current: Whether curating would do nothing but try the unusable files again.
    """

    usable: int
    analysed: int
    unusable: int
    is_current: bool


def survey_curation(
    inputs: Sequence[Path],
    output: Path,
    curation: Curation,
    table: Path | None,
    case_pattern: str | None,
    case_column: str | None = None,
    ignore_columns: Sequence[str] = (),
) -> CurationSurvey:
    """Count what `curate_videos` would find done. Nothing is written."""
    check_dataset_folder(output)
    files = discover_files(inputs, output, curation, table, case_pattern, case_column, ignore_columns)
    announce_changed_settings(curation, output)
    review = Review(output)
    curation = curation.with_fitted_weights(review)
    keys = step_keys(curation)

    previous = {(source.path, source.modified_ns): source for source in files.previous_sources}
    usable = []
    unusable = 0
    has_new_or_relabelled_file = False
    for source in files.sources:
        last_seen = previous.get((source.path, source.modified_ns))
        status = source if last_seen is None else last_seen
        if status.is_withdrawn:
            continue
        if status.error and not status.is_gone:
            unusable += 1
            continue
        usable.append(source)
        if last_seen is None or replace(last_seen, error=None) != replace(source, error=None):
            has_new_or_relabelled_file = True

    with_file = {source.video for source in usable if not source.error}
    current_videos: set[str] = set()
    is_current = False
    if is_dataset(output):
        verified = read_verified_state(output)
        current_videos = _current_videos(verified.video_keys, with_file, output, review, keys)
        is_current = (
            not has_new_or_relabelled_file
            and verified.dataset_key == keys.tables(load_manifest(output), review.key())
            and current_videos == verified.video_keys.keys()
            and with_file <= current_videos
        )

    def needs_no_model(source: Source) -> bool:
        if not source.video:
            return False
        if source.video in current_videos or source.video not in with_file:
            return True
        return is_analysed(source, output, review.verdicts(source.video), curation)

    return CurationSurvey(len(usable), sum(map(needs_no_model, usable)), unusable, is_current)


def _current_videos(
    verified_keys: Mapping[str, str], with_file: Collection[str | None], dataset: Path, review: Review, keys: StepKeys
) -> set[str]:
    """Return those of the last curation's videos whose stored steps are intact and follow the settings and verdicts."""
    store = VideoStore(dataset)
    current = set()
    for video, verified_key in verified_keys.items():
        verdicts = review.verdicts(video).as_json()
        is_untouched = store.state(video, keys, verdicts, video in with_file) == verified_key
        # A copy's files have new times, so it is checked as curation would check it.
        if is_untouched or store.is_current(video, keys, verdicts):
            current.add(video)
    return current
