"""Dataclasses as JSON values and arrays. Our annotations say what is built; a file never does."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import require
from sid_index.index.saving.container import Entry
from sid_index.index.state import State
from sid_index.search.graph import Graph

_ARRAYS = (np.ndarray, NDArray)  # the origin of NDArray[...] depends on NumPy's version
_UNSAVED = {(State, "queries"), (Graph, "vectors")}  # they come back as None


def encoded(value: Any, kind: Any, put: Callable[[NDArray[Any]], Entry]) -> Any:
    """A value whose annotation is `kind`, as JSON. Its arrays go to `put`."""
    kind, _ = _without_none(kind)
    origin = get_origin(kind)
    if value is None or kind is Any:
        return value
    if origin in _ARRAYS:
        return put(value)
    if origin is Mapping:
        return {key: encoded(each, get_args(kind)[1], put) for key, each in value.items()}
    if origin is tuple:
        return [encoded(each, get_args(kind)[0], put) for each in value]
    if isinstance(kind, type) and is_dataclass(kind):
        return {
            field.name: encoded(getattr(value, field.name), hint, put)
            for field, hint in _fields_of(kind)
            if (kind, field.name) not in _UNSAVED
        }
    return kind(value)


def decoded(value: Any, kind: Any, get: Callable[[Entry, str], NDArray[Any]], name: str) -> Any:
    """The reverse of `encoded`, refusing any value of another type. `name` is a dotted path."""
    kind, optional = _without_none(kind)
    origin = get_origin(kind)
    if kind is Any or (value is None and optional):
        return value
    if origin in _ARRAYS:
        array = get(value, name)
        require(np.issubdtype(array.dtype, _scalar_of(kind)), f"{name} holds {array.dtype}")
        return array
    if origin is Mapping:
        inner = get_args(kind)[1]
        return {key: decoded(each, inner, get, f"{name}.{key}") for key, each in value.items()}
    if origin is tuple:
        return tuple(decoded(each, get_args(kind)[0], get, name) for each in value)
    if isinstance(kind, type) and is_dataclass(kind):
        return _record(value, kind, get, name)
    require(type(value) is kind, f"{name} is no {kind.__name__}")
    return value


def _record(values: Any, kind: Any, get: Callable[[Entry, str], NDArray[Any]], name: str) -> Any:
    known = _fields_of(kind)
    require(set(values) <= {field.name for field, _ in known}, f"{name} has an unknown part")
    parts: dict[str, Any] = {}
    for field, hint in known:
        if (kind, field.name) in _UNSAVED:
            parts[field.name] = None
        elif field.name in values:
            parts[field.name] = decoded(values[field.name], hint, get, f"{name}.{field.name}")
        else:  # an earlier release did not have it
            has_default = (field.default, field.default_factory) != (MISSING, MISSING)
            require(has_default, f"{name}.{field.name} is missing")
    return kind(**parts)


@cache
def _fields_of(kind: type[Any]) -> list[tuple[Field[Any], Any]]:
    hints = get_type_hints(kind)
    return [(field, hints[field.name]) for field in fields(kind) if field.init]


def _without_none(kind: Any) -> tuple[Any, bool]:
    if get_origin(kind) not in (Union, UnionType):
        return kind, False
    (inner,) = (each for each in get_args(kind) if each is not NoneType)
    return inner, True


def _scalar_of(array_kind: Any) -> Any:
    last = get_args(array_kind)[-1]
    scalar = get_args(last)[0] if get_origin(last) is np.dtype else last
    return np.generic if scalar is Any else get_origin(scalar) or scalar
