"""Neighbours of many rows at a stated recall, with no index.

Each query is compared with its nearest cells, one after another, and stored rows also try their
neighbours' neighbours. After each step a sample is checked against exact search.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sid_index.calibration.audit import recalls_of
from sid_index.calibration.bounds import lowest_bound
from sid_index.kernels.products import REGISTER
from sid_index.kernels.threads import for_chunks
from sid_index.neighbours.cells import NO_LEADERS, Cells
from sid_index.neighbours.descent import FORWARD, descend, mirror
from sid_index.neighbours.shortlists import Ids, Shortlists, encode
from sid_index.search.vectors import Floats, Vectors, block_rows

SAMPLE = 1000
_PROBES = (24, 96, 256)  # cells are ranked this far, in turn; beyond, a scan costs little more
_MIRROR_GAIN = 0.4  # the most that it is likely to be
_WANING = 0.7  # the gain of the next several probes, beside that of the last
_REPEAT_COST = 0.6  # of a later descent, which skips the links that have been joined
_FIRST_DESCENT, _NEXT_DESCENT = 0.7, 0.55  # its likely gain, and what each leaves for the next


def can_vouch_for(recall: float, k: int) -> bool:
    """Whether a sample without any miss would show this recall."""
    return _bound(np.ones(SAMPLE, np.float32), k) >= recall


class ApproximateSearch:
    """For `queries`, or else for the `rows` themselves. `asked` are their numbers, by place."""

    def __init__(
        self, vectors: Vectors, rows: Ids, k: int, queries: Floats | None, rng: np.random.Generator
    ) -> None:
        self._k, self._descends, self._probed = k, queries is None, 0
        self._cells = cells = Cells(vectors, rows, rng)
        nearest = cells.nearest(vectors, rows, 0, _PROBES[0] if queries is None else 1)
        order = np.argsort(nearest[0], kind="stable")
        self._starts = cells.starts(nearest[0])
        own_codes = stored_codes = encode(vectors, rows[order], cells.centre)
        if queries is None:
            self._askers, self.asked, self._nearest = vectors, rows[order], nearest[:, order]
        else:
            self._askers, self.asked = Vectors(queries), np.arange(len(queries), dtype=np.int32)
            self._nearest = cells.nearest(self._askers, self.asked, 0, _PROBES[0])
            own_codes = encode(self._askers, self.asked, cells.centre)
        # The spare places take the neighbours that the codes rank a little too low.
        self.lists = Shortlists(own_codes, stored_codes, max(k + 2 + k // 8, FORWARD))

    def probe(self, leaders: Ids = NO_LEADERS) -> bool:
        """Compare each query with its next cell, as `Cells.probe`. False if none is left."""
        if len(self._nearest) == 0:
            if self._probed >= min(self._cells.count, _PROBES[-1]):
                return False
            last = next(each for each in _PROBES if each > self._probed)
            self._nearest = self._cells.nearest(self._askers, self.asked, self._probed, last)
        self._cells.probe(self.lists, self._starts, self._nearest[0], leaders)
        self._nearest, self._probed = self._nearest[1:], self._probed + 1
        return True

    def reach(
        self, recall: float, places: Ids, exact: Floats, budget: float = math.inf
    ) -> Iterator[float]:
        """Step until the queries at `places`, with these exact squares, vouch for the recall.

        It yields the recall that they vouch for after each step. It may run out of cells first,
        or of its `budget`, which is counted in probes.
        A step's gain is the fall in the logarithm of the share that may be missing.
        """
        missing = self._missing(places, exact) if self._probed else 1.0
        probe_gain, descent_gain = 1 / self._probed if self._probed else math.inf, _FIRST_DESCENT
        descent_cost = _descent_cost(self._askers.dim)
        repeat_cost = _REPEAT_COST * descent_cost
        while missing > 1 - recall and budget > 0:
            needed = math.log(missing / (1 - recall))
            useful = min(descent_gain, needed)
            descends = self._descends and useful > descent_cost * _WANING * probe_gain
            if descends:
                descend(self.lists)
            elif not self.probe():
                return
            budget -= descent_cost if descends else 1
            if descends or (self._descends and needed < _MIRROR_GAIN):
                mirror(self.lists.keys)
            before, missing = missing, self._missing(places, exact)
            gain = max(math.log(before / missing), 0)
            if descends:
                descent_gain, descent_cost = _NEXT_DESCENT * gain, repeat_cost
            else:
                probe_gain = gain if before == 1 else (probe_gain + gain) / 2
                descent_gain = min(descent_gain + gain / 2, _FIRST_DESCENT)
            yield 1 - missing

    def finish(self, ids: Ids, radii: Floats) -> None:
        """Put each query's neighbours and their true distances at its number. -1 is for none."""
        self.lists.drop_codes()
        del self._nearest

        def work(start: int, stop: int) -> None:
            found, squares = self.lists.best(np.arange(start, stop, dtype=np.int32), self._k)
            ids[self.asked[start:stop]], radii[self.asked[start:stop]] = found, np.sqrt(squares)

        for_chunks(work, len(self.asked), block_rows(32 * self._k))

    def _missing(self, places: Ids, exact: Floats) -> float:
        return 1 - _bound(recalls_of(self.lists.best(places, self._k)[1], exact), self._k)


def _descent_cost(dim: int) -> float:
    """In probes. Much of it goes on following links, whatever the dimension or the CPU."""
    return (4 + 2000 / (dim + 50)) * REGISTER / 64


def _bound(recalls: Any, k: int) -> float:
    return lowest_bound(recalls, np.zeros(len(recalls), np.int64), k)
