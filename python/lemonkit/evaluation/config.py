"""The settings of evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from lemonkit.options import Options
from lemonkit.plugins.evaluation import Head


class EvaluateOptions(Options):
    """The `evaluate` table of a recipe."""

    heads: list[str] = Field(min_length=1)
    resamples: int = Field(ge=100, le=100_000)
    frame_pairs: int = Field(ge=2, le=10_000)


@dataclass(frozen=True)
class Evaluation:
    """The options, and the parts that they name."""

    options: EvaluateOptions
    heads: Sequence[Head]
    seed: int
