"""The settings of curation: its tables of a recipe, and the components that they name."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar, cast

from pydantic import Field, NonNegativeInt, PositiveInt, PrivateAttr, field_validator

from lemonkit._io.options import Options, added_option
from lemonkit.dataset import Record, Review
from lemonkit.errors import LemonError
from lemonkit.plugins.backbone_components import Backbone
from lemonkit.plugins.filters import FILTER_KINDS, Filter, embedder_name
from lemonkit.plugins.media import installed_readers
from lemonkit.plugins.readers import Reader
from lemonkit.plugins.selection import SelectionStrategy

Kind = TypeVar("Kind")
DEFAULT_STRATEGY = "hierarchical-kmeans"
DEFAULT_STRATEGY_OPTIONS = {"levels", "pick", "iterations"}  # they lie directly in `curate.select`


class SelectOptions(Options):
    """The `curate.select` table of a recipe: which of the kept frames are selected for training.

    Attributes:
        strategy: The name of the selection strategy.
        duplicate_threshold: The cosine similarity to an earlier frame above which a frame is a near-duplicate.
        share: The fraction to select of the frames that are not near-duplicates.
        count: The number of frames to select. It overrules `share`.
        levels: The default strategy's number of clusters at each level, finest first.
        pick: Which frames the default strategy takes from a cluster.
        iterations: The most iterations of each of its k-means.
    """

    strategy: str = DEFAULT_STRATEGY
    duplicate_threshold: float = Field(gt=0, le=1)
    share: float = Field(gt=0, le=1)
    count: PositiveInt | None = None
    levels: list[PositiveInt] | None = None
    pick: Literal["random", "closest"] = "random"
    iterations: PositiveInt = added_option(15)

    def create_strategy(self, options_by_name: Mapping[str, Mapping[str, Any]]) -> SelectionStrategy:
        """Create the registered strategy that is named here, with its options from a recipe's `selection` table."""
        options = dict(options_by_name.get(self.strategy, {}))
        if self.strategy == DEFAULT_STRATEGY:
            options = self.model_dump(include=DEFAULT_STRATEGY_OPTIONS) | options
        return SelectionStrategy.create(self.strategy, options)

    def count_from(self, candidate_count: int) -> int:
        """Return how many frames to select from that many candidates."""
        if self.count:
            return min(self.count, candidate_count)
        return max(1, round(self.share * candidate_count))


class CurateOptions(Options):
    """The `curate` table of a recipe. With `both_eyes`, stereo footage is left as it is."""

    fps: float = Field(gt=0, le=120)
    tolerance: float = Field(ge=0)
    short_side: int = Field(ge=64, le=4320)
    jpeg_quality: int = Field(ge=1, le=100)
    both_eyes: bool = added_option(False)
    embedder: str
    filters: list[str]
    select: SelectOptions


class ExecutionOptions(Options):
    """The `execution` table of a recipe: where curation runs. Nothing in it changes the data set.

    With `verify`, curation also reads the stored files that nothing has written to since they were last verified.
    """

    executor: Literal["local", "ray"] = "local"
    workers: int | None = Field(None, ge=1, le=4096)
    address: str | None = None
    gpus: NonNegativeInt | None = None
    verify: bool = False
    _follows_cluster: bool = PrivateAttr(False)

    @property
    def follows_cluster(self) -> bool:
        """Whether the device "auto" is left to a Ray cluster, which may have GPUs though this machine has none."""
        return self._follows_cluster

    def for_requested_device(self, device: str) -> Self:
        """Return a copy that knows whether the user has named a device."""
        options = self.model_copy()
        options._follows_cluster = self.executor == "ray" and device == "auto"
        return options

    @field_validator("executor")
    @classmethod
    def _check_installed(cls, executor: str) -> str:
        if executor == "ray" and not importlib.util.find_spec("ray"):
            raise ValueError("Ray is not installed; install lemonkit with its `ray` extra")
        return executor


@dataclass(frozen=True)
class Curation:
    """All that decides what becomes of the videos: the options, and the components that they name.

    Attributes:
        settings: The keys of a recipe that would make these options, this embedder and these filters again.
        selection: The selection strategy. If it is None, that is the one which `options` names.
        readers: The readers of files, in the order in which they are offered one.
    """

    options: CurateOptions
    embedder: Backbone
    filters: Sequence[Filter]
    seed: int
    settings: dict[str, Any]
    selection: SelectionStrategy | None = field(default=None, kw_only=True)
    readers: Sequence[Reader] = field(default_factory=installed_readers, kw_only=True)

    def __post_init__(self) -> None:
        for component in self.filters:
            if not isinstance(component, FILTER_KINDS):
                kinds = ", ".join(kind.__name__ for kind in FILTER_KINDS)
                raise LemonError(f"the filter {component.name!r} must be a subclass of one of {kinds}")

    def check_embedder(self) -> None:
        """Refuse filters that were fitted on another embedder's embeddings."""
        names = {self.embedder.name, embedder_name(self.embedder.record())}
        for component in self.filters:
            fitted_on = component.embedders()
            if fitted_on and names.isdisjoint(fitted_on):
                message = f"the filter {component.name!r} only works with curate.embedder = "
                message += " or ".join(map(repr, fitted_on))
                if "weights" in type(component).model_fields:
                    message += f"; for another, give filter.{component.name}.weights a file from `lemon fit`"
                raise LemonError(message)

    @cached_property
    def strategy(self) -> SelectionStrategy:
        """The selection strategy in use."""
        if self.selection is None:
            return self.options.select.create_strategy({})
        return self.selection

    def of_kind(self, kind: Callable[..., Kind]) -> list[Kind]:
        """Return the filters that are instances of the class `kind`, in the recipe's order."""
        # mypy would refuse an abstract class as a `type[Kind]`.
        return [cast(Kind, component) for component in self.filters if isinstance(component, cast(type, kind))]

    def records(self, *kinds: type) -> list[Record]:
        """Return the records of the filters that are instances of these classes."""
        return [component.record() for component in self.filters if isinstance(component, kinds)]

    def with_fitted_weights(self, review: Review) -> Self:
        """Return a copy whose filters have the weights fitted to a data set's verdicts, unless they name others.

        It raises LemonError if the filters then do not suit the embedder.
        """
        fitted = review.fitted_filters()
        filters = []
        for component in self.filters:
            if component.name in fitted and not getattr(component, "weights", None):
                component = component.with_options(weights=review.verified_weights(component.name))
            filters.append(component)
        curation = replace(self, filters=filters)
        curation.check_embedder()
        return curation

    def record(self) -> dict[str, Any]:
        """Return the options and the components' records, which a data set stores as its recipe."""
        select = self._select_table()
        if self.strategy.name != DEFAULT_STRATEGY:
            select = {key: value for key, value in select.items() if key not in DEFAULT_STRATEGY_OPTIONS}
            select["strategy"] = self.strategy.record()
        return self.options.model_dump(mode="json") | {
            "embedder": self.embedder.record(),
            "filters": self.records(Filter),
            "select": select,
            "seed": self.seed,
        }

    def settings_to_keep(self) -> dict[str, Any]:
        """Return the keys of a recipe that would make this curation again, with its selection strategy."""
        settings = dict(self.settings)
        settings["curate"] = settings["curate"] | {"select": self._select_table()}
        if self.strategy.name != DEFAULT_STRATEGY:
            settings["selection"] = {self.strategy.name: self.strategy.model_dump(mode="json", exclude_unset=True)}
        return settings

    def _select_table(self) -> dict[str, Any]:
        """Return `curate.select` for the strategy in use.

        The default strategy is stored by its options alone. Its name would change every data set's fingerprint.
        """
        table = self.options.select.model_dump(mode="json", exclude={"strategy"})
        if self.strategy.name == DEFAULT_STRATEGY:
            return table | self.strategy.model_dump(mode="json")
        return table | {"strategy": self.strategy.name}
