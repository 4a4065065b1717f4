"""The public stages that make a data set, and act on one. Calling one again resumes it.

They import torch only when a model has to run.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from lemonkit._io.files import AnyPath
from lemonkit._io.progress import notice
from lemonkit._nn.devices import choose_device, world_size
from lemonkit.curation import (
    Export,
    Exporter,
    ImageExporter,
    Inspection,
    VideoExporter,
    Withdrawal,
    curate_videos,
    inspect_archive,
    withdraw_cases,
)
from lemonkit.curation.export.folder import update_exports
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
    """Report what some videos hold, and what curating them will cost.

    Args:
        inputs: Videos, images, or folders of them.
        recipe: The settings that curation would have. By default, those of `load_recipe()`.
        quick: Read the files' headers only, and run no model.
        storyboards: A folder into which to write a sheet of frames for each video.
    """
    recipe = recipe or load_curation_recipe()
    storyboard_folder = None if storyboards is None else Path(storyboards)
    return inspect_archive(as_paths(inputs), recipe.curation(), recipe.device, quick, storyboard_folder)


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
        inputs: Videos, images, or folders of them. With none, the data set is brought up to date and repaired.
        output: The folder of the data set, which is made if it does not exist.
        recipe: The settings. With none, a data set that exists keeps those that it has.
        table: A CSV file that gives files their cases, titles and procedures.
        case_pattern: A regular expression that finds a case's name in a path.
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
    every: int = 3,
    include_unmasked: bool = False,
    device: str = "auto",
) -> list[Export]:
    """Export a data set's kept frames as images, or its videos trimmed and masked, or both.

    Args:
        dataset: The folder of the data set.
        images: A folder for every kept frame.
        videos: A folder for the videos.
        every: The filters check every n-th frame of an exported video.
        include_unmasked: Also export videos that one of the data set's filters has never seen, or should see again
            and cannot be created here.
        device: Where the filters' models run.
    """
    if every < 1:
        raise LemonError("every must be at least 1")
    if not images and not videos:
        raise LemonError("name a folder with --images or --videos")
    if images and videos and Path(images).resolve() == Path(videos).resolve():
        raise LemonError(f"{images}: images and videos each need a separate folder")

    curated = open_dataset(dataset)
    exporters: dict[Path, Exporter] = {}
    if images:
        exporters[Path(images)] = _image_exporter(curated, device)
    if videos:
        exporters[Path(videos)] = _video_exporter(curated, device, every)
    return update_exports(curated, exporters, include_unmasked)


def withdraw(
    dataset: AnyPath, case: str | Sequence[str], *, runs: Sequence[AnyPath] = (), dry_run: bool = False
) -> Withdrawal:
    """Delete a case's frames and embeddings from a data set, and keep the case out from now on.

    Args:
        dataset: The folder of the data set.
        case: A case or several, each by its name, or by the path or the id of one of its videos.
        runs: Runs to check for training on the case, besides those that the data set knows of.
        dry_run: Report what would be deleted, and delete nothing.
    """
    cases = case if isinstance(case, list | tuple) else [case]
    names = [str(name) for name in cases]
    return withdraw_cases(Path(dataset), names, [Path(folder) for folder in runs], dry_run)


def migrate(dataset: AnyPath) -> None:
    """Bring a data set of an earlier release to the current format. It needs neither the videos nor a model.

    Args:
        dataset: The folder of the data set.
    """
    migrate_dataset(Path(dataset))


def as_paths(inputs: AnyPath | Sequence[AnyPath]) -> list[Path]:
    """Return one path, or several, as a list."""
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    return [Path(path) for path in inputs]


def _image_exporter(dataset: Dataset, device: str) -> ImageExporter:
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
    return ImageExporter(dataset, region_filters, unavailable)


def _video_exporter(dataset: Dataset, device: str, every: int) -> VideoExporter:
    """Return an exporter with all of the data set's filters, since it shows frames that none of them has seen."""
    if not has_sources(dataset.path):
        raise LemonError(f"{dataset.path}: videos are exported from their files, which only its private folder names")
    recipe = load_curation_recipe(settings=stored_settings(dataset.path), device=device)
    return VideoExporter(dataset, recipe.curation(), recipe.device, every)
