"""A shard's live rows, with each group of equal rows and near copies counted as one point."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.core.state import State
from sid_index.neighbours.knn import Neighbours, knn
from sid_index.search.effort import Effort
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.vectors import Floats
from sid_index.search.walk import Walk

_EFFORT, _BUDGET = Effort.fixed(1.05), 2000


@dataclass(frozen=True, eq=False)
class Distinct:
    """A group lies at its node's vector, and is named by the place of its oldest live row."""

    state: State
    nodes: NDArray[np.int32]  # of the groups that have a live row
    places: NDArray[np.int32]  # per row, the place of the group whose node it is, or -1

    @classmethod
    def of(cls, state: State) -> "Distinct":
        """From a settled state. `places` has one more entry, which a row of -1 reads."""
        nodes, firsts = np.unique(state.representatives[state.live_in_order], return_index=True)
        places = np.full(len(state.representatives) + 1, -1, np.int32)
        places[nodes] = firsts
        return cls(state, nodes.astype(np.int32), places)

    def vectors_at(self, places: Any) -> Floats:
        """Of the nodes of these rows' groups."""
        state = self.state
        return state.vectors.take(state.representatives[state.live_in_order[places]])

    def neighbours(self, points: Floats, k: int) -> Neighbours:
        """Places and Euclidean distances (m, k) of the groups other than each point's own."""
        state, walk, copy_radius = self.state, None, 0.0
        if state.graph is not None:
            copy_radius = state.graph.copy_radius
            if len(self.nodes) > len(state.nodes) / 2:
                ungrouped: dict[str, Any] = {"duplicates": None, "spreads": None}
                graph = replace(state.graph, vectors=state.vectors, form=EUCLIDEAN, **ungrouped)
                allowed = None if state.live is None else self.places[:-1] >= 0
                walk = Walk(graph, k + 1, _EFFORT, allowed, budget=_BUDGET)
        rows, radii = knn(state.vectors, self.nodes, k + 1, points, walk=walk)
        is_own = radii[:, :1] <= copy_radius
        rows, radii = (np.where(is_own, each[:, 1:], each[:, :-1]) for each in (rows, radii))
        return self.places[rows], radii
