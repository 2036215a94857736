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

_DENSE = 1 / 32  # the share of rows from which a bit for each takes less room than a list
_WORTH_BITS = 1 / 512  # and from which such bits are quicker than a sort


class Condition(ABC):
    """It keeps alive all that its program points to. Rows are numbered below `count`."""

    failures: tuple[list[BaseException], ...] = ()  # one list for each Python function it calls
    is_costly = False  # to list its rows is to call a Python function on each
    _program: Program | None = None

    @property
    def program(self) -> Program:
        """After a kernel has run it, call `raise_failure`."""
        if self._program is None:
            words = [0, len(self.failures)]
            words[0] = self.emit(words, ACCEPT, REJECT)
            self._program = np.array(words, np.int64)
        return self._program

    @abstractmethod
    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        """Append tests that go on to one of these places, and return the place of the first."""

    @abstractmethod
    def rows(self, count: int) -> RowList:
        """Each row that passes, once, in any order. The caller must not change the array."""

    def listing_cost(self) -> float:
        """How many rows `rows` will look at; infinite if it must look at all of them."""
        return math.inf

    def among(self, rows: RowList) -> RowList:
        """Those of the rows that pass."""
        return rows[self.admits(rows)]

    def mask(self, count: int) -> Mask:
        mask = np.zeros(count, np.bool_)
        mask[self.rows(count)] = True
        return mask

    def admits(self, rows: NDArray[Any]) -> Mask:
        flags: Mask = row_tests.flags_of(self.program, rows.astype(np.int32))
        self.raise_failure()
        return flags

    def share(self, count: int, live: Mask | None = None) -> float:
        """A rough share of the rows that pass, which depends only on which rows those are."""
        live = row_tests.ALL_LIVE if live is None else live
        share: float = row_tests.sampled_share(self.program, count, live)
        if self.failures:
            self.raise_failure()
        return share

    def raise_failure(self) -> None:
        """Raise what a Python function raised when a kernel called it."""
        for errors in self.failures:
            if errors:
                raise errors.pop()


class Test(Condition):
    """One test of a program. `operands` are its words from `data` on."""

    def __init__(self, kind: int, operands: Sequence[int], held: Any) -> None:
        self._kind, self._operands, self._held = kind, operands, held

    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        place = len(words)
        words += (self._kind, on_true, on_false, *self._operands)
        return place


class InColumn(Test):
    """Rows with a key in one of the intervals: least, most, least, most and so on, ascending."""

    def __init__(self, column: Struct, intervals: Sequence[int], may_repeat: bool) -> None:
        operands = column.address, len(intervals) // 2, 0, 0, *intervals
        super().__init__(row_tests.IN_COLUMN, operands, column)
        self._may_repeat = may_repeat

    def listing_cost(self) -> float:
        return row_tests.count_entries(self.program)

    def rows(self, count: int) -> RowList:
        rows: RowList = row_tests.matching_entries(self.program)
        return _distinct(rows, count) if self._may_repeat else rows

    def among(self, rows: RowList) -> RowList:
        return row_tests.matching_among(self.program, rows)


class InMask(Test):
    def __init__(self, mask: Mask) -> None:
        super().__init__(row_tests.IN_MASK, (mask.ctypes.data, 0, 0, 0), mask)

    def rows(self, count: int) -> RowList:
        return rows_in(self._held[:count])


class InRows(Test):
    """The given rows, which ascend."""

    def __init__(self, rows: RowList) -> None:
        self.listed, kind, data = rows, row_tests.IN_LIST, rows
        if len(rows) and len(rows) > _DENSE * rows[-1]:
            flags = np.zeros(rows[-1] + 1, np.bool_)
            flags[rows] = True
            kind, data = row_tests.IN_BITMAP, np.packbits(flags, bitorder="little")  # type: ignore[assignment]
        super().__init__(kind, (data.ctypes.data, len(data), 0, 0), data)

    def listing_cost(self) -> float:
        return len(self.listed)

    def rows(self, count: int) -> RowList:
        return self.listed


class _Joined(Condition):
    def __init__(self, parts: Sequence[Condition]) -> None:
        self.parts = parts
        for part in parts:
            if part.failures:
                self.failures += part.failures
                self.is_costly |= part.is_costly


class Not(_Joined):
    def __init__(self, inner: Condition) -> None:
        super().__init__((inner,))

    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        return self.parts[0].emit(words, on_false, on_true)

    def rows(self, count: int) -> RowList:
        return rows_in(~self.parts[0].mask(count))


class AllOf(_Joined):
    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        for part in reversed(self.parts):
            on_true = part.emit(words, on_true, on_false)
        return on_true

    def listing_cost(self) -> float:
        return min((part.listing_cost() for part in self.parts), default=math.inf)

    def rows(self, count: int) -> RowList:
        if not self.parts:
            return np.arange(count, dtype=np.int32)
        first, *others = sorted(self.parts, key=lambda part: (part.listing_cost(), part.is_costly))
        rows = first.rows(count)
        for part in others:
            rows = part.among(rows)
        return rows


class AnyOf(_Joined):
    def emit(self, words: list[int], on_true: int, on_false: int) -> int:
        for part in reversed(self.parts):
            on_false = part.emit(words, on_true, on_false)
        return on_false

    def listing_cost(self) -> float:
        return sum(part.listing_cost() for part in self.parts)

    def rows(self, count: int) -> RowList:
        lists = [part.rows(count) for part in self.parts]
        return _distinct(np.concatenate(lists), count) if lists else np.empty(0, np.int32)


EVERYTHING, NOTHING = AllOf(()), AnyOf(())


def all_of(parts: Sequence[Condition]) -> Condition:
    return parts[0] if len(parts) == 1 else AllOf(parts) if parts else EVERYTHING


def rows_in(mask: Mask) -> RowList:
    return np.flatnonzero(mask).astype(np.int32)


def _distinct(rows: RowList, count: int) -> RowList:
    if len(rows) > _WORTH_BITS * count:
        return row_tests.distinct_rows(rows, count)
    rows.sort()
    is_new = np.ones(len(rows), np.bool_)
    np.not_equal(rows[1:], rows[:-1], out=is_new[1:])
    return rows[is_new]
