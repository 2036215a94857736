"""From users' labels to rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Labels
from sid_index.index.state import REMOVED, State

Places = NDArray[np.int64]

_MOST_RECENT = 1 / 8  # the share of rows that may be added before all are sorted again


class Directory:
    """The rows of each label: a sorted order for most, and a dictionary for the latest.

    It serves every state whose labels lie in the same memory, since those only ever append.
    """

    def __init__(self, labels: Labels) -> None:
        self._labels, self._known = labels, len(labels)
        in_order = (labels[1:] >= labels[:-1]).all()
        self._order = None if in_order else np.argsort(labels, kind="stable")
        self._recent: dict[int, set[int]] = {}

    def serves(self, labels: Labels) -> bool:
        ours = self._labels
        shared = labels is ours or (labels.base is not None and labels.base is ours.base)
        return shared and 0 <= len(labels) - len(ours) <= 64 + _MOST_RECENT * len(ours)

    def find(self, state: State, wanted: Labels) -> tuple[Places, Places]:
        """Every match that is not removed: its place in `wanted`, and its row."""
        places, rows = self._among_sorted(wanted)
        if len(state.labels) > len(self._labels) and (more := self._among_recent(state, wanted)):
            places, rows = np.hstack([(places, rows), np.transpose(more)])
        present = state.status[rows] != REMOVED
        return places[present], rows[present]

    def _among_sorted(self, wanted: Labels) -> tuple[Places, Places]:
        first = self._labels.searchsorted(wanted, "left", self._order)
        counts = self._labels.searchsorted(wanted, "right", self._order) - first
        places = np.arange(len(wanted)).repeat(counts)
        ranks = np.arange(len(places)) + (first + counts - counts.cumsum())[places]
        return places, ranks if self._order is None else self._order[ranks]

    def _among_recent(self, state: State, wanted: Labels) -> list[tuple[int, int]]:
        # Threads may do this together: each step is atomic, and harmless if repeated.
        count, known = len(state.labels), self._known
        for row, label in enumerate(state.labels[known:].tolist(), known):
            self._recent.setdefault(label, set()).add(row)
        self._known = max(known, count)
        return [
            (place, row)
            for place, label in enumerate(wanted.tolist())
            for row in sorted(self._recent.get(label, ()))
            if row < count
        ]


def as_labels(ids: Any, count: int | None = None) -> Labels:
    """Whole numbers as a flat int64 array. Unsigned ones keep their bits."""
    labels = np.asarray(ids)
    if labels.dtype.kind in "fO" and isinstance(ids, list | tuple) and _are_unsigned(ids):
        labels = np.array(ids, np.uint64)  # NumPy makes floats of a mix of small and huge numbers
    if labels.size and labels.dtype.kind not in "iu" and not _are_whole_floats(labels):
        raise TypeError(f"ids must be whole numbers of up to 64 bits, but are {labels.dtype}.")
    if labels.ndim > 1 or count not in (None, labels.size):
        wanted = "a flat list" if count is None else f"{count:,} numbers, one for each vector"
        raise ValueError(f"ids must be {wanted}, but have shape {labels.shape}.")
    return labels.astype(np.int64).reshape(-1)


def renumbered(state: State, by_label: bool = False) -> State:
    """With the live rows labelled from 0: in their own order, or in that of their labels."""
    labels, rows = np.full(len(state.labels), -1), state.live_rows
    if by_label:
        rows = rows[np.argsort(state.labels[rows], kind="stable")]
    labels[rows] = np.arange(len(rows))
    return replace(state, labels=labels)


def _are_unsigned(ids: Any) -> bool:
    return all(isinstance(each, int | np.integer) and 0 <= each < 2**64 for each in ids)


def _are_whole_floats(array: NDArray[Any]) -> bool:
    if array.dtype.kind != "f":
        return False
    return bool(((np.abs(array) <= np.float64(2**53)) & (array == np.rint(array))).all())
