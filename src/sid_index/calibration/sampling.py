"""Sample queries, their exact neighbours, and their traces."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.graph import Graph
from sid_index.search.rerank import group_costs
from sid_index.search.scan import Found, Scanner
from sid_index.search.trace import Trace, trace
from sid_index.search.vectors import Floats, Vectors

CALIBRATED, _AUDITED = 5000, 1000  # stored points that stand in for queries
_MOST_GUESTS = 1 / 6  # of the rows; more would crowd the others' links
_FEW = 24  # hidden rows that are not worth a deeper scan of their own


def calibration_rows(rows: NDArray[Any], seed: int) -> NDArray[Any]:
    """A random sample of rising `rows`, which stays the same as far as they do."""
    return _drawn(rows, seed)[:CALIBRATED]


def audit_rows(rows: NDArray[Any], seed: int) -> NDArray[Any]:
    """Another such sample, with as few rows of that one as can be."""
    return _drawn(rows, seed)[-_AUDITED:]


def guests_among(rows: NDArray[Any], count: int, seed: int) -> NDArray[np.bool_]:
    """Which of `count` rows a new graph should link so that hiding one leaves no hole in it.

    A hole makes a stored point harder than a real query, and so recall overshoots.
    """
    guests = np.zeros(count, np.bool_)
    if len(rows) * _MOST_GUESTS >= CALIBRATED + _AUDITED:
        guests[_drawn(rows, seed)] = True
    return guests


def _drawn(rows: NDArray[Any], seed: int) -> NDArray[Any]:
    lots = np.random.default_rng([seed, 1]).random(rows[-1] + 1)[rows]
    first = np.argpartition(lots, min(CALIBRATED + _AUDITED, len(rows)) - 1)
    first = first[: CALIBRATED + _AUDITED]
    return rows[first[np.argsort(lots[first])]]


def without_own(found: Found, own_rows: NDArray[Any]) -> Found:
    """One neighbour fewer per query: its own row if that is there, or else the last."""
    rows, costs = found
    dropped = rows == own_rows[:, None]
    dropped[:, -1] |= ~dropped.any(axis=1)
    dropped &= np.cumsum(dropped, axis=1) == 1
    shape = len(rows), rows.shape[1] - 1
    return rows[~dropped].reshape(shape), costs[~dropped].reshape(shape)


@dataclass(frozen=True)
class Sample:
    queries: Floats
    own_rows: NDArray[np.int32]  # where each query is stored, or -1
    hidden: NDArray[np.int64] | None = None  # how many of its nearest rows are hidden as well

    @classmethod
    def stored(cls, vectors: Vectors, rows: NDArray[Any]) -> "Sample":
        """Stored points. Each is hidden from its own walk, or else it would be far too easy."""
        return cls(vectors.take(rows), rows.astype(np.int32))

    @classmethod
    def outside(cls, queries: Floats) -> "Sample":
        return cls(queries, np.full(len(queries), -1, np.int32))

    def __len__(self) -> int:
        return len(self.queries)

    def first(self, count: int) -> "Sample":
        hidden = None if self.hidden is None else self.hidden[:count]
        return Sample(self.queries[:count], self.own_rows[:count], hidden)

    def truth(self, scanner: Scanner, k: int) -> tuple[Found, NDArray[np.int32] | None]:
        """The k nearest rows that each query may find, and its hidden ones, padded with -1."""
        rows, costs = np.empty((len(self), k), np.int64), np.empty((len(self), k), np.float32)
        counts = np.zeros(len(self), np.int64) if self.hidden is None else self.hidden
        hidden = np.full((len(self), counts.max(initial=0)), -1, np.int32)
        for part in filter(len, map(np.flatnonzero, (counts <= _FEW, counts > _FEW))):
            most, skipped = counts[part].max(), counts[part, None]
            found = without_own(
                scanner.search(self.queries[part], k + most + 1), self.own_rows[part]
            )
            rows[part], costs[part] = (
                np.take_along_axis(f, skipped + np.arange(k), 1) for f in found
            )
            hidden[part, :most] = np.where(np.arange(most) < skipped, found[0][:, :most], -1)
        return (rows, costs), hidden if hidden.size else None

    def traced(
        self, graph: Graph, nodes: NDArray[Any], ks: tuple[int, ...], **options: Any
    ) -> Trace:
        """Trace until a walk costs a few scans. A group of copies counts as one."""
        scanner, k = Scanner(graph.vectors, nodes, by_product=graph.form != EUCLIDEAN), max(ks)
        if graph.spreads is None:
            (truth, _), hidden = self.truth(scanner, k)
        else:  # a group is as near as its nearest member
            (truth, _), hidden = self.truth(scanner, min(2 * k + 16, len(nodes) // 2))
            order = np.argsort(group_costs(graph, self.queries, truth), axis=1, kind="stable")
            truth = np.take_along_axis(truth, order[:, :k], axis=1)
        cost = scan_cost(len(graph.codes), graph.vectors.dim)
        deepest = 4 * k + int(np.clip(cost / walk_cost(graph, 10_000) * 2000, 128, 2048))
        graph = replace(graph, vectors=graph.vectors.first(len(graph.codes)))
        asked = self.queries, self.own_rows, truth, ks, deepest
        return trace(graph, *asked, hidden=hidden, **options)
