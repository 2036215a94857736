"""Filters as kernels read them: a program of tests, each of which names the next one to run.

A program is an int64 array. Its first word is the place of its first test, or else a verdict.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import (
    BYTES,
    INT,
    INT32S,
    INT64S,
    Pointer,
    address_of,
    ahead,
    is_set,
    prefetch,
    start_of,
)
from sid_index.kernels.simd import count_bits, load, lowest_bit, reinterpret, total
from sid_index.kernels.structs import Record, StructType

Program = NDArray[np.int64]
RowList = NDArray[np.int32]

ACCEPT, REJECT = -1, -2
IN_COLUMN, IN_MASK, IN_BITMAP, IN_LABELS = range(4)
MISSING = -(1 << 63)  # the key of a row without a value; no interval holds it
HINT_BITS = 1 << 16

# `source` is a column or the labels; `flags` is a mask by row, or a bitmap of `size` bytes by
# label. A test of a column or of the labels is followed by `size` ascending pairs (least, most).
_TEST = StructType("Test", kind=INT, on_true=INT, on_false=INT, source=INT, flags=BYTES, size=INT)
_test_at = _TEST.view
_TEST_WORDS = _TEST.size // 8

# Entries sorted by key, the same by row, and the entries of the rows that have changed since.
COLUMN = StructType(
    "Column",
    entries=INT,
    sorted_keys=INT64S,
    sorted_rows=INT32S,
    row_count=INT,
    starts=INT64S,  # where each row's keys start; unset if each has one
    keys=INT64S,
    recent=INT,
    recent_rows=INT32S,
    recent_keys=INT64S,
    hints=BYTES,  # bit (row mod HINT_BITS) is set for each recent row
)
_column_at = COLUMN.view
LABELS = StructType("Labels", labels=INT64S)  # unset if labels are row numbers
_labels_at = LABELS.view

_SAMPLES, _ENOUGH_PASSED = 256, 24
_GOLDEN = round((math.sqrt(5) - 1) / 2 * (1 << 32))  # its multiples spread evenly, with no period


@inline
def passes(program: Pointer, row: int) -> bool:
    at = program[0]
    while at >= 0:
        test = _test_at(address_of(ahead(program, at)))
        holds = _holds(test, ahead(program, at + _TEST_WORDS), np.int64(row))
        at = test.on_true if holds else test.on_false
    return at == ACCEPT


@inline
def _holds(test: Record, intervals: Pointer, row: int) -> bool:
    if test.kind == IN_COLUMN:
        return _has_key(_column_at(test.source), row, intervals, test.size)
    if test.kind == IN_MASK:
        return test.flags[row] != 0
    labels = _labels_at(test.source).labels
    label = labels[row] if is_set(labels) else row
    if test.kind == IN_LABELS:
        return _is_within(label, intervals, test.size)
    return 0 <= label >> 3 < test.size and test.flags[label >> 3] >> (label & 7) & 1 != 0


@inline
def _has_key(column: Record, row: int, intervals: Pointer, size: int) -> bool:
    at = _recent_place(column, row)
    if at >= 0:
        while at < column.recent and column.recent_rows[at] == row:
            if _is_within(column.recent_keys[at], intervals, size):
                return True
            at += 1
        return False
    if row >= column.row_count:
        return False
    if not is_set(column.starts):
        return _is_within(column.keys[row], intervals, size)
    at = column.starts[row]
    while at < column.starts[row + 1] and not _is_within(column.keys[at], intervals, size):
        at += 1
    return at < column.starts[row + 1]


@inline
def _recent_place(column: Record, row: int) -> int:
    """The first of the row's recent entries, or -1."""
    bit = row & (HINT_BITS - 1)
    if column.recent == 0 or column.hints[bit >> 3] >> (bit & 7) & 1 == 0:
        return -1
    at = _count_below(column.recent_rows, column.recent, 1, row)
    return at if at < column.recent and column.recent_rows[at] == row else -1


@inline
def _is_within(key: int, intervals: Pointer, size: int) -> bool:
    at = 0 if size == 1 else _count_below(ahead(intervals, 1), size - 1, 2, key)
    return (intervals[2 * at] <= key) & (key <= intervals[2 * at + 1])


@inline
def _count_below(values: Pointer, count: int, stride: int, limit: int) -> int:
    """How many of the ascending values lie under the limit. It has no branch to mispredict."""
    first = 0
    while count > 1:
        half = count >> 1
        first += half if values[(first + half - 1) * stride] < limit else 0
        count -= half
    return first + (count == 1 and values[first * stride] < limit)


@kernel
def sampled_share(program: Program, count: int) -> float:
    """The share that pass, among a fixed sample of the rows that ends early if many do."""
    passed = 0
    for step in range(1, min(_SAMPLES, count) + 1):
        passed += passes(start_of(program), (step * _GOLDEN & 0xFFFFFFFF) * count >> 32)
        if passed == _ENOUGH_PASSED:
            return passed / step
    return passed / max(min(_SAMPLES, count), 1)


@kernel
def flag_passing(program: Program, rows: RowList, out: NDArray[np.bool_]) -> None:
    for at in range(len(rows)):
        out[at] = passes(start_of(program), rows[at])


@kernel
def keep_passing(program: Program, rows: RowList) -> int:
    """Move the rows that pass to the front, and count them."""
    kept = 0
    for at in range(len(rows)):
        _prefetch_keys(start_of(program), np.int64(rows[min(at + 16, len(rows) - 1)]))
        row = rows[at]
        rows[kept] = row
        kept += passes(start_of(program), row)
    return kept


@inline
def _prefetch_keys(program: Pointer, row: int) -> None:
    if program[0] >= 0:
        test = _test_at(address_of(ahead(program, program[0])))
        if test.kind == IN_COLUMN:
            column = _column_at(test.source)
            prefetch(ahead(column.starts if is_set(column.starts) else column.keys, row))


@kernel
def count_entries(program: Program) -> int:
    """For a lone test of a column: at least as many as `matching_entries` gives."""
    test, intervals = _lone_test(start_of(program))
    return _count_entries(_column_at(test.source), intervals, test.size)


@kernel
def matching_entries(program: Program) -> RowList:
    """For a lone test of a column: the row of each entry that it accepts."""
    test, intervals = _lone_test(start_of(program))
    column = _column_at(test.source)
    rows, found = np.empty(_count_entries(column, intervals, test.size), np.int32), 0
    for interval in range(test.size):
        start, stop = _span(column, ahead(intervals, 2 * interval))
        for at in range(start, stop):
            rows[found] = column.sorted_rows[at]
            found += _recent_place(column, np.int64(column.sorted_rows[at])) < 0
    for at in range(column.recent):
        rows[found] = column.recent_rows[at]
        found += _is_within(column.recent_keys[at], intervals, test.size)
    return rows[:found]


@inline
def _lone_test(program: Pointer) -> tuple[Record, Pointer]:
    return _test_at(address_of(ahead(program, 1))), ahead(program, 1 + _TEST_WORDS)


@inline
def _count_entries(column: Record, intervals: Pointer, size: int) -> int:
    count = column.recent
    for interval in range(size):
        start, stop = _span(column, ahead(intervals, 2 * interval))
        count += stop - start
    return count


@inline
def _span(column: Record, interval: Pointer) -> tuple[int, int]:
    keys, count, most = column.sorted_keys, column.entries, interval[1]
    stop = count if most == ~MISSING else _count_below(keys, count, 1, most + 1)
    return _count_below(keys, stop, 1, interval[0]), stop


@kernel
def set_bits(program: Program, count: int) -> RowList:
    """For a lone test of a bitmap: its set bits below `count`."""
    test, _ = _lone_test(start_of(program))
    size, ones = min(test.size, (count + 7) >> 3), 0
    words = size >> 3
    for word in range(words):
        ones += count_bits(_word(test.flags, word))
    rows, found = np.empty(ones + 64, np.int32), 0
    for word in range(words):
        bits = _word(test.flags, word)
        while bits:
            rows[found], found = 64 * word + lowest_bit(bits), found + 1
            bits &= bits - 1
    for row in range(64 * words, 8 * size):
        rows[found] = row
        found += test.flags[row >> 3] >> (row & 7) & 1
    while found and rows[found - 1] >= count:
        found -= 1
    return rows[:found]


@inline
def _word(flags: Pointer, word: int) -> int:
    """Eight bytes at any alignment, the first one lowest."""
    return total(reinterpret(load(flags, 8 * word, 8), np.int64))
