"""Searching among the rows that pass a filter, or that are not removed.

The host fetches ever more of the nearest of all rows, until k of them pass. Those are then the
nearest that pass, wherever the filter's rows lie. Where that takes longer, they are scanned.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.table import Attributes
from sid_index.attributes.where import condition_of
from sid_index.filters.filtering import Selection, allowed_rows
from sid_index.hosts.contents import Labels
from sid_index.hosts.steered import Mask
from sid_index.search.vectors import Floats, Rows
from sid_index.steering.notes import NOTES, add_notes
from sid_index.steering.rounds import ROUND_THEN_SCAN, SECOND_ROUND, Answer, Rounds, scanned
from sid_index.steering.scanning import Scan, scan_time
from sid_index.steering.state import SteeredState

RoundsFor = Callable[[int, float], Rounds | None]  # by k, and by what divides the allowed misses

_SPREAD = np.arange(1, 257) * (math.sqrt(5) - 1) / 2 % 1  # even, and without a period
_GROWTH = 3


class _Rows(NamedTuple):
    labels: Labels
    live: Mask | None
    attributes: Attributes


class Passing:
    """The live rows of a state that pass a filter, if there is one."""

    def __init__(self, state: SteeredState, only: Selection | None) -> None:
        self._state, self._only = state, only
        self.is_filter = only is not None
        where = None if only is None else only.where
        self._condition = None if where is None else condition_of(where, state.attributes)

    def admits(self, rows: Rows) -> Mask:
        passes = self._state.are_live(rows)
        if self._condition is not None:
            passes &= self._condition.admits(rows)
        if self._only is not None and self._only.on_labels is not None:
            passes[passes] = self._only.admits(self._state.row_labels.take(rows[passes]))
        return passes

    @cached_property
    def share(self) -> float:
        """Of all rows, live or not. For a filter it is estimated."""
        state = self._state
        if self._only is None or state.count == 0:
            return state.live_count / max(state.count, 1)
        return float(self.admits((_SPREAD * state.count).astype(np.int64)).mean())

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        state = self._state
        if self._only is None:
            return state.live_rows()
        if self._condition is not None:
            rows = np.sort(self._condition.rows(state.count)).astype(np.int64)
            return rows[self.admits(rows)]
        every = _Rows(state.row_labels.all(), state.live, state.attributes)
        return np.flatnonzero(allowed_rows(every, self._only))

    def within(self, k: int, spare: bool = False) -> int:
        """At most as many as pass, or one fewer if one must be spared."""
        count = len(self.rows) if self.is_filter else self._state.live_count
        if count <= spare:
            way_out = (
                "Use a filter that more rows pass." if self.is_filter else "Add vectors first."
            )
            raise ValueError(f"The index holds no neighbours to measure. {way_out}")
        return min(k, count - spare)

    def scan(self) -> Scan:
        return Scan(self._state) if self._only is None else Scan.among(self._state, self.rows)


def search_among(
    state: SteeredState, rounds_for: RoundsFor, queries: Floats, k: int, passing: Passing
) -> Answer:
    count, share = len(queries), passing.share
    rows, costs = np.empty((count, k), np.int64), np.empty((count, k), np.float32)
    notes, paths = np.zeros((count, NOTES), np.float32), np.zeros(count, np.uint8)
    unusual, open_, unsafe = np.zeros(count, np.bool_), np.arange(count), []
    affordable, has_fetched = scan_time(state, max(share, 1 / len(_SPREAD)) * state.count), False
    for depth in _depths(k, share):
        # Misses fall on the far rows, which pass more often if the filter avoids the query's topic.
        rounds = rounds_for(depth, max(depth * share / k, 2 - share))
        if len(open_) == 0 or rounds is None or (affordable := affordable - rounds.time) < 0:
            break
        fetched = rounds.run(queries[open_])
        is_sound = np.ones(len(open_), np.bool_)
        if fetched.paths is not None and fetched.unusual is not None:
            is_sound = fetched.paths != ROUND_THEN_SCAN
            paths[open_], unusual[open_] = fetched.paths, fetched.unusual
        if has_fetched:
            paths[open_] = SECOND_ROUND
        passes = np.zeros(fetched.rows.shape, np.bool_)
        passes[is_sound] = passing.admits(fetched.rows[is_sound].ravel()).reshape(-1, depth)
        ranks = passes.cumsum(axis=1)
        done = ranks[:, -1] >= k
        passes &= (ranks <= k) & done[:, None]
        rows[open_[done]] = fetched.rows[passes].reshape(-1, k)
        costs[open_[done]] = fetched.costs[passes].reshape(-1, k)
        add_notes(notes, open_, fetched.notes)
        unsafe.append(open_[~is_sound])
        open_, has_fetched = open_[is_sound & ~done], True
    if not has_fetched:
        return scanned(passing.scan(), queries, k)
    if len(rest := np.concatenate([open_, *unsafe])):
        rows[rest], costs[rest] = passing.scan().search(queries[rest], k)
        paths[rest] = ROUND_THEN_SCAN
    return Answer(rows, costs, notes, paths, unusual)


def _depths(k: int, share: float) -> list[int]:
    """A shallow fetch comes first, since filters often follow the query's topic."""
    spare = 2 * math.sqrt(k * (1 - share))  # two standard deviations of the number that pass
    likely = math.ceil((k + spare) / max(share, 1 / len(_SPREAD)))
    return [3 * k] * (likely > 8 * k) + [likely * _GROWTH**step for step in range(8)]
