"""Dataclasses to strict JSON values and back, led by their fields' annotations."""

import dataclasses
import math
import types
import typing
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Record = TypeVar("Record")

# Strict JSON has no infinity, which is an honest value for a divergence.
_INFINITE = {"inf": math.inf, "-inf": -math.inf}
_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


def to_json(value: Any) -> Any:
    """`value` as dictionaries, lists and scalars. Fields that default to None may be left out."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: to_json(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if getattr(value, field.name) is not None or field.default is not None
        }
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def from_json(kind: type[Record], value: Any, name: str = "") -> Record:
    """The inverse of `to_json`. Raises `ValueError` naming any entry that is not as annotated."""
    return _convert(kind, value, name)


def _convert(kind: Any, value: Any, name: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _convert(arguments[0], value, name)
    if origin is NDArray:  # A type alias of its own from NumPy 2.5 on.
        return _array(arguments[0], value, name)
    if origin is np.ndarray:
        return _array(typing.get_args(arguments[1])[0], value, name)
    if origin is tuple:
        return tuple(_convert(arguments[0], item, name) for item in _expect(list, value, name))
    if dataclasses.is_dataclass(kind):
        return _record(kind, _expect(dict, value, name), f"{name}." if name else "")
    if kind is float and type(value) is int:
        return float(value)
    if kind is float and isinstance(value, str):
        value = _INFINITE.get(value, value)
    return _expect(origin or kind, value, name)


def _expect(kind: type, value: Any, name: str) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{name} must be {_WORDS[kind]}, got {value!r:.40}")
    return value


def _record(kind: Any, entries: dict[str, Any], prefix: str) -> Any:
    hints = typing.get_type_hints(kind)
    for name in entries.keys() - hints.keys():
        raise ValueError(f"unknown entry {prefix + name!r:.40}")
    for field in dataclasses.fields(kind):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in entries:
            raise ValueError(f"{prefix}{field.name} is missing")
    return kind(**{key: _convert(hints[key], item, prefix + key) for key, item in entries.items()})


def _array(dtype: type, value: Any, name: str) -> np.ndarray:
    entries = np.array(_expect(list, value, name), dtype=object)
    kind = int if np.issubdtype(dtype, np.integer) else float
    name = f"each entry of {name}"
    numbers = [x if type(x) is kind else _convert(kind, x, name) for x in entries.flat]
    return np.array(numbers, dtype).reshape(entries.shape)
