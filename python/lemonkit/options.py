"""Typed settings that refuse unknown keys."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lemonkit.errors import LemonError, suggestion


class Options(BaseModel):
    """Settings, declared as fields with types and defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Check `values`. A mistake is named by its full key, which starts with `prefix`."""
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            mistake = invalid.errors()[0]
        path = [str(part) for part in mistake["loc"]]
        key = (prefix + ".".join(path)).rstrip(".")
        if mistake["type"] == "extra_forbidden":
            raise LemonError(f"unknown option {key}; {suggestion(path[-1], _fields_at(cls, path[:-1]))}")
        if mistake["type"] == "missing":
            raise LemonError(f"{key} must be set")
        raise LemonError(f"{key} = {mistake['input']!r}: {mistake['msg']}")


def _fields_at(model: Any, path: list[str]) -> list[str]:
    for name in path:
        model = model.model_fields[name].annotation
    return list(getattr(model, "model_fields", {}))
