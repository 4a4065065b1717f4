"""The length of a phase of training, such as a warm-up, as a fraction of the steps or as a number of them."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, NonNegativeInt, ValidationError, ValidatorFunctionWrapHandler, WithJsonSchema, WrapValidator

from lemonkit._io.options import Options
from lemonkit.errors import LemonError

_Fraction = TypeVar("_Fraction", bound=float)


class StepCount(Options):
    """A number of steps. In a short training, the phase takes `at_most` this fraction of all steps."""

    steps: NonNegativeInt
    at_most: float = Field(1.0, gt=0, le=1)


def fraction_of_steps(duration: float | StepCount, total_steps: float) -> float:
    """Return the fraction of a training of `total_steps` that a phase takes."""
    if isinstance(duration, StepCount):
        return min(duration.steps / total_steps, duration.at_most)
    return duration


def _parse(value: Any, parse_union: ValidatorFunctionWrapHandler) -> Any:
    """Report one mistake, where pydantic would report one for each of the two forms."""
    try:
        return StepCount.parse(value) if isinstance(value, dict) else parse_union(value)
    except LemonError as error:
        raise ValueError(str(error)) from None
    except ValidationError as invalid:
        mistake = invalid.errors()[0]["msg"]
        raise ValueError(f"{mistake}, as a fraction of the steps; write a number of them as {{ steps = N }}") from None


_StepTable = Annotated[StepCount, WithJsonSchema({"type": "object", "format": "{ steps, at_most }"})]
#: The type of an option that is a fraction of the training, or a number of steps. Its parameter is the type of the
#: fraction, with its bounds.
Duration = Annotated[_Fraction | _StepTable, WrapValidator(_parse)]
