"""Links that real queries teach: from rows that a short walk found to those that it missed.

Queries unlike the data have neighbours in several places, which the same words will want again.
Only links between stored rows are kept, and only in free slots, so no other search loses one.
"""

import numpy as np
from numpy.typing import NDArray

from sid_index.core.probation import deep_plan
from sid_index.core.state import State
from sid_index.graph.building import slices_of
from sid_index.graph.linking import force_links
from sid_index.search.effort import Effort
from sid_index.search.steps import SETTLED
from sid_index.search.vectors import Floats
from sid_index.search.walk import Walk

FOR_TUNING = 1000  # queries that teach no links, so that they still show the effort that is needed

_NEIGHBOURS, _SHORT_WALK = 20, Effort.fixed(1.05, margin=0.05)


def add_shortcuts(state: State, queries: Floats) -> None:
    """In place, under the writer's lock."""
    if (graph := state.graph) is None or state.live_count <= _NEIGHBOURS:
        return
    deep = deep_plan(state, _NEIGHBOURS, state.settings.recall)
    short = Walk(graph, _NEIGHBOURS, _SHORT_WALK, state.live, state.eligible, budget=2000)
    is_node = np.zeros(len(state.labels) + 1, np.bool_)  # the last stands for the padding
    is_node[state.nodes] = True
    node_of = np.append(state.representatives, np.int32(-1))
    for part in slices_of(queries, state.vectors):
        wanted, found = (node_of[each.run(queries[part]).rows] for each in (deep, short))
        asker, rank = np.nonzero((wanted[:, :, None] != found[:, None]).all(axis=2))
        targets, offered = wanted[asker, rank], found[asker, :SETTLED]
        sources = _nearest_with_room(state, targets, offered)
        linked = is_node[sources] & is_node[targets]
        edges = np.stack([sources, targets])[:, linked]
        sources, targets = np.unique(np.hstack([edges, edges[::-1]]), axis=1)
        new = (graph.links[sources] != targets[:, None]).all(axis=1)
        force_links(graph.links, sources[new], targets[new], most_evicted=0)


def _nearest_with_room(
    state: State, targets: NDArray[np.int32], offered: NDArray[np.int32]
) -> NDArray[np.int32]:
    assert state.graph is not None
    squares = np.empty(offered.shape, np.float32)
    for part in slices_of(targets, state.vectors):
        points = state.vectors.take(targets[part])
        for column, rows in enumerate(offered[part].T):
            gaps = state.vectors.take(rows) - points
            squares[part, column] = np.vecdot(gaps, gaps)
    squares[state.graph.links[offered, -1] >= 0] = np.inf
    return offered[np.arange(len(offered)), squares.argmin(axis=1)]
