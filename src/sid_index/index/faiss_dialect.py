"""An augmented index with FAISS's methods and conventions."""

import numbers
from functools import partial
from math import inf, isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_count, as_recall
from sid_index.core.ranges import within
from sid_index.filters.filtering import Selection
from sid_index.filters.selectors import selection_in
from sid_index.hosts.contents import Labels
from sid_index.hosts.ids import as_labels
from sid_index.index.base import Where
from sid_index.index.faiss_changes import FaissChanges
from sid_index.index.tensors import like, torch_if_wanted
from sid_index.search.vectors import Floats

Array = NDArray[Any]

_FARTHEST = np.finfo(np.float32).max
_EFFORTS = {"efSearch": 16, "nprobe": 1}  # and what FAISS's parameter objects hold by default


class FaissIndex(FaissChanges):
    def search(
        self,
        x: Any,
        k: int,
        *,
        params: Any = None,
        recall: float | None = None,
        where: Where | None = None,
        D: Array | None = None,
        I: Array | None = None,  # noqa: E741
        numeric_type: int = 0,
    ) -> tuple[Array, Labels]:
        """Distances and ids (n, k): squared L2 rising, or inner products falling.

        Of `params`, only the selector counts. Places that stay empty have the id -1. Queries may
        be of any real type, so `numeric_type` is not needed.
        """
        only = None if params is None else self._selection(params)
        labels, costs = self._search(x, k, recall, only, where)
        if len(costs) and costs.item(-1) == inf:  # all queries run short together
            np.minimum(costs, _FARTHEST, out=costs)
        if self._by_product:
            np.negative(costs, costs)
        if D is None and I is None and type(x) is self._quick_type:
            return costs, labels
        self._watch_loans()
        return like(x, costs, D), like(x, labels, I)

    def assign(self, x: Any, k: int, labels: Array | None = None) -> Labels:
        return self.search(x, k, I=labels)[1]

    def range_search(
        self,
        x: Any,
        thresh: float,
        *,
        params: Any = None,
        recall: float | None = None,
        where: Where | None = None,
    ) -> tuple[NDArray[np.uint64], Floats, Labels]:
        """Limits, distances and ids of the vectors strictly nearer than `thresh`, best first.

        Query i has the results from `limits[i]` to `limits[i + 1]`.
        """
        if not isinstance(thresh, numbers.Real) or isnan(thresh):
            raise ValueError(f"The radius must be a number, but is {thresh!r}.")
        search = partial(
            self._search_stored,
            recall=None if recall is None else as_recall(recall),
            only=self._narrowed(self._selection(params), where),
        )
        sign, queries = -1 if self._by_product else 1, self._codec.to_stored(x, "the queries")
        limit = min(max(sign * float(thresh), -float(_FARTHEST)), float(_FARTHEST))
        starts, labels, costs = within(search, queries, limit, self.ntotal)
        return like(x, starts), like(x, sign * costs), like(x, labels)

    def reconstruct(self, key: int, x: Array | None = None) -> Array:
        return self._reconstructed(self.reconstruct_batch(as_labels(key, 1))[0], x)

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Array | None = None) -> Array:
        """The vectors of `ni` ids from `n0` on; by default, up to `ntotal`.

        IVF skips an id that it lacks, as in FAISS: that row of `x` stays, or else has all bits set.
        """
        first, total = as_count(n0, "n0", 0, 2**62), self.ntotal
        count = total - first if ni == -1 else as_count(ni, "ni", 0, 2**62)
        if not 0 <= count <= total:
            raise RuntimeError(f"{count:,} ids from {first:,} on are not among the {total:,} held.")
        labels = np.arange(first, first + count)
        if self._blueprint.renumbers or self._blueprint.requires_ids:
            return self._reconstructed(self.reconstruct_batch(labels), x)
        points, missing = self._latest_vectors(labels)
        found = self._codec.to_outside(points)
        rows = _unset((count,), found)
        if x is not None and tuple(x.shape) == rows.shape:
            rows[:] = np.asarray(x)
        rows[~np.isin(labels, missing)] = found
        return self._reconstructed(rows, x)

    def reconstruct_batch(self, key: Any, x: Array | None = None) -> Array:
        vectors, missing = self._latest_vectors(as_labels(key))
        if len(missing):
            raise RuntimeError(f"The id {missing[0]} is not found in the index.")
        return like(None, self._codec.to_outside(vectors), x)

    def search_and_reconstruct(
        self, x: Any, k: int, *, R: Array | None = None, **options: Any
    ) -> tuple[Array, Labels, Array]:
        """`search`, and the vectors (n, k, d) that it found. Empty places have all bits set."""
        with self._unchanging:
            distances, labels = self.search(x, k, **options)
            places, points = self._vectors_found(x, np.asarray(distances), np.asarray(labels))
        found = self._codec.to_outside(points)
        vectors = _unset(tuple(labels.shape), found)
        vectors.reshape(-1, found.shape[1])[places] = found
        return distances, labels, like(x, vectors, R)

    def _reconstructed(self, vectors: Array, out: Any) -> Any:
        """With no queries to go by, FAISS gives a tensor whenever it has been told to use torch."""
        if out is None and not self._blueprint.is_binary and (torch := torch_if_wanted()):
            return torch.from_numpy(vectors)
        return like(None, vectors, out)

    def _vectors_found(self, x: Any, distances: Array, labels: Labels) -> tuple[Array, Floats]:
        """Where an id is repeated, its vector is the one at the distance that was found."""
        places, points = self._engine.fetch(labels.ravel())
        if len(np.unique(places)) == len(places):
            return places, points
        queries = self._codec.to_queries(x)[places // labels.shape[1]]
        gaps = (points, queries) if self._by_product else (points - queries,) * 2
        order = np.argsort(np.abs(np.vecdot(*gaps) - distances.take(places)))
        best = order[np.unique(places[order], return_index=True)[1]]
        return places[best], points[best]

    def _filter(self, params: Any, filter: Any) -> Selection | None:
        if filter is not None:
            raise TypeError("filter= is for hnswlib hosts. For a FAISS host, pass params=.")
        mapped_ids = self._engine.labels if self._blueprint.requires_ids else None
        return None if params is None else selection_in(params, mapped_ids)

    def _selection(self, params: Any) -> Selection | None:
        if params is None:
            return None
        if not self._told_of_effort:
            for name, usual in _EFFORTS.items():
                if getattr(params, name, usual) != usual:
                    self._tell_of_effort(name, depth=4)
        return self._filter(params, None)


class FaissBinaryIndex(FaissIndex):
    """Vectors are bytes, `d` counts their bits, and distances are Hamming distances."""

    def search(
        self,
        x: Any,
        k: int,
        *,
        params: Any = None,
        recall: float | None = None,
        where: Where | None = None,
        D: Array | None = None,
        I: Array | None = None,  # noqa: E741
        numeric_type: int = 0,
    ) -> tuple[Array, Labels]:
        only = None if params is None else self._selection(params)
        labels, costs = self._search(x, k, recall, only, where)
        distances = np.minimum(costs, np.float64(2**31 - 1)).astype(np.int32)
        self._watch_loans()
        return like(None, distances, D), like(None, labels, I)


def _unset(shape: tuple[int, ...], rows: Array) -> Array:
    """Room for vectors like `rows`, with all bits set: NaN, if they are floats."""
    vectors = np.empty((*shape, rows.shape[1]), rows.dtype)
    vectors.view(np.uint8).fill(255)
    return vectors
