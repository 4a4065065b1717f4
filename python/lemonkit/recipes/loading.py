"""Reads a recipe, and lays the user's changes over it."""

import functools
import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from lemonkit._nn.devices import choose_device
from lemonkit.dataset import previous_settings
from lemonkit.errors import LemonError, suggestion
from lemonkit.plugins.filters import Filter
from lemonkit.plugins.registry import UnknownComponentError
from lemonkit.recipes.instances import Instances
from lemonkit.recipes.layers import DISTILLING, FROM_SCRATCH, Layer, Table, combine, merge, split_into_layers
from lemonkit.recipes.method import (
    AUTO,
    DINO,
    DISTILLATION,
    MethodChoice,
    method_for,
    method_for_large_archive,
    method_from_settings,
)
from lemonkit.recipes.recipe import Recipe

DEFAULT_RECIPE = "adapt"
ROOT_RECIPE = "base"
MAX_FILE_BYTES = 1 << 20


def load_recipe(
    recipe: str | os.PathLike[str] = DEFAULT_RECIPE,
    settings: Mapping[str, Any] | None = None,
    *,
    filters: Sequence[str | Filter] = (),
    device: str | None = None,
    continuing: str | os.PathLike[str] | None = None,
) -> Recipe:
    """Load and check a recipe.

    Args:
        recipe: The name of a built-in recipe, or a TOML file of what differs from the recipe that it `extends`,
            by default `adapt`.
        settings: Values by dotted key, such as "pretrain.steps". Wherever a component is named, an instance of it
            may stand instead, and its class need not be installed.
        filters: Names or instances of filters to add to the recipe's.
        device: "auto", "cpu", "cuda" or "cuda:N".
        continuing: A data set whose settings for curation come between the recipe and `settings`.
    """
    name = os.fspath(recipe)
    instances = Instances()
    changes = instances.replace_with_names(merge({}, settings or {}))
    if isinstance(filters, str | Filter):
        filters = [filters]
    added_filters = instances.replace_with_names({"curate": {"filters": list(filters)}})["curate"]["filters"]
    instances.refuse_options_in(changes)
    build = functools.partial(_build, name, added_filters=added_filters, instances=instances, device=device)

    stored = {} if continuing is None else _stored_curation_settings(Path(continuing), changes)
    if not stored:
        return build([changes])
    try:
        return build([stored, changes])
    except LemonError as error:
        build([changes])  # raises if the mistake is the caller's, and not the data set's
        message = f"{continuing} keeps its settings, unless --recipe is given: {error}"
        if isinstance(error, UnknownComponentError):
            message += ". If a script or notebook defines it, continue the data set from there"
        raise LemonError(message) from None


def read_toml(path: Path) -> Table:
    """Read a TOML file that a user wrote."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LemonError(f"{path}: it may have at most {MAX_FILE_BYTES >> 20} MB")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise LemonError(f"{path}: it must be saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise LemonError(f"{path}: not valid TOML: {error}") from None


def _build(
    name: str, changes: Sequence[Table], added_filters: Sequence[str], instances: Instances, device: str | None
) -> Recipe:
    """Combine a recipe, those that it extends and the changes to it, and check the result."""
    tables = _read_with_ancestors(name)
    built_in_count = len(tables) if name in _built_in_recipes() else len(tables) - 1
    tables += changes
    requested_device = device or _last_device_in(tables)
    device = choose_device(requested_device)
    layers = []
    for number, table in enumerate(tables):
        layers += split_into_layers(table, number < built_in_count, device)

    builder = _Builder(layers, instances, device)
    builder.add_filters(added_filters)
    recipe = builder.build()
    recipe.check_components()
    return recipe.model_copy(update={"execution": recipe.execution.for_requested_device(requested_device)})


class _Builder:
    """Finds out which of some layers apply, and makes a recipe of them."""

    def __init__(self, layers: Sequence[Layer], instances: Instances, device: str) -> None:
        self._layers = list(layers)
        self._instances = instances
        self._device = device
        self._conditions: list[str] = []
        has_from_scratch_tables = any(layer.condition == FROM_SCRATCH for layer in layers)
        if has_from_scratch_tables and _starts_from_random_weights(self._recipe()):
            self._conditions.append(FROM_SCRATCH)

    def add_filters(self, names: Sequence[str]) -> None:
        """Add those of some filters that the recipe lacks."""
        filters = self._recipe().curate.filters
        new_filters = [name for name in names if name not in filters]
        self._layers.append(Layer({"curate": {"filters": [*filters, *new_filters]}}, is_built_in=False))

    def build(self) -> Recipe:
        """Return the recipe, with a method in place of the objective "auto"."""
        objective = self._recipe().pretrain.objective
        if objective != AUTO:
            return self._recipe(objective)
        choice = self._choose_method()
        for_large_archive = None
        if choice.depends_on_footage:
            alternative = method_for_large_archive()
            for_large_archive = self._recipe(alternative.objective).chosen_because(alternative.reason)
        return self._recipe(choice.objective).chosen_because(choice.reason, for_large_archive)

    def _choose_method(self) -> MethodChoice:
        user_layers = [layer for layer in self._layers if not layer.is_built_in]
        choice = method_from_settings(combine(user_layers, self._conditions))
        if choice is not None:
            return choice
        try:
            distillation = self._recipe(DISTILLATION).pretraining()
            teacher = distillation.objective.backbone_options()["teacher"]
            return method_for(distillation.backbone, teacher, self._device)
        except LemonError:  # the recipe's checks, or the training's, name the mistake
            return MethodChoice(DINO, "the backbone could not be examined")

    def _recipe(self, objective: str | None = None) -> Recipe:
        """Return the recipe as the layers have it, or else with another objective and the settings that go with it."""
        conditions = list(self._conditions)
        if objective == DISTILLATION:
            conditions.append(DISTILLING)
        settings = combine(self._layers, conditions)
        settings["device"] = self._device
        if objective is not None:
            settings["pretrain"] = settings["pretrain"] | {"objective": objective}
        return Recipe.parse(settings).with_instances(self._instances)


def _stored_curation_settings(dataset: Path, changes: Table) -> Table:
    """Return a data set's settings, but for the seed and other backbones' options, which also steer training."""
    stored = merge({}, previous_settings(dataset))
    with suppress(KeyError, TypeError):
        if "share" in changes["curate"]["select"]:
            del stored["curate"]["select"]["count"]  # it would overrule the share
    with suppress(KeyError, TypeError, AttributeError):
        embedder = stored["curate"]["embedder"].partition(":")[0]
        stored["backbone"] = {name: options for name, options in stored["backbone"].items() if name == embedder}
    return {key: stored[key] for key in ("curate", "reader", "filter", "selection", "backbone") if key in stored}


def _last_device_in(tables: Sequence[Table]) -> str:
    for table in reversed(tables):
        if "device" in table:
            return str(table["device"])
    return "auto"


def _starts_from_random_weights(recipe: Recipe) -> bool:
    try:
        return recipe.backbone_named(recipe.pretrain.backbone).starts_random
    except LemonError:
        return False  # the recipe's checks, or the training's, name the mistake


def _read_with_ancestors(name: str) -> list[Table]:
    """Read a recipe and those that it extends, from the root to itself."""
    table = _read_recipe(name)
    if name == ROOT_RECIPE:
        return [table]
    parent = table.pop("extends", DEFAULT_RECIPE)
    built_in = _built_in_recipes()
    if not isinstance(parent, str) or parent not in built_in:
        raise LemonError(f"{name}: `extends` must name a built-in recipe; {suggestion(str(parent), built_in)}")
    return [*_read_with_ancestors(parent), table]


def _built_in_recipes() -> dict[str, Traversable]:
    files = resources.files(__package__).iterdir()
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def _read_recipe(name: str) -> Table:
    built_in = _built_in_recipes()
    if name in built_in:
        return tomllib.loads(built_in[name].read_text())
    if not Path(name).is_file():
        raise LemonError(f"{name}: no such recipe or file; {suggestion(name, built_in)}")
    return read_toml(Path(name))
