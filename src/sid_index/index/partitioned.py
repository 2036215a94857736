"""Separate hosts, one for each partition, searched as one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.checks import as_floats
from sid_index.composite.merging import as_faiss_results
from sid_index.composite.parts import LocalPart, LocalParts
from sid_index.composite.router import Router
from sid_index.composite.searcher import Calibration, CompositeSearcher
from sid_index.core.fitting import norms_of
from sid_index.core.state import Settings
from sid_index.engines.graph import GraphEngine
from sid_index.hosts.normalising import unit_rows
from sid_index.index.base import Index, checked_request
from sid_index.partitioning.embedding import Embedding
from sid_index.search.vectors import Floats, Vectors

_ROWS_FOR_CENTRES = 4096  # of each part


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

    def _local(self, number: int) -> LocalPart:
        engine = self.index._engine
        assert isinstance(engine, GraphEngine)
        return LocalPart(engine, self.index._codec, self.embedding, number)


class PartitionedIndex:
    """Searches as a FAISS index does. Each query visits only the parts that can matter to it."""

    def __init__(
        self,
        parts: tuple[Part, ...],
        settings: Settings,
        fitted: tuple[Router, Calibration] | None = None,
    ) -> None:
        self.parts, self.metric, self.recall = parts, settings.metric, settings.recall
        self._settings, local = settings, [part._local(at) for at, part in enumerate(parts)]
        cuts = np.arange(len(parts) - 1, dtype=np.float32)
        self._router, calibration = fitted or (_router_for(local, settings), Calibration(cuts))
        self._searcher = CompositeSearcher(LocalParts(local), self._router, settings, calibration)
        if fitted is None:
            self._searcher.refit(cuts)

    def __repr__(self) -> str:
        shapes = (f"{len(part.ids):,} x {part.index._blueprint.dim}" for part in self.parts)
        return f"<partitioned index: {', '.join(shapes)}; {self.metric}, recall {self.recall:g}>"

    def __reduce__(self) -> Any:
        return type(self), (self.parts, self._settings, (self._router, self._searcher.calibration))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """From a pickle of format version 1, whose routes knew no unusual queries."""
        parts = state["parts"]
        own = {"metric": state["metric"], "recall": state["recall"], "partitions": len(parts)}
        PartitionedIndex.__init__(self, parts, replace(parts[0].index._engine.settings, **own))

    def search(
        self, x: Any, k: int, *, recall: float | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        """Distances and ids (n, k): squared L2 rising, or similarities falling."""
        found = self._searcher.search(self._queries(x), *checked_request(k, recall))
        return as_faiss_results(found, self.metric)

    def audit(self, queries: Any = None, k: int = 10, *, recall: float | None = None) -> Audit:
        """Recall against exact search, by the part of each query's true nearest neighbour."""
        sample = None if queries is None else self._sample(queries)
        audit = self._searcher.audit(sample, *checked_request(k, recall))
        truths = dict.fromkeys(part.index._blueprint.truth_in_words for part in self.parts)
        return replace(audit, truth=" and ".join(truths))

    def calibrate(self, queries: Any) -> None:
        """Set the effort from a sample of real queries."""
        self._searcher.calibrate(self._sample(queries))

    def stats(self) -> dict[str, Any]:
        """The recall measured on this process's queries, and counts of its work, ready for JSON."""
        return self._searcher.stats()

    def maintain(self) -> None:
        """Finish the checks of recall that are waiting."""
        self._searcher.maintain()

    def _queries(self, x: Any) -> Floats:
        flat, first = self.parts[0].embedding, self.parts[0].index
        dim = first._blueprint.dim if flat is None else len(flat.centre)
        queries = as_floats(x, "the queries", dim)
        return unit_rows(queries) if self.metric == "cosine" else queries

    def _sample(self, x: Any) -> Floats:
        if len(sample := self._queries(x)) == 0:
            raise ValueError("The sample of queries is empty. Pass at least one.")
        return sample


def _router_for(parts: list[LocalPart], settings: Settings) -> Router:
    stored: list[Vectors] = [part.engine.points().vectors() for part in parts]
    radius = max(float(norms_of(v).max()) for v in stored) if settings.by_product else None
    samples = (
        part.unprojected(vectors.take(slice(None, None, len(vectors) // _ROWS_FOR_CENTRES + 1)))
        for part, vectors in zip(parts, stored, strict=True)
    )
    return Router.around(map(np.ascontiguousarray, samples), radius, settings.seed)
