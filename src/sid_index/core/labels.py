"""From users' labels to rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sid_index.core.state import REMOVED, State
from sid_index.hosts.contents import Labels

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


def renumbered(state: State, by_label: bool = False) -> State:
    """With the live rows labelled from 0: in their own order, or in that of their labels."""
    labels, rows = np.full(len(state.labels), -1), state.live_rows
    if by_label:
        rows = rows[np.argsort(state.labels[rows], kind="stable")]
    labels[rows] = np.arange(len(rows))
    return replace(state, labels=labels)
