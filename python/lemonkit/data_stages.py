"""The public stages that make a data set, and act on one. Calling one again resumes it.

They import torch only when a model has to run.
"""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from lemonkit._io.files import AnyPath
from lemonkit._io.folders import EXPORT_MANIFEST
from lemonkit._io.progress import notice
from lemonkit._nn.devices import choose_device, world_size
from lemonkit.curation import (
    Export,
    ImageExporter,
    Inspection,
    VideoExporter,
    Withdrawal,
    curate_videos,
    inspect_archive,
    withdraw_cases,
)
from lemonkit.curation.export.datasets import export_dataset
from lemonkit.curation.export.folder import update_export
from lemonkit.curation.export.subset import Subset, as_texts, choose_subset
from lemonkit.curation.export.videos import ClipExporter
from lemonkit.dataset import Dataset, has_sources, migrate_dataset, open_dataset, stored_settings
from lemonkit.errors import LemonError
from lemonkit.plugins.filters import Filter, RegionFilter
from lemonkit.recipes import CurationRecipe, load_curation_recipe


def inspect(
    inputs: AnyPath | Sequence[AnyPath],
    recipe: CurationRecipe | None = None,
    *,
    quick: bool = False,
    storyboards: AnyPath | None = None,
) -> Inspection:
    """Report what some videos hold, and estimate the time and disk space that curating them will take.

    Args:
        inputs: Videos, images, or folders of them.
        recipe: The curation settings that the estimate assumes. By default, those of `load_recipe()`.
        quick: Trust the files' headers, and do not scan the videos for damage or stereo.
        storyboards: A folder in which to write a grid of 16 frames for each video. These are not de-identified.
    """
    recipe = recipe or load_curation_recipe()
    storyboard_folder = None if storyboards is None else Path(storyboards)
    paths = as_paths(inputs)
    return inspect_archive(paths, recipe.curation(), recipe.device, recipe.execution, quick, storyboard_folder)


def curate(
    inputs: AnyPath | Sequence[AnyPath],
    output: AnyPath,
    recipe: CurationRecipe | None = None,
    *,
    table: AnyPath | None = None,
    case_pattern: str | None = None,
) -> Dataset:
    """Add videos to a data set: sample, filter and de-identify their frames, and select those to train on.

    Args:
        inputs: Videos, images, or folders of them. With an empty list, the data set is updated and repaired.
        output: The folder of the data set, which is created if it does not exist.
        recipe: The settings. By default, an existing data set's stored settings, or else those of `load_recipe()`.
        table: A CSV, Excel or JSON table that gives each file's case (patient), title, procedure or consent.
        case_pattern: A regular expression that finds the case's name in a file's path.
    """
    if world_size() > 1:
        raise LemonError("only pretraining runs under torchrun; curate first, then launch `lemon pretrain`")
    recipe = recipe or load_curation_recipe(continuing=output)
    recipe = recipe.given(table=table, case_pattern=case_pattern)
    for name, options in sorted(recipe.filter.items()):
        if options and name not in recipe.curate.filters:
            notice(f"The filter {name!r} has options, but is off; --filter {name} adds it.")
    cases = recipe.run.case_settings()
    return curate_videos(as_paths(inputs), Path(output), recipe.curation(), recipe.device, recipe.execution, *cases)


def export(
    dataset: AnyPath,
    *,
    images: AnyPath | None = None,
    videos: AnyPath | None = None,
    as_dataset: AnyPath | None = None,
    cases: str | Sequence[str] = (),
    where: Mapping[str, str | Sequence[str]] | None = None,
    selected: bool = False,
    frames: AnyPath | None = None,
    clip_seconds: float = 5.0,
    waive_consent: bool = False,
    every: int = 3,
    include_unmasked: bool = False,
    device: str = "auto",
) -> list[Export]:
    """Export a data set, or the frames of it that meet all the given conditions, as images, videos or a data set.

    Each output folder also gets checksums, and a record: a page that says what curation removed.

    Args:
        dataset: The folder of the data set.
        images: A folder for the frames, as JPEG files.
        videos: A folder for the videos, trimmed and masked. With `selected` or `frames`, it gets clips instead.
        as_dataset: A folder for a data set without its private folder, for training elsewhere.
        cases: Export only these cases (patients). Give each by its name, or by the path or id of one of its videos.
        where: Export only files with these values in the table given to `curate`, as in `{"Consent": "yes"}`. A list
            allows several values.
        selected: Export only the frames that are selected for training.
        frames: A table with the columns `video` and `time`. Only the frames that it lists are exported.
        clip_seconds: The seconds that a clip extends before and after its frame.
        waive_consent: Export even though the table given to `curate` has a consent column on which `where` does not
            filter. The record says so.
        every: The filters check every n-th frame of an exported video.
        include_unmasked: Also export videos that may not be de-identified, because a filter never ran on them, or ran
            in an outdated version and is not available here to run again.
        device: Where the filters' models run.
    """
    if every < 1:
        raise LemonError("every must be at least 1")
    if not 0 < clip_seconds < math.inf:
        raise LemonError("clip_seconds must be above 0")
    folders = [Path(folder) for folder in (images, videos, as_dataset) if folder]
    _check_export_folders(folders, Path(dataset))

    curated = open_dataset(dataset)
    frame_list = None if frames is None else Path(frames)
    subset = choose_subset(curated, cases, where, selected, frame_list, waive_consent)
    # An earlier export is emptied, since its last patient may have taken back their consent.
    is_update = any((folder / EXPORT_MANIFEST).exists() for folder in folders)
    if not subset.videos and not is_update and (cases or where):
        raise LemonError(f"{dataset}: no kept frame meets all conditions")

    jobs = []
    image_exporter = image_exporter_of(curated, subset, device) if images or as_dataset else None
    if images and image_exporter:
        jobs.append(partial(update_export, Path(images), image_exporter, include_unmasked))
    if videos:
        video_exporter = _video_exporter(curated, subset, device, every, clip_seconds)
        jobs.append(partial(update_export, Path(videos), video_exporter, include_unmasked))
    if as_dataset and image_exporter:
        jobs.append(partial(export_dataset, curated, Path(as_dataset), subset, image_exporter, include_unmasked))
    return _run_all(jobs)


def withdraw(
    dataset: AnyPath, case: str | Sequence[str], *, runs: Sequence[AnyPath] = (), dry_run: bool = False
) -> Withdrawal:
    """Permanently delete a case (a patient) from a data set, and exclude it from later curations.

    Args:
        dataset: The folder of the data set.
        case: One case or several. Give each by its name, or by the path or id of one of its videos.
        runs: Folders of further runs that may have trained on the case. The data set's known runs are always checked.
        dry_run: Report what would be deleted, and delete nothing.
    """
    return withdraw_cases(Path(dataset), as_texts(case), [Path(folder) for folder in runs], dry_run)


def migrate(dataset: AnyPath) -> None:
    """Convert a data set of an earlier release to the current format. This needs neither the videos nor a model.

    Args:
        dataset: The folder of the data set.
    """
    migrate_dataset(Path(dataset))


def as_paths(inputs: AnyPath | Sequence[AnyPath]) -> list[Path]:
    """Return one path, or several, as a list."""
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    return [Path(path) for path in inputs]


def _check_export_folders(folders: Sequence[Path], dataset: Path) -> None:
    """Refuse folders of which one lies in another, which would hand over, or delete, more than is meant."""
    if not folders:
        raise LemonError("name a folder with --images, --videos or --dataset")
    for first, second in itertools.permutations(folders, 2):
        if first.resolve().is_relative_to(second.resolve()):
            raise LemonError(f"{first}: images, videos and a data set each need a separate folder")
    for folder in folders:
        if dataset.resolve().is_relative_to(folder.resolve()):
            raise LemonError(f"{folder}: holds the data set itself; choose a new folder")


def _run_all(jobs: Sequence[Callable[[], Export]]) -> list[Export]:
    """Run every export, so that one's failure leaves no withdrawn case in another."""
    exports = []
    failures = []
    for job in jobs:
        try:
            exports.append(job())
        except LemonError as error:
            failures.append(error)
    if failures:
        raise LemonError(". ".join(map(str, failures)))
    return exports


def image_exporter_of(dataset: Dataset, subset: Subset, device: str) -> ImageExporter:
    """Return an exporter with the data set's region filters. Its JPEGs are masked, so it can do without some."""
    settings = stored_settings(dataset.path)
    region_filters = []
    unavailable = []
    for name in settings["curate"]["filters"]:
        try:
            component = Filter.create(name, settings["filter"].get(name))
        except LemonError as error:
            notice(f"The filter {name!r} cannot run here, so images have only the masks that are stored: {error}")
            unavailable.append(name)
            continue
        if isinstance(component, RegionFilter):
            region_filters.append(component.on(choose_device(device)))
    return ImageExporter(dataset, subset, region_filters, unavailable)


def _video_exporter(dataset: Dataset, subset: Subset, device: str, every: int, clip_seconds: float) -> VideoExporter:
    """Return an exporter with all of the data set's filters, since it shows frames that none of them has seen."""
    if not has_sources(dataset.path):
        raise LemonError(f"{dataset.path}: videos are exported from their files, which only its private folder names")
    recipe = load_curation_recipe(settings=stored_settings(dataset.path), device=device)
    if subset.is_of_frames:
        return ClipExporter(dataset, subset, recipe.curation(), recipe.device, every, clip_seconds)
    return VideoExporter(dataset, subset, recipe.curation(), recipe.device, every)
