"""The live points of a state, numbered from 0, for reports and for estimates."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.traffic import FEWEST_TO_JUDGE
from sid_index.core.searching import Searcher
from sid_index.core.state import State
from sid_index.hosts.contents import Labels
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors

Places = NDArray[np.int64]


class LivePoints:
    """See `engines.protocol.Points`. The state is settled."""

    def __init__(self, searcher: Searcher, state: State) -> None:
        self._searcher, self._state, self._rows = (
            searcher,
            state,
            state.live_in_order,
        )
        self._trusted: bool | None = None

    @property
    def labels(self) -> Labels:
        return self._state.labels[self._rows]

    @property
    def structural_id(self) -> Floats:
        return self._state.structural_id[self._rows]

    @property
    def partitions(self) -> NDArray[np.int64]:
        return self._state.partitions[self._rows]

    def take(self, places: Places) -> Floats:
        return self._state.vectors.take(self._rows[places])

    def vectors(self) -> Vectors:
        vectors, in_order = self._state.vectors, self._state.arrivals is None
        return (
            vectors if in_order and len(self._rows) == len(vectors) else vectors.subset(self._rows)
        )

    def search(self, queries: Floats, k: int, recall: float, own: Places | None = None) -> Found:
        plan = self._searcher.plan(self._state, k, recall, trusted=self._trusts(queries, own))
        found = (
            plan.run(queries) if own is None else plan.run(queries, self._rows[own].astype("i4"))
        )
        return self._places[found.rows], found.costs

    def _trusts(self, queries: Floats, own: Places | None) -> bool:
        """Outside queries are judged once, so that later searches can be timed."""
        if own is not None:
            return self._searcher.trusts(self._state, None)
        if self._trusted is None and len(queries) >= FEWEST_TO_JUDGE:
            self._trusted = self._searcher.trusts(self._state, queries)
        return bool(self._trusted)

    @cached_property
    def _places(self) -> Places:
        places = np.full(len(self._state.labels) + 1, -1)  # the last stands for the padding
        places[self._rows] = np.arange(len(self._rows))
        return places
