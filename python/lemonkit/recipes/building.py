"""Makes a whole recipe of its layers, with the method and the conditional tables that suit its backbone."""

from collections.abc import Sequence

from lemonkit.errors import LemonError
from lemonkit.recipes.instances import Instances
from lemonkit.recipes.layers import DISTILLING, FROM_SCRATCH, Layer, combine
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


class RecipeBuilder:
    """Finds out which of some layers apply, and makes a recipe of them."""

    def __init__(self, layers: Sequence[Layer], instances: Instances, device: str) -> None:
        self._layers = list(layers)
        self._instances = instances
        self._device = device
        self._conditions: list[str] = []
        has_from_scratch_tables = any(layer.condition == FROM_SCRATCH for layer in layers)
        if has_from_scratch_tables and _starts_from_random_weights(self._recipe()):
            self._conditions.append(FROM_SCRATCH)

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


def _starts_from_random_weights(recipe: Recipe) -> bool:
    try:
        return recipe.backbone_named(recipe.pretrain.backbone).starts_random
    except LemonError:
        return False  # the recipe's checks, or the training's, name the mistake
