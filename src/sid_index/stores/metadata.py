"""Metadata as it really is, of mixed types and nested, in the typed columns that `where=` tests.

A field has a column for each kind of value that it holds, and a test looks in those of its operand.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from sid_index.attributes.keys import LEAST, MOST

# Integers that a float may not hold have a column of their own, and those beyond int64 another.
STRING, NUMBER, INTEGER, HUGE = "string", "number", "integer", "huge"
WHOLE = "whole"  # a list or a dict, as text that is equal where the values are
_LISTS = (list, tuple, set, frozenset)
_EXACT_IN_FLOAT = 2**53


def column_name(field: str, kind: str) -> str:
    return f"{kind}:{field}"


def value_at(metadata: Any, field: str) -> Any:
    """None if there is none. "author.name" reaches into a nested dict, or a list of them."""
    if isinstance(metadata, _LISTS):
        found = [value_at(item, field) for item in metadata]
        return [value for value in found if value is not None] or None
    if not isinstance(metadata, Mapping):
        return None
    if field in metadata or "." not in field:
        return metadata.get(field)
    keys = (key for key in metadata if field.startswith(f"{key}."))
    inner = (value_at(metadata[key], field.removeprefix(f"{key}.")) for key in keys)
    return next((value for value in inner if value is not None), None)


def key_of(value: Any) -> tuple[str, Any] | None:
    """The kind of column for a value, and what stands for it there. None for None and NaN."""
    value = _plain(value)
    if isinstance(value, str):
        return STRING, value
    if isinstance(value, int):
        if abs(value) <= _EXACT_IN_FLOAT:
            return NUMBER, value
        return (INTEGER, value) if LEAST <= value <= MOST else (HUGE, str(value))
    if isinstance(value, float):
        return NUMBER, value
    return None if value is None else (WHOLE, json.dumps(value, sort_keys=True))


def keys_of(value: Any) -> Iterator[tuple[str, Any]]:
    """A list passes a test as a whole, or by any of its items."""
    if (key := key_of(value)) is not None:
        yield key
    if isinstance(value, _LISTS) or (isinstance(value, np.ndarray) and value.ndim):
        for item in value:
            yield from keys_of(item)


def columns_of(field: str, metadatas: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """By kind, for each of these rows: nothing, one key, or a list of them."""
    columns: dict[str, list[Any]] = {}
    for row, metadata in enumerate(metadatas):
        for kind, key in keys_of(value_at(metadata, field)):
            if kind not in columns:
                columns[kind] = [None] * len(metadatas)
            held = columns[kind][row]
            if isinstance(held, list):
                held.append(key)
            else:
                columns[kind][row] = key if held is None else [held, key]
    return columns


def copied(value: Any) -> Any:
    """So that callers who edit their metadata, or a result's, do not edit the stored one."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value.copy() if isinstance(value, set | np.ndarray) else value


def _plain(value: Any) -> Any:
    """In JSON's types. As in Python, True equals 1 and 1.0; a date is its ISO text."""
    if value is None or type(value) in (str, int):
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, np.generic | np.ndarray):
        return _plain((value.astype(str) if value.dtype.kind == "M" else value).tolist())
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | Decimal):
        number = float(value)
        return None if number != number else int(number) if number.is_integer() else number
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | UUID | PurePath):
        return str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, _LISTS):
        items = [_plain(item) for item in value]
        return items if isinstance(value, Sequence) else sorted(items, key=repr)
    return {"": repr(value)}
