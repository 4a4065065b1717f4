"""The settings of curation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, PositiveInt

from lemonkit.errors import LemonError
from lemonkit.options import Options
from lemonkit.plugins.backbones import Backbone
from lemonkit.plugins.filters import Filter, FrameFilter, MaskFilter, VideoFilter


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
    """The options, and the parts that they name."""

    options: CurateOptions
    embedder: Backbone
    filters: Sequence[Filter]
    seed: int

    def __post_init__(self) -> None:
        for part in self.filters:
            if not isinstance(part, VideoFilter | MaskFilter | FrameFilter):
                raise LemonError(f"the filter {part.name!r} must be a VideoFilter, a MaskFilter or a FrameFilter")
            if part.embedder not in (None, self.embedder.name):
                raise LemonError(f"the filter {part.name!r} only works with curate.embedder = {part.embedder!r}")

    @property
    def video_filters(self) -> list[VideoFilter]:
        return [part for part in self.filters if isinstance(part, VideoFilter)]

    @property
    def mask_filters(self) -> list[MaskFilter]:
        return [part for part in self.filters if isinstance(part, MaskFilter)]

    @property
    def frame_filters(self) -> list[FrameFilter]:
        return [part for part in self.filters if isinstance(part, FrameFilter)]

    def record(self) -> dict[str, Any]:
        parts = {"embedder": self.embedder.record(), "filters": [part.record() for part in self.filters]}
        return {**self.options.model_dump(mode="json"), **parts, "seed": self.seed}
