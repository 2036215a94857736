"""A shard's live rows, with the copies of a vector counted as one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.core.state import State
from sid_index.neighbours.walking import Neighbours, neighbours_of
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.vectors import Floats
from sid_index.search.walk import Effort, Walk

_EFFORT, _BUDGET = Effort.fixed(1.05), 2000


@dataclass(frozen=True, eq=False)
class Distinct:
    """Shards name a row to each other by its place among the live rows, which a refit keeps."""

    state: State
    representatives: NDArray[np.int32]  # the rows that stand for a live vector
    copies: NDArray[Any]  # per row, the live rows that it stands for
    places: NDArray[np.int32]  # per row, the place of the first of those

    @classmethod
    def of(cls, state: State) -> "Distinct":
        """From a settled state. The arrays have one more entry, which a row of -1 reads."""
        representatives, size = (
            state.representatives[state.live_in_order],
            len(state.representatives) + 1,
        )
        copies, places = np.bincount(representatives, minlength=size), np.full(size, -1, np.int32)
        places[representatives[::-1]] = np.arange(len(representatives))[::-1]
        return cls(state, np.flatnonzero(copies).astype(np.int32), copies, places)

    def vectors_at(self, places: Any) -> Floats:
        return self.state.vectors.take(self.state.live_in_order[places])

    def neighbours(self, points: Floats, k: int) -> Neighbours:
        """Places and Euclidean distances (m, k), padded with -1 and inf."""
        state, walk = self.state, None
        if state.graph is not None and len(self.representatives) > len(state.nodes) / 2:
            graph = replace(state.graph, vectors=state.vectors, form=EUCLIDEAN, duplicates=None)
            allowed = None if state.live is None else self.copies[:-1] > 0
            walk = Walk(graph, k, _EFFORT, allowed, budget=_BUDGET)
        rows, radii = neighbours_of(state.vectors, self.representatives, k, walk, points)
        return self.places[rows], radii
