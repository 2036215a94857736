"""Separate hosts, one for each partition, searched as one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.checks import as_count, as_floats, as_recall
from sid_index.hosts.normalising import unit_rows
from sid_index.index.base import Index
from sid_index.partitioning.embedding import Embedding
from sid_index.partitioning.routing import Router
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats

_ROUTING_SHARE = 0.2  # of the misses that the recall allows; the parts get the rest
_FARTHEST = np.finfo(np.float32).max


def route(router: Router, k: int, recall: float) -> tuple[float, float]:
    """The router's ratio, and the recall that the parts then need."""
    loss = _ROUTING_SHARE * (1 - recall)
    ratio = router.ratio_for(k, loss)
    return ratio, recall if ratio == np.inf else round(recall + loss, 9)


@dataclass(frozen=True, eq=False)
class Part:
    """One partition's augmented index, which may hold its points in fewer dimensions."""

    index: Index
    embedding: Embedding | None

    @property
    def ids(self) -> NDArray[Any]:
        return self.index.ids

    def to_host(self) -> Any:
        """A plain FAISS or hnswlib index that answers with the ids. Search it with `embed(q)`."""
        return self.index.to_host()

    def embed(self, vectors: Any) -> Floats:
        """Vectors (n, dim) in this part's own coordinates."""
        rows = as_floats(vectors, "the vectors")
        return rows if self.embedding is None else self.embedding.project(rows)[0]

    def _search(self, queries: Floats, k: int, recall: float) -> Found:
        if self.embedding is None:
            return self.index._search(queries, k, recall)
        inside, outside = self.embedding.project(queries)
        labels, costs = self.index._search(inside, k, recall)
        return labels, costs + outside[:, None] if self.index.metric == "l2" else costs


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedIndex:
    """Searches as a FAISS index does. Each query visits only the parts that can matter to it."""

    parts: tuple[Part, ...]
    metric: str
    recall: float
    router: Router

    def __repr__(self) -> str:
        shapes = (f"{len(part.ids):,} x {part.index._blueprint.dim}" for part in self.parts)
        return f"<partitioned index: {', '.join(shapes)}; {self.metric}, recall {self.recall:g}>"

    def search(
        self, x: Any, k: int, *, recall: float | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        """Distances and ids (n, k): squared L2 rising, or similarities falling."""
        labels, costs, _ = self._merged(x, k, recall)
        costs = np.minimum(costs, _FARTHEST)
        return costs if self.metric == "l2" else -costs, labels

    def audit(self, queries: Any, k: int = 10, *, recall: float | None = None) -> Audit:
        """Recall against exact search, by the part of each query's true nearest neighbour."""
        k = min(as_count(k, "k"), sum(len(part.ids) for part in self.parts))
        _, costs, _ = self._merged(queries, k, recall)
        _, exact, homes = self._merged(queries, k, 1)
        if len(exact) == 0:
            raise ValueError("The sample of queries is empty. Pass at least one.")
        exact += 1e-5 * np.abs(exact)  # projections round differently from batch to batch
        return Audit.of(costs, exact, homes[:, 0], len(self.parts), recall or self.recall)

    def _merged(
        self, x: Any, k: int, recall: float | None
    ) -> tuple[NDArray[np.int64], Floats, NDArray[np.int64]]:
        """Labels, costs, and the part of each."""
        queries, k = as_floats(x, "the queries", self.router.centroids.shape[2]), as_count(k, "k")
        queries = unit_rows(queries) if self.metric == "cosine" else queries
        recall = self.recall if recall is None else as_recall(recall)
        ratio, own_recall = route(self.router, k, recall)
        visits = self.router.visits(queries, ratio)
        labels = np.full((len(queries), len(self.parts) * k), -1)
        costs = np.full(labels.shape, np.inf, np.float32)
        for place, part in enumerate(self.parts):
            if len(rows := np.flatnonzero(visits[:, place])):
                cells = rows, slice(place * k, (place + 1) * k)
                labels[cells], costs[cells] = part._search(queries[rows], k, own_recall)
        best = np.arange(len(queries))[:, None], np.argsort(costs, axis=1, kind="stable")[:, :k]
        return labels[best], costs[best], best[1] // k
