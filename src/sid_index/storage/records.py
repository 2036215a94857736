"""Dataclasses as JSON values and arrays, under the keys that `declare` gives them.

Our annotations say what is built; a file never does.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import require
from sid_index.storage.container import Entry

_ARRAYS = (np.ndarray, NDArray)  # the origin of NDArray[...] depends on NumPy's version
_schemas: dict[type, dict[str, str]] = {}


def declare(kind: type, /, **attributes: str) -> None:
    """Name the attribute that each key of a file holds. Keys stay when attributes are renamed.

    Attributes without a key are not saved: they come back as their default, or else as None.
    """
    _schemas[kind] = attributes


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
            key: encoded(getattr(value, attribute), _fields_of(kind)[attribute][1], put)
            for key, attribute in _schemas[kind].items()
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
    schema, known = _schemas[kind], _fields_of(kind)
    require(set(values) <= set(schema), f"{name} has an unknown part")
    parts = {attribute: None for attribute, (field, _) in known.items() if not _has_default(field)}
    for key, attribute in schema.items():
        if key in values:
            parts[attribute] = decoded(values[key], known[attribute][1], get, f"{name}.{key}")
        else:  # an earlier release did not have it
            require(attribute not in parts, f"{name}.{key} is missing")
    return kind(**parts)


def _has_default(field: Field[Any]) -> bool:
    return (field.default, field.default_factory) != (MISSING, MISSING)


@cache
def _fields_of(kind: type[Any]) -> dict[str, tuple[Field[Any], Any]]:
    hints = get_type_hints(kind)
    return {field.name: (field, hints[field.name]) for field in fields(kind) if field.init}


def _without_none(kind: Any) -> tuple[Any, bool]:
    if get_origin(kind) not in (Union, UnionType):
        return kind, False
    (inner,) = (each for each in get_args(kind) if each is not NoneType)
    return inner, True


def _scalar_of(array_kind: Any) -> Any:
    last = get_args(array_kind)[-1]
    scalar = get_args(last)[0] if get_origin(last) is np.dtype else last
    return np.generic if scalar is Any else get_origin(scalar) or scalar
