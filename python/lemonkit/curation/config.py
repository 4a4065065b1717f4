"""The settings of curation."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, cast

from pydantic import Field, PositiveInt

from lemonkit.dataset import Review, kept_settings
from lemonkit.errors import LemonError
from lemonkit.files import key_of
from lemonkit.options import Options
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import KINDS, Filter
from lemonkit.progress import notice

Kind = TypeVar("Kind")


class SelectOptions(Options):
    """Which of the kept frames are selected."""

    duplicate_threshold: float = Field(gt=0, le=1)
    share: float = Field(gt=0, le=1)
    count: PositiveInt | None = None
    levels: list[PositiveInt] | None = None
    pick: Literal["random", "closest"]


class CurateOptions(Options):
    """The `curate` table of a recipe."""

    fps: float = Field(gt=0, le=120)
    tolerance: float = Field(ge=0)
    short_side: int = Field(ge=64, le=4320)
    jpeg_quality: int = Field(ge=1, le=100)
    embedder: str
    filters: list[str]
    select: SelectOptions


@dataclass(frozen=True)
class Curation:
    """The options, and the parts that they name. `settings` are the recipe's keys that would make it again."""

    options: CurateOptions
    embedder: Backbone
    filters: Sequence[Filter]
    seed: int
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        for part in self.filters:
            if not isinstance(part, KINDS):
                kinds = ", ".join(kind.__name__ for kind in KINDS)
                raise LemonError(f"the filter {part.name!r} must be a subclass of one of {kinds}")
            if part.embedder not in (None, self.embedder.name):
                raise LemonError(f"the filter {part.name!r} only works with curate.embedder = {part.embedder!r}")

    def of_kind(self, kind: Callable[..., Kind]) -> list[Kind]:
        """`kind` is a class; mypy would refuse an abstract one as `type[Kind]`."""
        return [cast(Kind, part) for part in self.filters if isinstance(part, cast(type, kind))]

    def records(self, *kinds: type) -> list[dict[str, Any]]:
        return [part.record() for part in self.filters if isinstance(part, kinds)]

    def records_in_any_version(self, *kinds: type) -> Iterator[Sequence[dict[str, Any]]]:
        """As the parts are now, and then as earlier releases had them."""
        return itertools.product(*map(_and_earlier, self.records(*kinds)))

    def taught_by(self, review: Review) -> Self:
        """With the weights that were fitted to a data set's verdicts, unless the recipe names others."""

        def taught(part: Filter) -> Filter:
            if part.name not in review.fitted() or getattr(part, "weights", None):
                return part
            return Filter.create(part.name, part.model_dump() | {"weights": review.weights(part.name)}).on(part.device)

        return replace(self, filters=list(map(taught, self.filters)))

    def announce_changes_to(self, dataset: Path) -> None:
        old, new = (dict(_flat({**own, "backbone": {}})) for own in (kept_settings(dataset), self.settings))
        changes = [
            f"{'.'.join(key)} from {old.get(key, 'its default')} to {new.get(key, 'its default')}"
            for key in old | new
            if old.get(key) != new.get(key)
        ]
        if old and changes:
            notice(f"For all videos, this changes {'; '.join(changes)}.")

    def rules(self, review: Review) -> str:
        """Names all that decides what becomes of a video, besides its content."""
        return key_of(self.record(), review.key(), metadata.version("lemonkit"))

    def record(self) -> dict[str, Any]:
        parts = {"embedder": self.embedder.record(), "filters": self.records(Filter)}
        return {**self.options.model_dump(mode="json"), **parts, "seed": self.seed}


def _and_earlier(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Built-in parts count their versions up from 1."""
    latest = int(record["version"]) if record["package"] == "lemonkit" else 0
    return [record, *(record | {"version": str(version)} for version in range(latest - 1, 0, -1))]


def _flat(table: Mapping[str, Any], *above: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, *above, key)
        elif value is not None:
            yield (*above, key), value
