"""The part of a checked recipe that curation reads. Unlike the rest, it can be checked without importing torch."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

from pydantic import Field, PrivateAttr
from pydantic_core import to_jsonable_python

from lemonkit._io.files import AnyPath
from lemonkit._io.options import Options
from lemonkit.curation import CurateOptions, Curation, ExecutionOptions
from lemonkit.curation.config import DEFAULT_STRATEGY
from lemonkit.errors import LemonError
from lemonkit.plugins import registry
from lemonkit.plugins.backbone_components import Backbone
from lemonkit.plugins.base import BaseComponent
from lemonkit.plugins.filters import Filter
from lemonkit.plugins.media import installed_readers
from lemonkit.plugins.readers import Reader
from lemonkit.plugins.selection import SelectionStrategy
from lemonkit.recipes.instances import Instances

if TYPE_CHECKING:
    from lemonkit.plugins.evaluation import Benchmark

Contract = TypeVar("Contract", bound=BaseComponent)
OptionsByName = dict[str, dict[str, Any]]


class RunOptions(Options):
    """The `run` table: the files besides the videos that a run reads. Paths are relative to the working folder."""

    readers: list[str] | None = None  # these are offered each file before the other installed readers
    table: str | None = None
    case_pattern: str | None = None
    case_column: str | None = None
    ignore_columns: list[str] | None = None
    benchmark: str | None = None
    data: str | None = None
    validation: str | None = None
    validation_data: str | None = None
    case_names_recur: bool | None = None  # true if validation and test data give one name to different patients

    def case_settings(self) -> tuple[Path | None, str | None, str | None, list[str]]:
        """Return all that gives files their cases: the table, the pattern, and the choices of columns."""
        table = Path(self.table) if self.table else None
        return table, self.case_pattern, self.case_column, self.ignore_columns or []


class CurationRecipe(Options):
    """Holds the settings of curation.

    The fields that are named after a kind of component hold those components' options, by name.
    """

    contracts: ClassVar[tuple[type[BaseComponent], ...]] = (Reader, Filter, SelectionStrategy, Backbone)
    device: str
    seed: int = Field(ge=0, lt=2**32)
    run: RunOptions = RunOptions()
    curate: CurateOptions
    execution: ExecutionOptions
    reader: OptionsByName = Field(default_factory=dict)
    filter: OptionsByName = Field(default_factory=dict)
    selection: OptionsByName = Field(default_factory=dict)
    backbone: OptionsByName = Field(default_factory=dict)
    _instances: Instances = PrivateAttr(default_factory=Instances)

    def curation(self) -> Curation:
        """Return the configuration of curation, with its components made."""
        filters = [self.component(Filter, name).on(self.device) for name in dict.fromkeys(self.curate.filters)]
        embedder = self.backbone_named(self.curate.embedder)
        backbone_options = dict(self.backbone)
        if self._instances.get(Backbone.kind, self.curate.embedder) is not None:
            backbone_options[embedder.name] = embedder.model_dump(exclude_unset=True)
        settings = {
            "seed": self.seed,
            "curate": self.curate.model_dump(mode="json"),
            "filter": {each.name: each.model_dump(mode="json", exclude_unset=True) for each in filters},
            "backbone": to_jsonable_python(backbone_options),
        }
        if self.reader:
            settings["reader"] = to_jsonable_python(self.reader)
        strategy = self._selection_strategy()
        return Curation(self.curate, embedder, filters, self.seed, settings, selection=strategy, readers=self.readers())

    def readers(self) -> list[Reader]:
        """Return the readers of input files, in the order in which each file is offered to them."""
        first = [self.component(Reader, name) for name in dict.fromkeys(self.run.readers or ())]
        return installed_readers(self.reader, first)

    def component(self, contract: Callable[..., Contract], name: str | Contract) -> Contract:
        """Return the component of a name, with this recipe's options for it. An instance is returned as a copy.

        `contract` is a base class, such as `Filter`; mypy would refuse an abstract one as `type[Contract]`.
        """
        if not isinstance(name, str):
            return name.refreshed()
        base = cast(type[Contract], contract)
        instance = self._instances.get(base.kind, name)
        if instance is not None:
            return cast(Contract, instance)
        return base.create(name, getattr(self, base.kind).get(name))

    def backbone_named(self, name: AnyPath | Backbone) -> Backbone:
        """Return the backbone of a name, folder or file, with this recipe's options. An instance comes as a copy."""
        if isinstance(name, Backbone):
            return name.refreshed()
        if not isinstance(name, str | os.PathLike):
            raise LemonError(f"a backbone must be a name, a path or an instance of a Backbone class, and not {name!r}")
        instance = self._instances.get(Backbone.kind, os.fspath(name))
        if instance is not None:
            return cast(Backbone, instance)
        return Backbone.named(os.fspath(name), self.backbone)

    def given(self, **arguments: "AnyPath | Benchmark | None") -> Self:
        """Return a copy with a function's arguments, where they are not None, laid over the `run` table."""
        instances = self._instances.copy()
        values = self.run.model_dump()
        for key, value in arguments.items():
            if value is not None:
                values[key] = os.fspath(instances.replace_with_names(value, f"run.{key}"))
        return self.model_copy(update={"run": RunOptions.parse(values, "run.")}).with_instances(instances)

    def with_instances(self, instances: Instances) -> Self:
        """Return a copy that uses these instances. Their options replace the recipe's for them."""
        in_tables = [instance for instance in instances if instance.kind in type(self).model_fields]
        tables = {instance.kind: dict(getattr(self, instance.kind)) for instance in in_tables}
        for instance in in_tables:
            # The table of a backbone plugin, such as timm, is for all of its models.
            if instance.reference == instance.name:
                tables[instance.kind][instance.name] = instance.model_dump(exclude_unset=True)
        recipe = self.model_copy(update=tables)
        recipe._instances = instances
        return recipe

    def check_components(self) -> None:
        """Find every misspelt name and option now, and not after hours of curation."""
        for key, contract, name in self._components_in_use():
            with naming_key(key):
                registry().find(contract.kind, name)
        for contract in self.contracts:
            for name in getattr(self, contract.kind):
                with naming_key(f"{contract.kind}.{name}"):
                    registry().find(contract.kind, name)
                if contract is not Backbone:  # a backbone's name may hold an option
                    self.component(contract, name)
        with naming_key("curate.embedder"):
            self.backbone_named(self.curate.embedder)
        self.curation()

    def _selection_strategy(self) -> SelectionStrategy:
        select = self.curate.select
        if self._instances.get(SelectionStrategy.kind, select.strategy) is not None:
            return self.component(SelectionStrategy, select.strategy)
        return select.create_strategy(self.selection)

    def _components_in_use(self) -> Iterator[tuple[str, type[BaseComponent], str]]:
        """Yield the key, the contract and the name of each component that the recipe names, but for backbones."""
        for name in self.curate.filters:
            yield "curate.filters", Filter, name
        if self.curate.select.strategy != DEFAULT_STRATEGY:  # its options lie in `curate.select` itself
            yield "curate.select.strategy", SelectionStrategy, self.curate.select.strategy
        for name in self.run.readers or ():
            yield "run.readers", Reader, name


@contextmanager
def naming_key(key: str) -> Iterator[None]:
    """Begin the message of any error inside with the recipe's key."""
    try:
        yield
    except LemonError as error:
        raise type(error)(f"{key}: {error}") from None
