"""Reads a recipe, and lays the user's changes over it."""

import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from lemonkit._nn.devices import choose_device
from lemonkit.dataset import is_dataset, load_manifest, previous_settings
from lemonkit.errors import LemonError, suggestion
from lemonkit.plugins.filters import Filter
from lemonkit.plugins.registry import UnknownComponentError, registry
from lemonkit.recipes.curation_recipe import CurationRecipe
from lemonkit.recipes.instances import Instances
from lemonkit.recipes.layers import Layer, Table, combine, merge, split_into_layers

if TYPE_CHECKING:
    from lemonkit.recipes.recipe import Recipe

DEFAULT_RECIPE = "adapt"
ROOT_RECIPE = "base"
MAX_FILE_BYTES = 1 << 20

AnyRecipe = TypeVar("AnyRecipe", bound=CurationRecipe)


class _Layers(NamedTuple):
    """A recipe's tables in order, the instances that they name, and the device that was asked for and chosen."""

    layers: list[Layer]
    instances: Instances
    requested_device: str
    device: str


def load_recipe(
    recipe: str | os.PathLike[str] = DEFAULT_RECIPE,
    settings: Mapping[str, Any] | None = None,
    *,
    filters: Sequence[str | Filter] = (),
    device: str | None = None,
    continuing: str | os.PathLike[str] | None = None,
) -> "Recipe":
    """Load a recipe, which holds all the settings of curation, pretraining and evaluation, and check it.

    Args:
        recipe: The name of a built-in recipe, or a TOML file. A file holds only the settings that differ from the
            recipe that it `extends`, by default `adapt`.
        settings: Values that override the recipe's, by dotted key, as in `{"pretrain.steps": 10}`. In place of a
            component's name you may give an instance, whose class need not be installed.
        filters: Filters to add to the recipe's, by name or as instances.
        device: Where the models run: "auto", "cpu", "cuda" or "cuda:N".
        continuing: The folder of an existing data set. Its stored curation settings override the recipe's, and
            `settings` overrides both.
    """
    return _load(_whole_recipe, os.fspath(recipe), settings, filters, device, continuing)


def load_curation_recipe(
    recipe: str | os.PathLike[str] = DEFAULT_RECIPE,
    settings: Mapping[str, Any] | None = None,
    *,
    filters: Sequence[str | Filter] = (),
    device: str | None = None,
    continuing: str | os.PathLike[str] | None = None,
) -> CurationRecipe:
    """Load what curation reads of a recipe, as `load_recipe` does. The rest is checked only if the user changed it."""
    return _load(_curation_recipe, os.fspath(recipe), settings, filters, device, continuing)


def _load(
    make: Callable[[_Layers], AnyRecipe],
    name: str,
    settings: Mapping[str, Any] | None,
    filters: Sequence[str | Filter],
    device: str | None,
    continuing: str | os.PathLike[str] | None,
) -> AnyRecipe:
    instances = Instances()
    changes = instances.replace_with_names(merge({}, settings or {}))
    if isinstance(filters, str | Filter):
        filters = [filters]
    added_filters = instances.replace_with_names({"curate": {"filters": list(filters)}})["curate"]["filters"]
    instances.refuse_options_in(changes)

    def build(tables: Sequence[Table]) -> AnyRecipe:
        layers = _gather_layers(name, tables, added_filters, instances, device)
        recipe = make(layers)
        return recipe.model_copy(update={"execution": recipe.execution.for_requested_device(layers.requested_device)})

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


def _gather_layers(
    name: str, changes: Sequence[Table], added_filters: Sequence[str], instances: Instances, device: str | None
) -> _Layers:
    """Return the layers of a recipe, of those that it extends and of the changes to it."""
    tables = _read_with_ancestors(name)
    built_in_count = len(tables) if name in _built_in_recipes() else len(tables) - 1
    tables += changes
    requested_device = device or _last_device_in(tables)
    device = choose_device(requested_device)
    layers = []
    for number, table in enumerate(tables):
        layers += split_into_layers(table, number < built_in_count, device)

    gathered = _Layers(layers, instances, requested_device, device)
    filters = _parse_curation(gathered).curate.filters
    new_filters = [added for added in added_filters if added not in filters]
    layers.append(Layer({"curate": {"filters": [*filters, *new_filters]}}, is_built_in=False))
    recipe = _parse_curation(gathered)
    recipe.check_components()
    if "embedder" not in _user_settings(layers).get("curate", {}):
        layers.append(Layer({"curate": {"embedder": _embedder_for_filters(recipe)}}, is_built_in=True))
    return gathered


def _parse_curation(gathered: _Layers) -> CurationRecipe:
    """Return the part of a recipe that curation reads, with its components unchecked."""
    settings = combine(gathered.layers) | {"device": gathered.device}
    of_curation = {key: value for key, value in settings.items() if key in CurationRecipe.model_fields}
    return CurationRecipe.parse(of_curation).with_instances(gathered.instances)


def _user_settings(layers: Sequence[Layer]) -> Table:
    return combine([layer for layer in layers if not layer.is_built_in])


def _embedder_for_filters(recipe: CurationRecipe) -> str:
    """Return the recipe's embedder, unless a filter was fitted on another that has a name."""
    for component in recipe.curation().filters:
        fitted_on = component.embedders()
        if fitted_on and recipe.curate.embedder not in fitted_on and fitted_on[0] in registry().names("backbone"):
            return fitted_on[0]
    return recipe.curate.embedder


def _curation_recipe(gathered: _Layers) -> CurationRecipe:
    changes_training = any(layer.condition for layer in gathered.layers if not layer.is_built_in)
    if changes_training or _user_settings(gathered.layers).keys() - CurationRecipe.model_fields.keys():
        return _whole_recipe(gathered)
    return _parse_curation(gathered)


def _whole_recipe(gathered: _Layers) -> "Recipe":
    from lemonkit.recipes.building import RecipeBuilder  # it imports torch

    recipe = RecipeBuilder(gathered.layers, gathered.instances, gathered.device).build()
    recipe.check_components()
    return recipe


def _stored_curation_settings(dataset: Path, changes: Table) -> Table:
    """Return a data set's settings, but for the seed and other backbones' options, which also steer training."""
    stored = merge({}, previous_settings(dataset))
    if not stored and is_dataset(dataset):
        # Format 1 passes on no settings, but its embeddings should stay of use.
        embedder = load_manifest(dataset).get("recipe", {}).get("embedder")
        return {"curate": {"embedder": embedder["name"]}} if embedder and not embedder["options"] else {}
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
