"""Filters on metadata, and their translation into the index's `where=`."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from sid_index.stores.metadata import (
    HUGE,
    INTEGER,
    NUMBER,
    STRING,
    WHOLE,
    column_name,
    key_of,
    keys_of,
    value_at,
)

Where = dict[str, Any]

_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
BOUNDS = tuple(_COMPARISONS)


class Source(Protocol):
    """What a filter needs to know of a collection."""

    def kinds_of(self, field: str) -> Collection[str]:
        """The kinds of column that the field has. They are made at its first use."""

    def having_ids(self, ids: Iterable[str]) -> Where: ...

    def passing(self, test: Callable[[Mapping[str, Any]], bool]) -> Where:
        """The documents whose metadata passes a test that no column can make."""


Filter = Callable[[Source], Where]


def all_of(parts: Sequence[Filter]) -> Filter:
    return lambda source: _joined("$and", [part(source) for part in parts])


def any_of(parts: Sequence[Filter]) -> Filter:
    return lambda source: _joined("$or", [part(source) for part in parts])


def negation(inner: Filter) -> Filter:
    return lambda source: {"$not": inner(source)}


def with_ids(ids: Iterable[str]) -> Filter:
    return lambda source: source.having_ids(ids)


def exists(field: str) -> Filter:
    return lambda source: _tests(field, source.kinds_of(field), "$exists", True)


def one_of(field: str, values: Iterable[Any]) -> Filter:
    """None stands for a field that is missing."""
    keys = list(map(key_of, values))

    def translate(source: Source) -> Where:
        wanted: dict[str, list[Any]] = {kind: [] for kind in source.kinds_of(field)}
        for kind, key in filter(None, keys):
            wanted.get(kind, []).append(key)
        tests = [{column_name(field, kind): {"$in": of}} for kind, of in wanted.items() if of]
        return _joined("$or", tests)

    return any_of([translate, negation(exists(field))]) if None in keys else translate


def compared(field: str, bound: str, value: Any) -> Filter:
    """Numbers compare with numbers, and text with text. Values of other kinds do not pass."""
    kind, key = key_of(value) or (WHOLE, "")
    if kind == WHOLE:
        raise TypeError(
            f"{bound} on {field!r} needs a number, text or a date to compare with, not {value!r}."
        )
    operand: Any = int(key) if kind == HUGE else key

    def passes(metadata: Mapping[str, Any]) -> bool:
        keys = keys_of(value_at(metadata, field))
        numbers = (int(k) if of == HUGE else k for of, k in keys if of in (NUMBER, INTEGER, HUGE))
        return any(_COMPARISONS[bound](number, operand) for number in numbers)

    def translate(source: Source) -> Where:
        kinds = source.kinds_of(field)
        if kind != STRING and HUGE in kinds:
            return source.passing(passes)
        alike = (STRING,) if kind == STRING else (NUMBER, INTEGER)
        return _tests(field, [each for each in alike if each in kinds], bound, operand)

    return translate


def text_passing(field: str, test: Callable[[str], bool]) -> Filter:
    def passes(metadata: Mapping[str, Any]) -> bool:
        return any(kind == STRING and test(key) for kind, key in keys_of(value_at(metadata, field)))

    return lambda source: source.passing(passes)


def from_dict(filter: Any, prefix: str = "") -> Filter:
    """The language of LangChain's FAISS store, with Chroma's and Pinecone's operators."""
    if not isinstance(filter, Mapping):
        raise TypeError(f"A filter must be a dict, such as {{'tenant': 7}}, but is {filter!r}.")
    parts = []
    for name, test in filter.items():
        if name in ("$and", "$or"):
            inner = [from_dict(each, prefix) for each in _listed(name, test)]
            parts.append(all_of(inner) if name == "$and" else any_of(inner))
        elif name == "$not":
            parts.append(negation(from_dict(test, prefix)))
        elif str(name).startswith("$"):
            parts.append(_operation(prefix.removesuffix("."), name, test))
        elif isinstance(test, Mapping) and test:
            parts.append(from_dict(test, f"{prefix}{name}."))
        else:
            is_choice = isinstance(test, list | set | frozenset)
            parts.append(one_of(f"{prefix}{name}", test if is_choice else [test]))
    return all_of(parts)


def _operation(field: str, name: str, operand: Any) -> Filter:
    known = ("$eq", "$ne", "$neq", "$in", "$nin", *BOUNDS, "$exists")
    if not field or name not in known:
        raise ValueError(
            f"The filter cannot have the operator {name!r} there. Put one of {known} under a "
            "field's name, as in {'year': {'$gte': 2020}}, and join tests with $and, $or or $not."
        )
    if name in BOUNDS:
        return compared(field, name, operand)
    if name == "$exists":
        return exists(field) if operand else negation(exists(field))
    found = one_of(field, _listed(name, operand) if name in ("$in", "$nin") else [operand])
    return found if name in ("$eq", "$in") else negation(found)


def _listed(name: str, operand: Any) -> list[Any]:
    if isinstance(operand, str | bytes | Mapping) or not isinstance(operand, Iterable):
        raise TypeError(f"{name} takes a list, but got {operand!r}.")
    return list(operand)


def _tests(field: str, kinds: Iterable[str], name: str, operand: Any) -> Where:
    return _joined("$or", [{column_name(field, kind): {name: operand}} for kind in kinds])


def _joined(name: str, parts: Sequence[Where]) -> Where:
    return parts[0] if len(parts) == 1 else {name: parts}
