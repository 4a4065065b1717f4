"""Fits a filter to labelled folders, or to the verdicts on a data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lemonkit._io.batching import batched
from lemonkit._io.files import AnyPath
from lemonkit._io.folder_search import FolderSearch
from lemonkit._io.progress import progress_bar
from lemonkit.curation import Embedder, curate_videos
from lemonkit.dataset import Dataset, is_dataset, migrate_dataset, open_as_stored, stored_settings
from lemonkit.errors import LemonError
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import Embeddings, Filter, embedder_name
from lemonkit.plugins.media import find_reader, read_still_image
from lemonkit.plugins.readers import Reader
from lemonkit.recipes import Recipe, load_recipe

# Whether the examples in a folder should be kept, by the letters of its name.
FOLDER_LABELS = {
    "surgical": True,
    "inside": True,
    "keep": True,
    "nonsurgical": False,
    "outside": False,
    "reject": False,
}
UNLABELLED_SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class FitResult:
    """The result of `fit`.

    Attributes:
        weights: The file of the fitted weights.
        figures: The filter's metrics on its training examples, by name.
        dataset: The data set, curated again with the new weights. It is None if they were written to `output` instead.
    """

    weights: Path
    figures: dict[str, float]
    dataset: Dataset | None


def fit(
    source: AnyPath, name: str = "inside", output: AnyPath | None = None, recipe: Recipe | None = None
) -> FitResult:
    """Train a filter's classifier on labelled folders, or on the decisions that you made in `review`.

    Args:
        source: A reviewed data set, or a folder with the subfolders `surgical/` and `non-surgical/`.
        name: The filter to fit. The default is the out-of-body classifier.
        output: The file for the weights, which is required for labelled folders. Without it, the data set stores the
            weights, and is curated again with them.
        recipe: The device, and the options of the filter and the embedder. By default, the data set's stored settings,
            or `load_recipe()` for labelled folders.
    """
    path = Path(source)
    if recipe is None:
        recipe = load_recipe(continuing=path)
    component = recipe.component(Filter, name).on(recipe.device)

    if not is_dataset(path):
        return _fit_to_folders(component, path, output, recipe)
    if output:
        figures = _fit_to_verdicts(component, open_as_stored(path), Path(output), recipe.seed)
        return FitResult(Path(output), figures, dataset=None)
    migrate_dataset(path)
    return _fit_and_curate(component, open_as_stored(path), recipe)


def _fit_to_folders(component: Filter, folder: Path, output: AnyPath | None, recipe: Recipe) -> FitResult:
    examples = FolderExamples(folder, recipe.curation().embedder, recipe.device, recipe.readers())
    if not output or Path(output).is_dir():
        raise LemonError("name the file for the weights with -o")
    figures = component.fit(examples, Path(output), recipe.seed)
    return FitResult(Path(output), figures, dataset=None)


def _fit_to_verdicts(component: Filter, dataset: Dataset, weights: Path, seed: int) -> dict[str, float]:
    if component.embedder not in (None, dataset.recipe["embedder"]["name"]):
        raise LemonError(
            f"{dataset.path}: was not embedded with {component.embedder}, which the filter {component.name!r} needs"
        )
    return component.fit(VerdictExamples(dataset, seed), weights, seed)


def _fit_and_curate(component: Filter, dataset: Dataset, recipe: Recipe) -> FitResult:
    """Fit a filter to a data set's verdicts, and curate with the result and with the options that it was fitted for."""
    settings = stored_settings(dataset.path)
    if component.name not in settings["curate"]["filters"]:
        raise LemonError(f"{dataset.path}: is not curated with the filter {component.name!r}, so a fit would go unused")
    # A file of weights in the settings would override the fit, which starts from it.
    settings["filter"][component.name] = component.model_dump(mode="json", exclude_unset=True, exclude={"weights"})

    weights = dataset.review.weights_path(component.name)
    figures = _fit_to_verdicts(component, dataset, weights, recipe.seed)
    dataset.review.write_weights_checksum(component.name)

    refitted = load_recipe(settings=settings, device=recipe.device)
    curated = curate_videos([], dataset.path, refitted.curation(), refitted.device, recipe.execution)
    return FitResult(weights, figures, curated)


class FolderExamples:
    """The examples in a folder that has a subfolder for each class. Implements `plugins.filters.Examples`."""

    def __init__(self, path: Path, backbone: Backbone, device: str, readers: Sequence[Reader]) -> None:
        if not path.is_dir():
            raise LemonError(f"{path}: no such folder")
        self.path = path
        self.embedder = embedder_name(backbone.record())
        self._embedder = Embedder(backbone, device)
        self._readers = readers

    @property
    def files(self) -> list[Path]:
        """The image or video of each example."""
        return list(self._labels)

    @property
    def wanted(self) -> NDArray[np.bool_]:
        """The label of each example: whether it should be kept."""
        return np.array(list(self._labels.values()))

    @cached_property
    def embeddings(self) -> Embeddings:
        """The embedding of each example, which must be an image."""
        chunks = []
        with progress_bar("Embedding examples", len(self.files)) as bar:
            for files in batched(self.files, self._embedder.batch_size):
                chunks.append(self._embedder([read_still_image(file, self._readers) for file in files]))
                bar.advance(len(files))
        return np.concatenate(chunks)

    @property
    def others(self) -> Embeddings:
        """The embeddings of unlabelled frames, of which folders have none."""
        return self.embeddings[:0]

    @cached_property
    def _labels(self) -> dict[Path, bool]:
        labels: dict[Path, bool] = {}
        search = FolderSearch()
        for folder in sorted(self.path.iterdir()):
            letters = "".join(character for character in folder.name.lower() if character.isalpha())
            if letters not in FOLDER_LABELS:
                continue
            for file in search.files([folder]):
                if find_reader(file, self._readers) is not None:
                    labels[file] = FOLDER_LABELS[letters]
        search.report()
        if set(labels.values()) != {True, False}:
            raise LemonError(
                f"{self.path}: needs examples in both surgical/ and non-surgical/ (or inside/ and outside/)"
            )
        return labels


class VerdictExamples:
    """The frames of a data set that have a verdict. Implements `plugins.filters.Examples`.

    `wanted` has their labels, and `others` the embeddings of a random sample of the frames without a verdict.
    """

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self.path = dataset.path
        self.embedder = embedder_name(dataset.recipe["embedder"])
        times = dataset.frames["time"].to_numpy()
        rng = np.random.default_rng(seed)
        sample_probability = UNLABELLED_SAMPLE_SIZE / max(len(times), 1)

        labels = []
        labelled = []
        unlabelled = []
        for number, video in enumerate(dataset.videos["video"].to_pylist()):
            rows = dataset.rows_of(number)
            if not rows:
                continue
            actions = dataset.review.verdicts(video).frame_actions(times[rows])
            has_verdict = actions != 0
            embeddings = dataset.video_embeddings(number, with_rejected=True)
            has_embedding = embeddings.any(axis=1)
            if (has_verdict & ~has_embedding).any():
                raise LemonError(
                    f"{self.path}: the video {video} has verdicts on rejected frames, whose embeddings only the "
                    "private folder of its curation has"
                )
            is_sampled = rng.random(len(rows)) < sample_probability
            labels.append(actions[has_verdict] > 0)
            labelled.append(embeddings[has_verdict])
            unlabelled.append(embeddings[~has_verdict & has_embedding & is_sampled])

        if not any(len(video_labels) for video_labels in labels):
            raise LemonError(f"{self.path}: no frame has a verdict; give some with `lemon review`")
        self.wanted: NDArray[np.bool_] = np.concatenate(labels)
        self.embeddings: Embeddings = np.concatenate(labelled, dtype=np.float32)
        self.others: Embeddings = np.concatenate(unlabelled, dtype=np.float32)

    @property
    def files(self) -> list[Path]:
        """The examples' files, which verdicts do not have, so this raises LemonError."""
        raise LemonError(f"{self.path}: this filter learns from labelled folders, not from a data set's verdicts")
