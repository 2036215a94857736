"""Filters as kernels read them: a program of tests, each of which names the next one to run.

A program is an int64 array. It starts with the place of its first test (or else a verdict), and a
flag that says whether it calls Python.
"""

import math
from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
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
    recast,
    start_of,
)
from sid_index.kernels.simd import count_bits, load, lowest_bit, reinterpret, total
from sid_index.kernels.structs import Record, StructType
from sid_index.search.python_calls import acquire_gil, release_gil, truth_of_call

Program = NDArray[np.int64]
RowList = NDArray[np.int32]

ACCEPT, REJECT = -1, -2
HEADER_WORDS = 2
IN_COLUMN, IN_MASK, IN_LIST, IN_BITMAP, IN_RANGE, CALL, CALL_UNSIGNED, _FAILED = range(8)
MISSING = -(1 << 63)  # the key of a row without a value; no interval holds it
ALL_LIVE = np.empty(0, np.bool_)  # stands for a mask of the live rows
HINT_BITS = 1 << 16

# By kind: `data` is a column, a mask, ascending rows, a bitmap, the least label or a function, and
# `size` counts intervals, rows or bytes, or is the greatest label or a list for the function's
# exceptions. A column's test is followed by its ascending intervals (least, most).
_TEST = StructType(
    "Test",
    kind=INT,
    on_true=INT,
    on_false=INT,
    data=INT,
    size=INT,
    labels=INT64S,  # unset if they are the row numbers
    live=BYTES,  # if set, the labels of other rows are never looked up
)
_test_at = _TEST.view
_TEST_WORDS = _TEST.size // 8

# Entries sorted by key, the same by row, and the entries of the rows that have changed since.
MERGED = StructType(
    "Merged",
    entries=INT,
    sorted_keys=INT64S,
    sorted_rows=INT32S,
    row_count=INT,
    starts=INT64S,  # where each row's keys start; unset if each has one
    keys=INT64S,
)
_merged_at = MERGED.view
COLUMN = StructType(
    "Column",
    merged=INT,
    recent=INT,
    recent_rows=INT32S,
    recent_keys=INT64S,
    hints=BYTES,  # bit (row mod HINT_BITS) is set for each recent row
)
_column_at = COLUMN.view

_LOOKAHEAD = 32  # rows whose keys are on their way from memory
_SAMPLES, _ENOUGH_PASSED = 256, 24
_GOLDEN = round((math.sqrt(5) - 1) / 2 * (1 << 32))  # its multiples spread evenly, with no period


@intrinsic
def _bytes_at(_: Any, address: Any) -> Any:
    return BYTES(INT), lambda _, builder, __, args: builder.inttoptr(args[0], cgutils.voidptr_t)


@inline
def passes(program: Pointer, row: int) -> bool:
    at = program[0]
    while at >= 0:
        test = _test_at(address_of(ahead(program, at)))
        holds = _holds(test, ahead(program, at + _TEST_WORDS), np.int64(row))
        at = test.on_true if holds else test.on_false
    return at == ACCEPT


@inline
def lock_if_needed(program: Pointer) -> int:
    """Take the GIL once, for many `passes`. Taken for each call, it would wait on other threads."""
    return acquire_gil() if program[1] else -1


@inline
def unlock(held: int) -> None:
    if held >= 0:
        release_gil(held)


@inline
def _holds(test: Record, intervals: Pointer, row: int) -> bool:
    if test.kind == IN_COLUMN:
        return _has_key(_column_at(test.data), row, intervals, test.size)
    if test.kind == IN_MASK:
        return _bytes_at(test.data)[row] != 0
    if test.kind == IN_LIST:
        return _place_in(recast(_bytes_at(test.data), np.int32), test.size, row) >= 0
    if is_set(test.live) and not test.live[row]:
        return False
    label = test.labels[row] if is_set(test.labels) else row
    if test.kind == IN_BITMAP:
        return _has_bit(_bytes_at(test.data), test.size, label)
    if test.kind == IN_RANGE:
        return (test.data <= label) & (label <= test.size)
    return test.kind != _FAILED and _is_admitted(test, label)


@inline
def _has_bit(bitmap: Pointer, size: int, bit: int) -> bool:
    return 0 <= bit >> 3 < size and bitmap[bit >> 3] >> (bit & 7) & 1 != 0


@inline
def _is_admitted(test: Record, label: int) -> bool:
    held = acquire_gil()
    truth = truth_of_call(test.data, label, np.int64(test.kind == CALL_UNSIGNED), test.size)
    release_gil(held)
    if truth < 0:
        test.kind = _FAILED
    return truth > 0


@inline
def _has_key(column: Record, row: int, intervals: Pointer, size: int) -> bool:
    at = _recent_place(column, row)
    if at >= 0:
        while at < column.recent and column.recent_rows[at] == row:
            if _is_within(column.recent_keys[at], intervals, size):
                return True
            at += 1
        return False
    merged = _merged_at(column.merged)
    if row >= merged.row_count:
        return False
    if not is_set(merged.starts):
        return _is_within(merged.keys[row], intervals, size)
    at = merged.starts[row]
    while at < merged.starts[row + 1] and not _is_within(merged.keys[at], intervals, size):
        at += 1
    return at < merged.starts[row + 1]


@inline
def _recent_place(column: Record, row: int) -> int:
    """The first of the row's recent entries, or -1."""
    if not _is_hinted(column.hints, row):
        return -1
    return _place_in(column.recent_rows, column.recent, row)


@inline
def _is_hinted(hints: Pointer, row: int) -> bool:
    return hints[(row & (HINT_BITS - 1)) >> 3] >> (row & 7) & 1 != 0


@kernel
def hints_of(recent_rows: RowList) -> NDArray[np.uint8]:
    hints = np.empty(HINT_BITS // 8, np.uint8)
    for at in range(len(hints)):
        hints[at] = 0
    for row in recent_rows:
        hints[(row & (HINT_BITS - 1)) >> 3] |= 1 << (row & 7)
    return hints


@inline
def _place_in(rows: Pointer, count: int, row: int) -> int:
    at = _count_below(rows, count, 1, row)
    return at if at < count and rows[at] == row else -1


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


@inline
def sampled_row(step: int, count: int) -> int:
    return (step * _GOLDEN & 0xFFFFFFFF) * count >> 32


@kernel
def sampled_share(program: Program, count: int, live: NDArray[np.bool_]) -> float:
    """The share that pass and are live, among a fixed sample of the rows."""
    held, passed, tested = lock_if_needed(start_of(program)), 0, 0
    while tested < min(_SAMPLES, count) and passed < _ENOUGH_PASSED:
        tested += 1
        row = sampled_row(tested, count)
        passed += passes(start_of(program), row) and (len(live) == 0 or bool(live[row]))
    unlock(held)
    return passed / max(tested, 1)


@kernel
def flags_of(program: Program, rows: RowList) -> NDArray[np.bool_]:
    """Which of the rows pass. The padding -1 does not."""
    flags = np.empty(len(rows), np.bool_)
    held = lock_if_needed(start_of(program))
    for at in range(len(rows)):
        flags[at] = rows[at] >= 0 and passes(start_of(program), rows[at])
    unlock(held)
    return flags


@kernel
def matching_among(program: Program, rows: RowList) -> RowList:
    """For a lone test of a column: those of the rows that it accepts."""
    test, intervals = _lone_test(start_of(program))
    column, given, size = _column_at(test.data), start_of(rows), test.size
    merged = _merged_at(column.merged)
    keys, hints, least, most = merged.keys, column.hints, intervals[0], intervals[1]
    plain_rows = merged.row_count if size == 1 and not is_set(merged.starts) else 0
    kept, found = np.empty(len(rows), np.int32), 0
    out = start_of(kept)
    for at in range(len(rows)):
        prefetch(ahead(keys, given[min(at + _LOOKAHEAD, len(rows) - 1)]))
        out[found] = row = np.int64(given[at])
        if row < plain_rows and not _is_hinted(hints, row):
            found += (least <= keys[row]) & (keys[row] <= most)
        else:
            found += _has_key(column, row, intervals, size)
    return kept[:found]


@kernel
def count_entries(program: Program) -> int:
    """For a lone test of a column: at least as many as `matching_entries` gives."""
    test, intervals = _lone_test(start_of(program))
    return _count_entries(_column_at(test.data), intervals, test.size)


@kernel
def matching_entries(program: Program) -> RowList:
    """For a lone test of a column: the row of each entry that it accepts."""
    test, intervals = _lone_test(start_of(program))
    column = _column_at(test.data)
    rows, found = np.empty(_count_entries(column, intervals, test.size), np.int32), 0
    out, listed, hints = start_of(rows), _merged_at(column.merged).sorted_rows, column.hints
    for interval in range(test.size):
        start, stop = _span(column, ahead(intervals, 2 * interval))
        for at in range(start, stop):
            out[found] = row = np.int64(listed[at])
            found += 1
            if _is_hinted(hints, row):
                found -= _recent_place(column, row) >= 0
    for at in range(column.recent):
        rows[found] = column.recent_rows[at]
        found += _is_within(column.recent_keys[at], intervals, test.size)
    return rows[:found]


@inline
def _lone_test(program: Pointer) -> tuple[Record, Pointer]:
    test = ahead(program, HEADER_WORDS)
    return _test_at(address_of(test)), ahead(test, _TEST_WORDS)


@inline
def _count_entries(column: Record, intervals: Pointer, size: int) -> int:
    count = column.recent
    for interval in range(size):
        start, stop = _span(column, ahead(intervals, 2 * interval))
        count += stop - start
    return count


@inline
def _span(column: Record, interval: Pointer) -> tuple[int, int]:
    merged = _merged_at(column.merged)
    keys, count, most = merged.sorted_keys, merged.entries, interval[1]
    stop = count if most == ~MISSING else _count_below(keys, count, 1, most + 1)
    return _count_below(keys, stop, 1, interval[0]), stop


@kernel
def matching_labels(program: Program, count: int) -> RowList:
    """For a lone test of a range or a bitmap: the rows that it accepts, by a pass over labels."""
    test, _ = _lone_test(start_of(program))
    labels, live, data, size = test.labels, test.live, test.data, test.size
    rows, found, is_range = np.empty(count, np.int32), 0, test.kind == IN_RANGE
    for row in range(count):
        if not is_set(live) or live[row]:
            label, rows[found] = labels[row], row
            if is_range:
                found += (data <= label) & (label <= size)
            else:
                found += _has_bit(_bytes_at(data), size, label)
    return rows[:found]


@kernel
def set_bits(program: Program, count: int) -> RowList:
    """The same for a bitmap, where labels are row numbers. It reads no byte past a live row's."""
    test, _ = _lone_test(start_of(program))
    bitmap, live = _bytes_at(test.data), test.live
    while is_set(live) and count and not live[count - 1]:
        count -= 1
    words, ones = min(test.size >> 3, count >> 6), 0
    for word in range(words):
        ones += count_bits(_word(bitmap, word))
    rows, found = np.empty(ones + 64, np.int32), 0
    for word in range(words):
        bits = _word(bitmap, word) if found < ones else 0  # another thread may be setting bits
        while bits:
            rows[found] = row = 64 * word + lowest_bit(bits)
            found, bits = found + (not is_set(live) or live[row] != 0), bits & (bits - 1)
    found = min(found, ones)
    for row in range(64 * words, min(64 * words + 64, count)):
        rows[found] = row
        found += (not is_set(live) or live[row] != 0) and _has_bit(bitmap, test.size, row)
    return rows[:found]


@inline
def _word(bitmap: Pointer, word: int) -> int:
    """Eight bytes at any alignment, the first one lowest."""
    return total(reinterpret(load(bitmap, 8 * word, 8), np.int64))


@kernel
def distinct_rows(rows: RowList, count: int) -> RowList:
    """Ascending, by way of a bit for each of the `count` rows of the index."""
    words, distinct = np.empty((count + 63) >> 6, np.int64), np.empty(len(rows), np.int32)
    for word in range(len(words)):
        words[word] = 0
    for row in rows:
        start_of(words)[row >> 6] |= 1 << (row & 63)
    found = 0
    for word in range(len(words)):
        bits = words[word]
        while bits:
            start_of(distinct)[found] = 64 * word + lowest_bit(bits)
            found, bits = found + 1, bits & (bits - 1)
    return distinct[:found]
