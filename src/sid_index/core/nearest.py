"""The nearest nodes of points, among those that new links may go to."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.sampling import without_own
from sid_index.core.measuring import NEIGHBOURS
from sid_index.core.state import State
from sid_index.graph.linking import Links
from sid_index.search.effort import Effort
from sid_index.search.estimates import EUCLIDEAN, LIFTED
from sid_index.search.graph import Graph
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats
from sid_index.search.walk import NO_ROWS, Walk

Neighbours = tuple[Links, Floats]  # rows and true distances (m, k), nearest first

_BUDGET = 3000  # estimates of a walk for neighbours


class _Search(NamedTuple):
    k: int
    form: int = EUCLIDEAN
    ratio: float = 1.0


AROUND = _Search(64)  # for a new row: its neighbours, and the nodes whose neighbour it is
NEAREST = _Search(NEIGHBOURS, ratio=1.05)
BY_PRODUCT = _Search(48, LIFTED)


def neighbours_among_settled(state: State, queries: Floats) -> Neighbours:
    """Euclidean neighbours among the nodes, for a reader."""
    if state.graph is None or len(state.nodes) <= NEIGHBOURS:
        return scanned(state, state.nodes, queries, min(NEIGHBOURS, len(state.nodes)))
    is_node = np.zeros(len(state.labels), np.bool_)
    is_node[state.nodes] = True
    return _walked(state, _walk_among(state.graph, is_node, NEAREST), queries)


def nearest_nodes(
    state: State, search: _Search, points: Floats, own: NDArray[np.int32] = NO_ROWS
) -> Neighbours:
    """For the writer. A search by product gives costs in place of distances."""
    ledger, graph = state.ledger, state.graph
    assert graph is not None
    made_for, walk = ledger.walks.get(search, (None, None))
    if made_for is not graph:
        _, walk = ledger.walks[search] = graph, _walk_among(graph, ledger.is_node, search)
    return _walked(state, walk, points, own)


def _walk_among(graph: Graph, is_node: NDArray[np.bool_], search: _Search) -> Walk:
    graph = replace(graph, form=search.form, duplicates=None, spreads=None, loose=graph.loose[:0])
    return Walk(graph, search.k, Effort.fixed(search.ratio), is_node, budget=_BUDGET)


def _walked(
    state: State, walk: Walk, points: Floats, own: NDArray[np.int32] = NO_ROWS
) -> Neighbours:
    """Stored points leave out their `own` rows."""
    rows, squares, _, gave_up = walk.run(points, own)
    by_product = walk.graph.form != EUCLIDEAN
    if gave_up and len(short := np.flatnonzero(rows[:, -1] < 0)):
        assert walk.allowed is not None
        scanner = Scanner(state.vectors, np.flatnonzero(walk.allowed), by_product)
        found = scanner.search(points[short], walk.k + (len(own) > 0))
        rows[short], squares[short] = without_own(found, own[short]) if len(own) else found
    return rows.astype(np.int32), squares if by_product else np.sqrt(squares)


def scanned(state: State, rows: NDArray[Any], points: Floats, k: int) -> Neighbours:
    if k == 0:
        return np.empty((len(points), 0), np.int32), np.empty((len(points), 0), np.float32)
    found, squares = Scanner(state.vectors, rows).search(points, k)
    return found.astype(np.int32), np.sqrt(squares)
