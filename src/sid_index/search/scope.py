"""What one search may return: a graph, the vectors, and which rows are allowed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline
from sid_index.kernels.memory import BYTES, INT, INT64S, Pointer, is_set
from sid_index.kernels.structs import Record, Struct, StructType
from sid_index.search.graph import Graph, graph_at
from sid_index.search.row_tests import passes
from sid_index.search.vectors import Vectors

Mask = NDArray[np.bool_]

_SCOPE = StructType("Scope", graph=INT, vectors=INT, allowed=BYTES, eligible=BYTES, labels=INT64S)
scope_at = _SCOPE.view


def scope_of(
    graph: Graph,
    allowed: Mask | None = None,
    eligible: Mask | None = None,
    vectors: Vectors | None = None,
    labels: NDArray[np.int64] | None = None,
) -> Struct:
    """`eligible` are the nodes that are allowed, or have a duplicate that is.

    Rows of `vectors` beyond the graph's are scored exactly. With `labels`, they stand for the rows.
    """
    return _SCOPE(
        graph=graph.struct,
        vectors=(graph.vectors if vectors is None else vectors).struct,
        allowed=allowed,
        eligible=allowed if eligible is None else eligible,
        labels=labels,
    )


@inline
def is_allowed(scope: Record, condition: Pointer, row: int) -> bool:
    if is_set(scope.allowed) and not scope.allowed[row]:
        return False
    return not is_set(condition) or passes(condition, row)


@inline
def is_eligible(scope: Record, condition: Pointer, node: int) -> bool:
    if is_set(scope.eligible) and not scope.eligible[node]:
        return False
    graph, row = graph_at(scope.graph), node
    while is_set(condition) and row >= 0 and not is_allowed(scope, condition, row):
        row = next_duplicate(graph, row)
    return row >= 0


@inline
def next_duplicate(graph: Record, row: int) -> Any:
    return np.int64(graph.duplicates[row]) if is_set(graph.duplicates) and row < graph.count else -1
