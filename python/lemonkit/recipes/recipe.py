"""A checked recipe, and the configuration of each stage that follows from it."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import tomli_w
from pydantic import Field, PrivateAttr

from lemonkit.evaluation import EvaluateOptions, Evaluation, FinetuneOptions
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.base import BaseComponent
from lemonkit.plugins.evaluation import Benchmark, Head
from lemonkit.plugins.filters import Filter
from lemonkit.plugins.metrics import Metric
from lemonkit.plugins.readers import Reader
from lemonkit.plugins.selection import SelectionStrategy
from lemonkit.plugins.training import Augmentation, Objective
from lemonkit.recipes.curation_recipe import CurationRecipe, OptionsByName, naming_key
from lemonkit.recipes.method import MIN_FRAMES_FOR_DINO
from lemonkit.training import Pretraining, PretrainOptions

CONTRACTS = (Reader, Filter, SelectionStrategy, Augmentation, Backbone, Objective, Head, Benchmark, Metric)


class Recipe(CurationRecipe):
    """All the settings of curation, pretraining and evaluation. Make one with `load_recipe`.

    Attributes:
        device: Where the models run.
        seed: The seed of every random choice.
        run: The inputs besides the videos, such as the table of cases and the benchmark's data.
        curate: How frames are sampled, filtered, stored and selected.
        execution: Where curation runs, and in how many workers.
        pretrain: The starting backbone, the method and the schedule of pretraining.
        evaluate: The heads, metrics and other settings with which a backbone is scored.
        finetune: The settings of fine-tuning, which apply if `evaluate.finetune` is true.
        reader: The options of each reader, by its name.
        filter: The options of each filter, by its name.
        selection: The options of each selection strategy, by its name.
        backbone: The options of each backbone plugin, such as `timm`, by its name.
        augmentation: The options of each augmentation, by its name.
        objective: The options of each objective, by its name.
        head: The options of each head, by its name.
        benchmark: The options of each benchmark, by its name.
        metric: The options of each metric, by its name.
    """

    contracts: ClassVar[tuple[type[BaseComponent], ...]] = CONTRACTS
    pretrain: PretrainOptions
    evaluate: EvaluateOptions
    finetune: FinetuneOptions
    augmentation: OptionsByName = Field(default_factory=dict)
    objective: OptionsByName = Field(default_factory=dict)
    head: OptionsByName = Field(default_factory=dict)
    benchmark: OptionsByName = Field(default_factory=dict)
    metric: OptionsByName = Field(default_factory=dict)
    _method_reason: str | None = PrivateAttr(None)
    _for_large_archive: "Recipe | None" = PrivateAttr(None)

    def pretraining(self) -> Pretraining:
        """Return the configuration of pretraining, with its components made."""
        augmentation = self.component(Augmentation, self.pretrain.augmentation)
        objective = self.component(Objective, self.pretrain.objective)
        backbone = self.backbone_named(self.pretrain.backbone)
        return Pretraining(self.pretrain, backbone, augmentation, objective, self.seed)

    def evaluation(self) -> Evaluation:
        """Return the configuration of evaluation, with its components made."""
        heads = [self.component(Head, name).on(self.device) for name in dict.fromkeys(self.evaluate.heads)]
        metrics = [self.component(Metric, name) for name in dict.fromkeys(self.evaluate.metrics)]
        tuning = self.finetune.for_trainer(self.pretrain)
        return Evaluation(self.evaluate, heads, tuning, self.seed, self.device, metrics, self.metric, self.readers())

    def chosen_because(self, reason: str, for_large_archive: "Recipe | None" = None) -> Self:
        """Return a copy that knows why its method was chosen, and which recipe a very large data set gets instead."""
        recipe = self.model_copy()
        recipe._method_reason = reason
        recipe._for_large_archive = for_large_archive
        return recipe

    def for_footage(self, frames: int) -> "Recipe":
        """Return the recipe for a data set of this many selected frames, whose method may be another."""
        if self._for_large_archive is None or frames < MIN_FRAMES_FOR_DINO:
            return self
        return self._for_large_archive.model_copy(update={"run": self.run}).with_instances(self._instances)

    def explain_method(self) -> str | None:
        """Say which method was chosen in place of the objective "auto", and why. Return None if the user named one."""
        if self._method_reason is None:
            return None
        method = self.pretrain.objective
        for teacher in self.pretraining().objective.backbone_options().values():
            method += f" from {teacher.reference}"
        return f"The method is {method}, because {self._method_reason}."

    def check_components(self) -> None:
        """Find every misspelt name and option now, and not after hours of curation."""
        super().check_components()
        with naming_key("pretrain.backbone"):
            self.backbone_named(self.pretrain.backbone)
        self.pretraining()
        self.evaluation()

    def resolved(self) -> dict[str, Any]:
        """Return every setting that has a value, with the defaults of the components that are used."""
        settings = self.model_dump(mode="json", exclude_none=True)
        for _, contract, name in self._components_in_use():
            options = self.component(contract, name).model_dump(mode="json", exclude_none=True)
            if options:
                settings[contract.kind][name] = options
        return {key: value for key, value in settings.items() if value != {}}

    def to_toml(self) -> str:
        """Return the resolved settings as the text of a recipe file."""
        return tomli_w.dumps({"extends": "base", **self.resolved()})

    def _components_in_use(self) -> Iterator[tuple[str, type[BaseComponent], str]]:
        yield from super()._components_in_use()
        yield "pretrain.augmentation", Augmentation, self.pretrain.augmentation
        yield "pretrain.objective", Objective, self.pretrain.objective
        for name in self.evaluate.heads:
            yield "evaluate.heads", Head, name
        for name in self.evaluate.metrics:
            yield "evaluate.metrics", Metric, name
        if self.run.benchmark:
            yield "run.benchmark", Benchmark, self.run.benchmark
        if self.run.validation:
            yield "run.validation", Benchmark, self.run.validation
