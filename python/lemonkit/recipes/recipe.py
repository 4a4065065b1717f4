"""A checked recipe, and the stages' plans that follow from it."""

from typing import Any

from pydantic import Field
from pydantic_core import to_jsonable_python

from lemonkit.curation import CurateOptions, Curation, ExecutionOptions
from lemonkit.evaluation import EvaluateOptions, Evaluation, FinetuneOptions
from lemonkit.options import Options
from lemonkit.plugins import registry
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.evaluation import Benchmark, Head
from lemonkit.plugins.filters import Filter
from lemonkit.plugins.training import Augmentation, Objective
from lemonkit.training import Pretraining, PretrainOptions

ByName = dict[str, dict[str, Any]]


class Recipe(Options):
    """Make one with `load_recipe`. The last six fields hold components' options, by name."""

    device: str
    seed: int = Field(ge=0, lt=2**32)
    curate: CurateOptions
    execution: ExecutionOptions
    pretrain: PretrainOptions
    evaluate: EvaluateOptions
    finetune: FinetuneOptions
    filter: ByName = Field(default_factory=dict)
    augmentation: ByName = Field(default_factory=dict)
    backbone: ByName = Field(default_factory=dict)
    objective: ByName = Field(default_factory=dict)
    head: ByName = Field(default_factory=dict)
    benchmark: ByName = Field(default_factory=dict)

    def check_parts(self) -> None:
        """Find every misspelt name and option now, and not after hours of curation."""
        for contract in Filter, Augmentation, Objective, Head, Benchmark:
            for name in getattr(self, contract.kind):
                self.part(contract, name)
        for name in self.backbone:
            registry().find("backbone", name)
        for plan in self.curation, self.pretraining, self.evaluation:
            plan()

    def part(self, contract: Any, name: str) -> Any:
        return contract.create(name, getattr(self, contract.kind).get(name))

    def curation(self) -> Curation:
        filters = [self.part(Filter, name).on(self.device) for name in dict.fromkeys(self.curate.filters)]
        settings = {
            "seed": self.seed,
            "curate": self.curate.model_dump(mode="json"),
            "filter": {part.name: part.model_dump(mode="json", exclude_unset=True) for part in filters},
            "backbone": to_jsonable_python(self.backbone),
        }
        return Curation(self.curate, Backbone.named(self.curate.embedder, self.backbone), filters, self.seed, settings)

    def pretraining(self) -> Pretraining:
        options = self.pretrain
        parts = self.part(Augmentation, options.augmentation), self.part(Objective, options.objective)
        return Pretraining(options, Backbone.named(options.backbone, self.backbone), *parts, self.seed)

    def evaluation(self) -> Evaluation:
        heads = [self.part(Head, name).on(self.device) for name in dict.fromkeys(self.evaluate.heads)]
        return Evaluation(self.evaluate, heads, self.finetune.for_trainer(self.pretrain), self.seed, self.device)
