"""Filters on rows as trees. Kernels test single rows by them, and they list the rows that pass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.structs import Struct
from sid_index.search import row_tests
from sid_index.search.row_tests import ACCEPT, REJECT, Program, RowList

Mask = NDArray[np.bool_]


class Condition(ABC):
    """It keeps alive all that its program points to. Rows are numbered below `count`."""

    _program: Program | None = None

    @property
    def program(self) -> Program:
        if self._program is None:
            words = [0]
            words[0] = self.emit(words, ACCEPT, REJECT)
            self._program = np.array(words, np.int64)
        return self._program

    @abstractmethod
    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        """Append tests that go on to one of these places, and return the place of the first."""

    def listing_cost(self) -> float:
        """How many rows `rows` will look at; infinite if it must look at all of them."""
        return math.inf

    def rows(self, count: int) -> RowList:
        """Each row that passes, once, in any order. The caller may overwrite the array."""
        return self.among(np.arange(count, dtype=np.int32))

    def among(self, rows: RowList) -> RowList:
        """Those of the rows that pass. It overwrites them."""
        return rows[: row_tests.keep_passing(self.program, rows)]

    def mask(self, count: int) -> Mask:
        mask = np.zeros(count, np.bool_)
        mask[self.rows(count)] = True
        return mask

    def admits(self, rows: NDArray[Any]) -> Mask:
        passed = np.empty(len(rows), np.bool_)
        row_tests.flag_passing(self.program, rows.astype(np.int32), passed)
        return passed

    def share(self, count: int) -> float:
        """A rough share of the rows that pass, which depends only on which rows those are."""
        return row_tests.sampled_share(self.program, count)  # type: ignore[no-any-return]


class InColumn(Condition):
    """Rows with a key in one of the intervals: least, most, least, most and so on, ascending."""

    def __init__(self, column: Struct, intervals: Sequence[int], may_repeat: bool) -> None:
        self._column, self._intervals, self._may_repeat = column, intervals, may_repeat

    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        place, size = len(words), len(self._intervals) // 2
        words += (row_tests.IN_COLUMN, on_true, on_false, self._column.address, 0, size)
        words += self._intervals
        return place

    def listing_cost(self) -> float:
        return row_tests.count_entries(self.program)  # type: ignore[no-any-return]

    def rows(self, count: int) -> RowList:
        rows: RowList = row_tests.matching_entries(self.program)
        return _distinct(rows) if self._may_repeat else rows


class InMask(Condition):
    def __init__(self, mask: Mask) -> None:
        self._mask, self._address = mask, mask.ctypes.data

    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        place = len(words)
        words += (row_tests.IN_MASK, on_true, on_false, 0, self._address, 0)
        return place

    def rows(self, count: int) -> RowList:
        return np.flatnonzero(self._mask[:count]).astype(np.int32)


class Not(Condition):
    def __init__(self, inner: Condition) -> None:
        self._inner = inner

    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        return self._inner.emit(words, on_false, on_true)


class AllOf(Condition):
    def __init__(self, parts: Sequence[Condition]) -> None:
        self._parts = parts

    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        for part in reversed(self._parts):
            on_true = part.emit(words, on_true, on_false)
        return on_true

    def listing_cost(self) -> float:
        return min((part.listing_cost() for part in self._parts), default=math.inf)

    def rows(self, count: int) -> RowList:
        if not self._parts:
            return np.arange(count, dtype=np.int32)
        first, *others = sorted(self._parts, key=lambda part: part.listing_cost())
        rows = first.rows(count)
        for part in others:
            rows = part.among(rows)
        return rows


class AnyOf(Condition):
    def __init__(self, parts: Sequence[Condition]) -> None:
        self._parts = parts

    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        for part in reversed(self._parts):
            on_false = part.emit(words, on_true, on_false)
        return on_false

    def listing_cost(self) -> float:
        return sum(part.listing_cost() for part in self._parts)

    def rows(self, count: int) -> RowList:
        if self.listing_cost() > count:
            return super().rows(count)
        lists = [part.rows(count) for part in self._parts]
        return _distinct(np.concatenate(lists)) if lists else np.empty(0, np.int32)


EVERYTHING, NOTHING = AllOf(()), AnyOf(())


def all_of(parts: Sequence[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else AllOf(parts)


def _distinct(rows: RowList) -> RowList:
    rows.sort()
    is_new = np.ones(len(rows), np.bool_)
    np.not_equal(rows[1:], rows[:-1], out=is_new[1:])
    return rows[is_new]
