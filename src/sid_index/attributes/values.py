"""Users' attribute values, checked and turned into keys."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.keys import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    KINDS,
    LEAST,
    MOST,
    NO_TAGS,
    STRING,
    UNKNOWN,
    Keys,
    as_float_keys,
    keys_of_floats,
)
from sid_index.search.row_tests import MISSING

LISTS = (list, tuple, set, frozenset, np.ndarray)

_COMMON_FORMS = {bool: BOOLEAN, int: INTEGER, float: FLOAT, str: STRING, np.int64: INTEGER}


@dataclass(frozen=True)
class Values:
    """One attribute of some items. Item i has keys[starts[i]:starts[i + 1]], at least one."""

    form: str
    has_lists: bool
    starts: NDArray[np.int64]
    keys: Keys
    words: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, places: NDArray[Any]) -> Self:
        if len(self.keys) == len(self):
            return replace(self, starts=np.arange(len(places) + 1), keys=self.keys[places])
        starts, entries = spans(self.starts[places], self.starts[places + 1])
        return replace(self, starts=starts, keys=self.keys[entries])


def spans(firsts: NDArray[Any], stops: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Some ranges laid end to end: where each starts, and all their members."""
    starts = np.zeros(len(firsts) + 1, np.int64)
    np.cumsum(stops - firsts, out=starts[1:])
    return starts, np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(stops - firsts)


def parse_columns(columns: Mapping[str, Any], count: int) -> dict[str, Values]:
    """Check attributes that have one value for each of `count` ids."""
    if not hasattr(columns, "items"):
        raise TypeError(
            "attributes must map each name to its values, as in {'year': [2020, 2021]}, "
            f"but is of type {type(columns).__name__}."
        )
    return {name: _parsed(name, values, count) for name, values in columns.items()}


def form_of(value: Any) -> str | None:
    """How a single value is held; None if it cannot be."""
    return _COMMON_FORMS.get(type(value)) or _form_of_type(type(value))


def _form_of_type(kind: type) -> str | None:
    if issubclass(kind, bool | np.bool_):
        return BOOLEAN
    if issubclass(kind, str):
        return STRING
    if issubclass(kind, np.timedelta64) or not issubclass(kind, Real):
        return None
    return INTEGER if issubclass(kind, Integral) else FLOAT


def _parsed(name: str, values: Any, count: int) -> Values:
    if not isinstance(name, str) or not name or name.startswith("$"):
        raise ValueError(f"An attribute's name must be text that does not start with $: {name!r}.")
    values = _as_sequence(name, values)
    if len(values) != count:
        raise ValueError(
            f"The attribute {name!r} has {len(values)} values for {count} ids. "
            "Give one value per id, with None where there is none."
        )
    if isinstance(values, np.ndarray):
        form, keys = _keys_of_array(name, values)
        return Values(form, False, np.arange(count + 1), keys)
    if not any(issubclass(kind, LISTS) for kind in set(map(type, values))):
        return Values(*_keys_of_items(name, values, np.arange(count + 1), has_lists=False))
    tags = [_tags_in(name, value) for value in values]
    starts = np.cumsum([0, *map(len, tags)])
    return Values(*_keys_of_items(name, list(chain.from_iterable(tags)), starts, has_lists=True))


def _as_sequence(name: str, values: Any) -> list[Any] | NDArray[Any]:
    """A flat array of numbers or booleans, or else a list."""
    if hasattr(values, "to_pylist"):  # Arrow, whose own conversion keeps integers beside nulls
        return values.to_pylist()
    if hasattr(values, "isna") and not isinstance(values.dtype, np.dtype):  # pandas, likewise
        return values.to_numpy(object, na_value=None).tolist()
    if hasattr(values, "__array__") and (array := np.asarray(values)).ndim:
        if array.dtype.kind in "mM":
            raise _unknown_type(name, array.dtype.type)
        is_plain = array.ndim == 1 and array.dtype.kind in "biuf"
        return array if is_plain else array.tolist()
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not np.iterable(values):
        raise TypeError(
            f"The attribute {name!r} needs a sequence with one value per id, but is {values!r}. "
            "To give every id the same value, pass [value] * len(ids)."
        )
    return list(values)


class _NoTags:
    """Stands in for the items of an empty list."""


def _tags_in(name: str, value: Any) -> list[Any]:
    if not isinstance(value, LISTS):
        return [value]
    tags = list(value)
    if any(map(_is_missing, tags)):
        raise ValueError(f"A list in the attribute {name!r} holds None or NaN: {value!r}.")
    return tags or [_NoTags()]


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and value != value)


def _keys_of_items(
    name: str, items: list[Any], starts: NDArray[Any], has_lists: bool
) -> tuple[str, bool, NDArray[Any], Keys, tuple[str, ...]]:
    keys = np.full(len(items), MISSING)
    places: dict[str, list[int]] = {}
    for place, item in enumerate(items):
        if isinstance(item, _NoTags):
            keys[place] = NO_TAGS
        elif not _is_missing(item):
            if (form := form_of(item)) is None:
                raise _unknown_type(name, type(item))
            places.setdefault(form, []).append(place)
    if len(kinds := sorted({str(KINDS[form]) for form in places})) > 1:
        raise TypeError(f"The attribute {name!r} mixes {'s and '.join(kinds)}s. Give it one kind.")
    words: dict[str, int] = {}
    for form, chosen in places.items():
        picked = [items[place] for place in chosen]
        if form == STRING:
            keys[chosen] = [words.setdefault(str.__str__(word), len(words)) for word in picked]
        elif form == FLOAT:
            keys[chosen] = keys_of_floats(np.array(picked, np.float64))
        else:
            _check_range(name, min(picked), max(picked))
            exact = np.array([int(item) for item in picked], np.int64)
            keys[chosen] = as_float_keys(exact, name) if FLOAT in places else exact
    form = FLOAT if FLOAT in places else next(iter(places), UNKNOWN)
    return form, has_lists, starts, keys, tuple(words)


def _keys_of_array(name: str, array: NDArray[Any]) -> tuple[str, Keys]:
    if array.dtype.kind == "f":
        keys = keys_of_floats(array.astype(np.float64))
        return FLOAT if (keys != MISSING).any() else UNKNOWN, keys
    if len(array) == 0:
        return UNKNOWN, array.astype(np.int64)
    _check_range(name, array.min(), array.max())
    return BOOLEAN if array.dtype.kind == "b" else INTEGER, array.astype(np.int64)


def _check_range(name: str, least: Any, most: Any) -> None:
    if int(least) < LEAST or int(most) > MOST:
        raise ValueError(
            f"The attribute {name!r} holds {least if int(least) < LEAST else most}, but integers "
            f"must lie between {LEAST} and {MOST}. Give it as a string."
        )


def _unknown_type(name: str, kind: type) -> TypeError:
    return TypeError(
        f"The attribute {name!r} holds a value of type {kind.__name__}. Use numbers, strings, "
        "booleans or flat lists of them; give a date as a timestamp or as ISO text."
    )
