"""Conditions on the labels of rows: a range, a bitmap, a function, or a set that is remembered."""

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from sid_index.core.journal import Journal, Origin
from sid_index.hosts.contents import Labels
from sid_index.search import row_tests
from sid_index.search.conditions import Condition, InRows, Mask, Test, rows_in
from sid_index.search.row_tests import RowList

Admits = Callable[[Labels], Mask]


class Labelled(Protocol):
    """Rows as filters on labels see them."""

    @property
    def labels(self) -> Labels: ...

    @property
    def live(self) -> Mask | None:
        """None if all are."""

    @property
    def labels_are_rows(self) -> bool: ...

    @property
    def journal(self) -> Journal | None:
        """None if nothing should be remembered about these rows."""


class BareLabels(NamedTuple):
    labels: Labels
    live: Mask | None = None
    labels_are_rows: bool = False
    journal: None = None


class _LabelTest(Test):
    """It rejects rows that are not live without a look at their labels, which may be unsafe."""

    def __init__(self, kind: int, data: int, size: int, held: Any, source: Labelled) -> None:
        labels = 0 if source.labels_are_rows else source.labels.ctypes.data
        live = 0 if source.live is None else source.live.ctypes.data
        super().__init__(kind, (data, size, labels, live), held)
        self._source = source


class InRange(_LabelTest):
    def __init__(self, least: int, most: int, source: Labelled) -> None:
        super().__init__(row_tests.IN_RANGE, least, most, None, source)
        self._least, self._most = least, most

    def listing_cost(self) -> float:
        return self._most - self._least + 1 if self._source.labels_are_rows else math.inf

    def rows(self, count: int) -> RowList:
        if not self._source.labels_are_rows:
            return row_tests.matching_labels(self.program, count)
        start, stop = (min(max(end, 0), count) for end in (self._least, self._most + 1))
        rows = np.arange(start, stop, dtype=np.int32)
        return rows if self._source.live is None else self.among(rows)


class InBitmap(_LabelTest):
    """Its memory is read in place, and only where a live label points: `size` may be too large."""

    def __init__(self, address: int, size: int, owner: Any, source: Labelled) -> None:
        super().__init__(row_tests.IN_BITMAP, address, size, owner, source)

    def listing_cost(self) -> float:
        return len(self._source.labels) / (8 if self._source.labels_are_rows else 1)

    def rows(self, count: int) -> RowList:
        listing = row_tests.set_bits if self._source.labels_are_rows else row_tests.matching_labels
        return listing(self.program, count)


class Calling(_LabelTest):
    """Kernels call a function of one label. `at_once` is a quicker way to ask about many."""

    def __init__(
        self,
        function: Callable[[int], Any],
        source: Labelled,
        at_once: Admits | None = None,
        is_costly: bool = True,
        unsigned: bool = False,
    ) -> None:
        self.failures, self.is_costly = ([],), is_costly
        kind = row_tests.CALL_UNSIGNED if unsigned else row_tests.CALL
        super().__init__(kind, id(function), id(self.failures[0]), function, source)
        self._at_once = at_once

    def rows(self, count: int) -> RowList:
        live = self._source.live
        return self.among(np.arange(count, dtype=np.int32) if live is None else rows_in(live))

    def among(self, rows: RowList) -> RowList:
        if self._at_once is None:
            return super().among(rows)
        if self._source.live is not None:
            rows = rows[self._source.live[rows]]
        return rows[self._at_once(self._source.labels[rows])]


class _Known(NamedTuple):
    noted: int  # entries of the journal that it has taken in
    condition: InRows


class LabelSet:
    """A fixed set of labels. It remembers their rows in each index, and follows its changes."""

    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[Origin, _Known] = weakref.WeakKeyDictionary()

    def condition(self, source: Labelled, admits: Admits) -> Condition:
        """It may pass rows that are not live."""
        journal, labels = source.journal, source.labels
        if journal is None:
            return InRows(rows_in(admits(labels)))
        known, noted = self._known.get(journal.origin), len(journal.rows)
        if known is not None and known.noted == noted:
            return known.condition
        if known is None or known.noted > noted:  # or another thread has seen a later state
            condition = InRows(rows_in(admits(labels)))
        else:
            changed = np.unique(journal.rows[known.noted :])
            condition = _corrected(known.condition, changed, admits(labels[changed]))
        self._known[journal.origin] = _Known(noted, condition)
        return condition


def _corrected(condition: InRows, changed: RowList, passes: Mask) -> InRows:
    rows = condition.listed
    places = rows.searchsorted(changed)
    passed = places < rows.searchsorted(changed, "right")
    if (passed == passes).all():
        return condition
    rows, gained = np.delete(rows, places[passed & ~passes]), changed[passes & ~passed]
    return InRows(np.insert(rows, rows.searchsorted(gained), gained))
