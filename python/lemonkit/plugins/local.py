"""Lets a component class that no package offers, such as a notebook's, have a version and reach other processes."""

import dis
import importlib
import io
import pickle
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from pydantic import BaseModel

from lemonkit._io.hashing import checksum, key_of
from lemonkit.errors import LemonError, first_line

_FUNCTION_WRAPPERS = (classmethod, staticmethod, type(cache(print)))
_PICKLE_PROTOCOL = 4


def code_version(cls: type) -> str:
    """Return a hash of a class's code, and of the functions, classes and variables of its module that it uses.

    Line numbers and file names are left out, so running a notebook again gives the same version.
    """
    return key_of(_CodeWalker(cls.__module__).describe(cls))


def pickle_by_value(cls: type, state: object) -> bytes:
    """Pickle a class that another process cannot import, with an instance's state. `pickle.loads` gives both back."""
    file = io.BytesIO()
    try:
        _ByValuePickler(file).dump((cls, state))
    except (TypeError, pickle.PicklingError) as error:
        remedy = "create that object on first use, in a method"
        raise LemonError(f"{cls.__name__} cannot be sent to a worker: {first_line(error)}; {remedy}") from None
    return file.getvalue()


class _ByValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Adds to cloudpickle two kinds of object that components commonly hold."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, cached_property):  # it holds a lock
            return _named_cached_property, (value.func, value.attrname)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:  # such as torch.classes
            return importlib.import_module, (value.__name__,)
        return super().reducer_override(value)


def _named_cached_property(function: Callable[[Any], Any], name: str) -> cached_property[Any]:
    attribute = cached_property(function)
    attribute.attrname = name
    return attribute


class _CodeWalker:
    """Describes objects as JSON values: the user's code by its bytecode, other code by name, and data by content."""

    def __init__(self, module: str) -> None:
        self._user_modules = {module, "__main__"}
        self._hashes: dict[int, str] = {}  # by id, so that an object which is met again is described once
        self._objects: list[object] = []  # keeps those ids in use

    def describe(self, value: Any) -> Any:
        """Return a plain value as it is, and a hash of the description of any other."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in self._hashes:
            self._objects.append(value)
            self._hashes[id(value)] = "itself"  # it may refer to itself
            description = self._describe_code(value)
            if description is None:
                description = self._describe_data(value)
            self._hashes[id(value)] = key_of(description)
        return self._hashes[id(value)]

    def _describe_code(self, value: Any) -> Any:
        """Describe a module, class, function or method, or return None for anything else."""
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, BuiltinFunctionType):
            return _qualified_name(value)
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
        if isinstance(value, property):
            return self.describe([value.fget])
        if isinstance(value, cached_property):
            return self.describe([value.func])
        if isinstance(value, _FUNCTION_WRAPPERS):
            return self.describe([value.__wrapped__])
        return None

    def _describe_class(self, cls: type) -> Any:
        if cls.__module__ not in self._user_modules:
            return _qualified_name(cls)
        members = {name: value for name, value in vars(cls).items() if _is_written_by_user(name, value)}
        if issubclass(cls, BaseModel):
            for name, field in (cls.model_fields | cls.__private_attributes__).items():
                members[name] = field.default, field.default_factory
        return self.describe([cls.__bases__, sorted(members.items())])

    def _describe_function(self, function: FunctionType) -> Any:
        if function.__globals__.get("__name__") not in self._user_modules:
            # A library's decorator may wrap the user's function.
            return [_qualified_name(function), self.describe(getattr(function, "__wrapped__", None))]
        code = function.__code__
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        # A variable that the function assigns, such as a model that it loads on first use, is its output.
        names = set(_names_used(code, "LOAD_GLOBAL", "LOAD_NAME")) - set(_names_used(code, "STORE_GLOBAL"))
        variables = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
        return self.describe([code, function.__defaults__, function.__kwdefaults__, enclosed, variables])

    def _describe_data(self, value: Any) -> Any:
        """Describe an object by what pickle would store of it, or by its type if it cannot be pickled."""
        import torch

        if isinstance(value, torch.Tensor):  # a pickled tensor holds its address
            as_bytes = value.detach().cpu().contiguous().flatten().view(torch.uint8)
            return [str(value.dtype), list(value.shape), checksum(as_bytes.numpy().tobytes())]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, checksum(value.tobytes())]
        if isinstance(value, bytes):
            return checksum(value)
        if type(value) in (list, tuple):
            return [self.describe(item) for item in value]
        if type(value) is dict:
            return self.describe(list(value.items()))
        if isinstance(value, frozenset | set):
            return sorted(key_of(self.describe(item)) for item in value)
        if isinstance(value, BaseModel):
            return self.describe([type(value), dict(value)])
        try:
            reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
        except Exception:  # such as an open file, a lock or an inference session
            return _qualified_name(type(value))
        if isinstance(reduced, str):
            return reduced
        return self.describe([list(item) if isinstance(item, Iterator) else item for item in reduced])


def _qualified_name(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def _is_written_by_user(name: str, member: object) -> bool:
    """Tell a class's methods and constants from what Python and pydantic add to it."""
    if name in ("_abc_impl", "model_config"):
        return False
    return isinstance(member, FunctionType) or not name.startswith("__")


def _names_used(code: CodeType, *operations: str) -> Iterator[str]:
    """Yield the names that some bytecode operations act on in a function, its comprehensions and inner functions."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in operations:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant, *operations)
