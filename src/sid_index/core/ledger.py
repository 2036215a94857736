"""What only the writer knows of the rows: their roles in the graph, and which slots are free.

A removed row waits until no reader holds a state that had it. Then a sweep replaces the links to
it, and its slot takes a new row. The ledger changes in place, so it serves only the state of its
latest epoch. After a change that was cut short, a new one is derived from the state.
"""

import weakref
from array import array
from collections import OrderedDict, deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.roles import LEAVING, NODE, UNLINKED, WAYPOINT, Roles
from sid_index.kernels.memory import aligned_copy, extended

Rows = NDArray[np.int64]

NO_ROWS: Rows = np.empty(0, np.int64)


class Epoch:
    """States hold their epoch, which holds the next. So none ends before all earlier ones have."""

    next: "Epoch | None" = None
    replaced: Rows = NO_ROWS  # the rows that the change which began it gave a successor


class Ledger:
    def __init__(self, epoch: Epoch, roles: Roles, removed: Rows, hidden: Rows) -> None:
        self.epoch = epoch
        self.roles: Roles = aligned_copy(roles, 2 * len(roles))
        self.is_node: NDArray[np.bool_] = aligned_copy(roles == NODE, 2 * len(roles))
        # Per row, how many of its neighbours have come or gone since it chose its links.
        self.wear: NDArray[np.uint8] = aligned_copy(np.zeros_like(roles), 2 * len(roles))
        self.nodes = int(np.count_nonzero(self.is_node))
        self.hidden = OrderedDict.fromkeys(hidden.tolist())  # longest hidden first
        self.leaving, self.swept = NO_ROWS, 0  # the present sweep's rows, and how far it has come
        self.unmeasured: list[tuple[NDArray[Any], ...]] = []  # rows, their neighbours and radii
        self.unmeasured_count = 0
        self.near_copies = 0.0  # that were linked as nodes, beyond the usual share
        self.owns_vectors = False  # whether they may be written in place
        self.walks: dict[Any, Any] = {}
        self._watched: deque[tuple[weakref.ref[Epoch], Rows]] = deque()
        self._waypoints, self._free = array("q"), array("q")
        self.watched_count = 0  # removed rows that a reader may still see
        self.retire(removed, epoch)

    @property
    def free_count(self) -> int:
        return len(self._free)

    @property
    def waypoint_count(self) -> int:
        """Removed rows that only wait for a sweep."""
        return len(self._waypoints)

    def assign(self, rows: Any, role: int) -> None:
        self.nodes += len(rows) * (role == NODE) - int(np.count_nonzero(self.is_node[rows]))
        self.roles[rows], self.is_node[rows] = role, role == NODE

    def lengthen(self, rows: Rows) -> None:
        """Take in new, free slots."""
        self.roles = extended(self.roles, np.full(len(rows), UNLINKED, np.uint8))
        self.is_node = extended(self.is_node, np.zeros(len(rows), np.bool_))
        self.wear = extended(self.wear, np.zeros(len(rows), np.uint8))
        self._free[:0] = array("q", rows[::-1].tobytes())

    def take(self, count: int) -> Rows:
        rows = np.array(self._free[: -count - 1 : -1], np.int64)
        del self._free[-count:]
        return rows

    def retire(self, rows: Rows, last_seen: Epoch) -> None:
        if len(rows):
            self._watched.append((weakref.ref(last_seen), rows))
            self.watched_count += len(rows)

    def release(self, enough: int) -> Rows:
        """Pass on removed rows that no reader can see any more, until there are `enough`."""
        watched, parts, count = self._watched, [], 0
        while watched and count < enough and watched[0][0]() is None:
            parts.append(watched.popleft()[1])
            count += len(parts[-1])
        if count == 0:
            return NO_ROWS
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
        unlinked = self.roles[rows] == UNLINKED
        self._free.frombytes(rows[unlinked][::-1].tobytes())
        self._waypoints.frombytes(rows[~unlinked].tobytes())
        self.watched_count -= count
        return rows

    def start_sweep(self, watched_too: bool = False) -> None:
        """With `watched_too`, all removed rows leave the graph, though their slots must wait."""
        self.leaving, self.swept = np.append(self.leaving, self._waypoints).astype(np.int64), 0
        self._waypoints = array("q")
        rows = np.flatnonzero(self.roles & WAYPOINT) if watched_too else self.leaving
        self.roles[rows] |= LEAVING

    def end_sweep(self, watched_too: bool = False) -> Rows:
        """The rows that have left the graph."""
        rows = np.flatnonzero(self.roles & LEAVING) if watched_too else self.leaving
        self.roles[rows] = UNLINKED
        self._free.frombytes(np.sort(self.leaving)[::-1].tobytes())
        self.leaving = NO_ROWS
        return rows
