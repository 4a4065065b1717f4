"""Typed settings that refuse unknown keys, and name a mistake by its key in the recipe."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, to_jsonable_python

from lemonkit.errors import LemonError, suggestion

_BOUND_SIGNS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}


class Options(BaseModel):
    """Holds settings, which are declared as fields with types and defaults."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Check `values` and return them as options. A mistake is named by its full key, which starts with `prefix`."""
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            raise LemonError(_describe_mistake(cls, invalid.errors()[0], prefix)) from None

    @classmethod
    def describe_options(cls, prefix: str = "") -> list[dict[str, str]]:
        """List each option's key, the values that it takes, and its default."""
        schemas = cls.model_json_schema(schema_generator=_LenientSchema)["properties"]
        return [
            {
                "key": prefix + name,
                "takes": _describe_type(schema),
                "default": _describe_default(cls.model_fields[name]),
            }
            for name, schema in schemas.items()
        ]


def added_option(default: Any, **constraints: Any) -> Any:
    """Declare an option that came after a release, with a default that behaves as the release did.

    At that default it is left out of records, so the keys of stored results stay as they are.
    """
    return Field(default, exclude_if=lambda value: value == default, **constraints)


class _LenientSchema(GenerateJsonSchema):
    """Gives an empty schema, and no error, for a type that JSON lacks."""

    ignored_warning_kinds = {"non-serializable-default", "skipped-choice"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def _describe_mistake(model: type[BaseModel], mistake: ErrorDetails, prefix: str) -> str:
    """Reword one of pydantic's errors for the person who wrote the recipe."""
    path = [str(step) for step in mistake["loc"]]
    key = (prefix + ".".join(path)).rstrip(".")
    value = mistake["input"]
    if mistake["type"] == "extra_forbidden":
        return f"unknown option {key}; {suggestion(path[-1], _fields_at(model, path[:-1]))}"
    if mistake["type"] == "missing":
        return f"{key} must be set"
    if mistake["type"] == "literal_error" and isinstance(value, str):
        choices = re.findall("'(.*?)'", mistake["ctx"]["expected"])
        return f"{key} = {value!r}: {suggestion(value, choices)}"
    if mistake["type"] == "list_type":
        return f"""{key} = {value!r}: must be a list, such as ["a", "b"] or [1, 2]"""
    return f"{key} = {value!r}: {mistake['msg'].removeprefix('Value error, ')}"


def _describe_type(schema: dict[str, Any]) -> str:
    """Put an option's JSON schema into a few words, such as "integer, > 0"."""
    if "anyOf" in schema:
        return " or ".join(_describe_type(choice) for choice in schema["anyOf"] if choice.get("type") != "null")
    if "enum" in schema:
        return ", ".join(map(json.dumps, schema["enum"]))
    type_name = schema.get("format") or schema.get("type", "any")
    bounds = [f"{sign} {schema[key]:g}" for key, sign in _BOUND_SIGNS.items() if key in schema]
    return ", ".join([type_name, *bounds])


def _describe_default(field: FieldInfo) -> str:
    if field.is_required():
        return "must be set"
    value = field.get_default(call_default_factory=True)
    if value is None:
        return "none"
    return json.dumps(to_jsonable_python(value, fallback=str))


def _fields_at(model: Any, path: list[str]) -> list[str]:
    """Return the option names of the table that `path` leads to, through nested models, lists and dictionaries."""
    for name in path:
        item_types = get_args(model)
        model = item_types[-1] if item_types else model.model_fields[name].annotation
    return list(getattr(model, "model_fields", {}))
