"""The keys of a column that a test accepts: least, most, least, most and so on, ascending."""

import math
import operator
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from typing import Any

from sid_index.attributes.column import Column
from sid_index.attributes.keys import FLOAT, INTEGER, LEAST, MOST, STRING, UNKNOWN, key_of_float

_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def key_of(column: Column, operand: Any) -> int | None:
    """None if no value of the column could equal the operand."""
    if column.form == STRING:
        return column.key_of_word(operand)
    if column.form == UNKNOWN:
        return None
    below, above = _keys_around(column, operand)
    return below if below == above and LEAST <= below <= MOST else None


def equal_to(column: Column, operands: Iterable[Any]) -> list[int]:
    keys = {key_of(column, operand) for operand in operands}
    return _runs(sorted(key for key in keys if key is not None))


def within(column: Column, bounds: Mapping[str, Any]) -> list[int]:
    """The keys that meet all the bounds, such as {"$gte": 2020}."""
    if column.form == UNKNOWN:
        return []
    least, most = (0, len(column.merged.words) - 1) if column.form == STRING else (LEAST, MOST)
    for bound, operand in bounds.items():
        below, above = _keys_around(column, operand)
        if bound in ("$gt", "$gte"):
            least = max(least, below + 1 if bound == "$gt" else above)
        else:
            most = min(most, above - 1 if bound == "$lt" else below)
    intervals = [least, most] if least <= most else []
    if not column.recent.words:
        return intervals
    later: Iterable[tuple[int, str]] = enumerate(column.recent.words, len(column.merged.words))
    for bound, operand in bounds.items():  # recent words are not in order
        later = [(key, word) for key, word in later if _COMPARISONS[bound](word, operand)]
    return intervals + _runs(key for key, _ in later)


def complement(intervals: list[int]) -> list[int]:
    firsts = [LEAST, *(most + 1 for most in intervals[1::2])]
    lasts = [*(least - 1 for least in intervals[::2]), MOST]
    return [end for pair in zip(firsts, lasts, strict=True) if pair[0] <= pair[1] for end in pair]


def _keys_around(column: Column, operand: Any) -> tuple[int, int]:
    """The last key at or below the operand, and the first at or above it."""
    if type(operand) is int and column.form == INTEGER:
        return operand, operand
    if column.form == STRING:
        words = column.merged.words
        return bisect_right(words, operand) - 1, bisect_left(words, operand)
    number = operand.item() if hasattr(operand, "item") else operand  # Python compares exactly
    if column.form != FLOAT:
        number = min(max(number, LEAST - 1), MOST + 1)
        return math.floor(number), math.ceil(number)
    is_huge = abs(number) > sys.float_info.max
    nearest = (math.inf if number > 0 else -math.inf) if is_huge else float(number)
    key = key_of_float(nearest)
    return key - (nearest > number), key + (nearest < number)


def _runs(keys: Iterable[int]) -> list[int]:
    intervals: list[int] = []
    for key in keys:
        if intervals and intervals[-1] == key - 1:
            intervals[-1] = key
        else:
            intervals += (key, key)
    return intervals
