"""Joins a recipe to labelled data: for tests, and for choosing a checkpoint."""

from collections.abc import Mapping
from pathlib import Path

from lemonkit.dataset import Dataset, stored_settings
from lemonkit.errors import LemonError
from lemonkit.evaluation import (
    BenchmarkResult,
    Extractor,
    Prober,
    count_near_duplicates,
    load_benchmark,
    pairings,
    summarise,
    validation_probe,
)
from lemonkit.files import AnyPath
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Benchmark, LabelledImages
from lemonkit.recipes import Recipe
from lemonkit.training import Validation


def load_labelled(recipe: Recipe, benchmark: str, data: AnyPath) -> LabelledImages:
    """A benchmark's data, if one of the recipe's heads suits it."""
    labelled = load_benchmark(recipe.part(Benchmark, benchmark), Path(data))
    pairings(labelled, recipe.evaluation().heads)
    return labelled


def near_duplicates(labelled: LabelledImages, dataset: Dataset | None, device: str, cache: Path) -> int | None:
    if dataset is None:
        return None
    settings = stored_settings(dataset.path)
    embedder = Backbone.named(settings["curate"]["embedder"], settings.get("backbone"))
    return count_near_duplicates(labelled, dataset, embedder, device, cache)


def compare(
    entrants: Mapping[str, tuple[Backbone, Dataset | None]],
    name: str,
    data: LabelledImages,
    recipe: Recipe,
    folder: Path,
) -> BenchmarkResult:
    """The last one's heads are kept."""
    cache, evaluation, measured = folder / "evaluation", recipe.evaluation(), {}
    for label, (backbone, _) in entrants.items():
        prober = Prober(Extractor.of(label, backbone, recipe.device, recipe.seed, cache), data, evaluation)
        measured[label] = prober.measure()
    prober.publish_heads(folder / "heads" / name)
    counts = {label: near_duplicates(data, dataset, recipe.device, cache) for label, (_, dataset) in entrants.items()}
    return summarise(name, data, evaluation, measured, counts)


def validation_of(recipe: Recipe) -> Validation | None:
    name, folder = recipe.run.validation, recipe.run.validation_data
    if name is None and folder is None:
        return None
    if name is None or folder is None:
        raise LemonError("validation needs both a benchmark's name (--validation) and its folder (--validation-data)")
    return validation_probe(name, load_labelled(recipe, name, folder), recipe.evaluation())
