"""Sample queries, their exact neighbours, and their traces."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.graph import Graph
from sid_index.search.scan import Found, Scanner
from sid_index.search.trace import Trace, trace
from sid_index.search.vectors import Floats, Vectors


def without_own(found: Found, own_rows: NDArray[Any]) -> Found:
    """One neighbour fewer per query: its own row if that is there, or else the last."""
    rows, costs = found
    dropped = rows == own_rows[:, None]
    dropped[:, -1] |= ~dropped.any(axis=1)
    dropped &= np.cumsum(dropped, axis=1) == 1
    return rows[~dropped].reshape(len(rows), -1), costs[~dropped].reshape(len(rows), -1)


@dataclass(frozen=True)
class Sample:
    queries: Floats
    own_rows: NDArray[np.int32]  # where each query is stored, or -1

    @classmethod
    def stored(
        cls, vectors: Vectors, rows: NDArray[Any], count: int, rng: np.random.Generator
    ) -> "Sample":
        """Stored points. Each is hidden from its own walk, or else it would be far too easy."""
        chosen = rng.choice(rows, min(count, len(rows)), replace=False).astype(np.int32)
        return cls(vectors.take(chosen), chosen)

    @classmethod
    def outside(cls, queries: Floats) -> "Sample":
        return cls(queries, np.full(len(queries), -1, np.int32))

    def __len__(self) -> int:
        return len(self.queries)

    def first(self, count: int) -> "Sample":
        return Sample(self.queries[:count], self.own_rows[:count])

    def traced(
        self, graph: Graph, nodes: NDArray[Any], ks: tuple[int, ...], from_own_row: bool = False
    ) -> Trace:
        """Trace as deep as a walk could still beat a scan. Copies of a row count as one."""
        scanner = Scanner(graph.vectors, nodes, by_product=graph.form != EUCLIDEAN)
        truth, _ = without_own(scanner.search(self.queries, max(ks) + 1), self.own_rows)
        affordable = scan_cost(len(nodes), graph.vectors.dim) / walk_cost(graph, 10_000) * 700
        deepest = 4 * max(ks) + int(np.clip(affordable, 128, 2048))
        graph = replace(graph, vectors=graph.vectors.first(len(graph.codes)))
        return trace(graph, self.queries, self.own_rows, truth, ks, deepest, from_own_row)
