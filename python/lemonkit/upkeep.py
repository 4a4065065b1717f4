"""What is done to a data set once it is curated: review, refitting, export and withdrawal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lemonkit.curation import (
    Embedder,
    Export,
    FolderExamples,
    ReviewedExamples,
    Withdrawal,
    curate_videos,
    export_images,
    export_videos,
    withdraw_case,
)
from lemonkit.dataset import Dataset, is_dataset, open_as_stored, open_dataset, read_sources, stored_settings
from lemonkit.errors import LemonError
from lemonkit.files import AnyPath
from lemonkit.plugins.filters import Filter
from lemonkit.recipes import Recipe, load_recipe
from lemonkit.report import serve_review


@dataclass(frozen=True)
class Fitted:
    """`dataset` is the reviewed data set, curated again with the new weights, if it was one."""

    weights: Path
    figures: dict[str, float]
    dataset: Dataset | None


def review(dataset: AnyPath, *, port: int = 0, browser: bool = True, device: str = "auto") -> Dataset:
    """Serve the review page until it is finished or interrupted, then apply the verdicts."""
    serve_review(open_as_stored(Path(dataset)), port, browser)
    stored = open_as_stored(Path(dataset))
    return stored if stored.is_current else apply_verdicts(dataset, device=device)


def apply_verdicts(dataset: AnyPath, *, device: str = "auto") -> Dataset:
    """Curate a data set again with its own settings, so that its frames follow the verdicts."""
    path = Path(dataset)
    recipe = _recipe_of(path, device)
    if not read_sources(path)[0]:
        raise LemonError(f"{path}: verdicts can only be applied where its sources.parquet is")
    return curate_videos([], path, recipe.curation(), recipe.device, recipe.execution)


def fit(source: AnyPath, name: str = "inside", output: AnyPath | None = None, recipe: Recipe | None = None) -> Fitted:
    """Fit a filter to labelled folders, or to a data set's verdicts.

    With no `output`, the weights are kept in the data set, and its curation uses them from now on.
    """
    path, recipe = Path(source), recipe or load_recipe()
    part: Filter = recipe.part(Filter, name).on(recipe.device)
    if is_dataset(path):
        dataset = open_as_stored(path)
        if part.embedder not in (None, dataset.recipe["embedder"]["name"]):
            raise LemonError(f"{path}: was not embedded with {part.embedder}, which the filter {name!r} needs")
        weights = Path(output) if output else dataset.review.weights(name)
        figures = part.fit(ReviewedExamples(dataset, recipe.seed), weights, recipe.seed)
        return Fitted(weights, figures, None if output else apply_verdicts(path, device=recipe.device))
    examples = FolderExamples(path, Embedder(recipe.curation().embedder, recipe.device))
    if not output or Path(output).is_dir():
        raise LemonError("name the file for the weights with -o")
    return Fitted(Path(output), part.fit(examples, Path(output), recipe.seed), None)


def export(
    dataset: AnyPath,
    *,
    images: AnyPath | None = None,
    videos: AnyPath | None = None,
    every: int = 3,
    device: str = "auto",
) -> list[Export]:
    """Write every kept frame into `images`, and trimmed, masked videos into `videos`.

    Of a video, every `every`-th frame is checked by the filters.
    """
    if not (images or videos) or every < 1:
        raise LemonError("name a folder with --images or --videos" if every > 0 else "every must be at least 1")
    if images and videos and Path(images).resolve() == Path(videos).resolve():
        raise LemonError(f"{images}: images and videos each need a folder of their own")
    data = open_dataset(dataset)
    exports = [export_images(data, Path(images))] if images else []
    if videos:
        recipe = _recipe_of(data.path, device)
        exports.append(export_videos(data, Path(videos), recipe.curation(), recipe.device, every))
    return exports


def withdraw(dataset: AnyPath, case: str, *, runs: Sequence[AnyPath] = (), dry_run: bool = False) -> Withdrawal:
    """Delete a case's frames and embeddings, and keep it out from now on. `runs` are further runs to check."""
    return withdraw_case(Path(dataset), str(case), [Path(run) for run in runs], dry_run)


def _recipe_of(dataset: Path, device: str) -> Recipe:
    return load_recipe(settings=stored_settings(dataset), device=device)
