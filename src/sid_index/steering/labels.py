"""The labels of rows, in as few bytes as they allow: none if each is its row's number."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Labels
from sid_index.kernels.memory import extended
from sid_index.search.vectors import Rows

Places = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class RowLabels:
    """The labels at the last fit, and those of the rows added since."""

    fitted: int
    earlier: NDArray[Any] | None  # None where each is its row's number
    later: Labels = field(default_factory=lambda: np.empty(0, np.int64))
    are_rows: bool = False
    # Shared with every successor, and filled when it is first needed.
    lookups: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, labels: NDArray[Any]) -> "RowLabels":
        count = len(labels)
        if count == 0 or (labels[0] == 0 and labels[-1] == count - 1 and _rise(labels)):
            return cls(count, None, are_rows=True)
        is_narrow = labels.min() >= 0 and labels.max() < 2**32
        return cls(count, labels.astype(np.uint32 if is_narrow else np.int64, copy=False))

    def __len__(self) -> int:
        return self.fitted + len(self.later)

    @property
    def nbytes(self) -> int:
        return self.later.nbytes + (0 if self.earlier is None else self.earlier.nbytes)

    def all(self) -> Labels:
        earlier = np.arange(self.fitted) if self.earlier is None else self.earlier
        return np.concatenate([earlier, self.later], dtype=np.int64)

    def take(self, rows: Rows) -> Labels:
        """The row -1 has the label -1."""
        if self.are_rows:
            return rows.astype(np.int64, copy=False)
        held = rows if self.earlier is None else self.earlier.take(rows, mode="clip")
        labels = held.astype(np.int64)
        if len(self.later):
            is_later = rows >= self.fitted
            labels[is_later] = self.later[rows[is_later] - self.fitted]
        labels[rows < 0] = -1
        return labels

    def followed_by(self, labels: Labels) -> "RowLabels":
        are_rows = self.are_rows and np.array_equal(labels, len(self) + np.arange(len(labels)))
        later = extended(self.later, labels)
        return RowLabels(self.fitted, self.earlier, later, are_rows, self.lookups)

    def find(self, wanted: Labels) -> tuple[Places, Places]:
        """Every row that has one of the labels, after its place among them, oldest first."""
        if self.earlier is None:
            limit = len(self) if self.are_rows else self.fitted
            places = np.flatnonzero((wanted >= 0) & (wanted < limit))
            rows = wanted[places]
        else:
            places, rows = self._among_earlier(self.earlier, wanted)
        if self.are_rows or len(self.later) == 0:
            return places, rows
        more_places, more_rows = self._among_later(wanted)
        places = np.concatenate([places, more_places])
        order = np.argsort(places, kind="stable")
        return places[order], np.concatenate([rows, self.fitted + more_rows])[order]

    def _among_earlier(self, earlier: NDArray[Any], wanted: Labels) -> tuple[Places, Places]:
        """By bisection, since a hash table would take a third as much as the host itself."""
        if "order" not in self.lookups:
            in_order = bool((earlier[1:] >= earlier[:-1]).all())
            self.lookups["order"] = None if in_order else np.argsort(earlier, kind="stable")
        order, narrowed = self.lookups["order"], wanted.astype(earlier.dtype)
        first = earlier.searchsorted(narrowed, "left", order)
        counts = (earlier.searchsorted(narrowed, "right", order) - first) * (narrowed == wanted)
        places = np.arange(len(wanted)).repeat(counts)
        ranks = np.arange(len(places)) + (first + counts - counts.cumsum())[places]
        return places, ranks if order is None else order[ranks]

    def _among_later(self, wanted: Labels) -> tuple[Places, Places]:
        # Threads may do this together: each step is atomic, and harmless if repeated.
        rows_of, known = self.lookups.setdefault("rows", {}), self.lookups.get("known", 0)
        for row, label in enumerate(self.later[known:].tolist(), known):
            rows_of.setdefault(label, set()).add(row)
        self.lookups["known"] = max(known, len(self.later))
        matches = [
            (place, row)
            for place, label in enumerate(wanted.tolist())
            for row in sorted(rows_of.get(label, ()))
            if row < len(self.later)
        ]
        places, rows = np.array(matches, np.int64).reshape(-1, 2).T
        return places, rows


def _rise(labels: NDArray[Any]) -> bool:
    return bool((labels[1:] > labels[:-1]).all())
