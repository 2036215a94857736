"""Points that are known only by a dense or sparse matrix of their distances."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sid_index.calibration.sampling import without_own
from sid_index.checks import MAX_VALUE, as_matrix
from sid_index.dimension.neighbourhood import Ids
from sid_index.dimension.point_set import PointSet
from sid_index.neighbours.knn import Neighbours
from sid_index.search.vectors import Rows, block_slices

_ROUNDING = 1e-6  # of the largest distance: how far below zero a zero may come out
_SELF_DISTANCE = 1e-3  # and how far above, after a square root


@dataclass(frozen=True, eq=False)
class DistanceMatrix(PointSet):
    """In a sparse matrix, a pair without an entry is farther apart than those with one."""

    distances: Any

    @classmethod
    def checked(cls, data: Any) -> Self:
        matrix, largest = _checked(data, "the distances")
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(
                f"With metric='precomputed', the data must be a square matrix of distances, but "
                f"has shape {matrix.shape}. For vectors, leave the metric out."
            )
        if (own := matrix.diagonal().max(initial=0)) > _SELF_DISTANCE * largest:
            raise ValueError(
                f"A point's distance to itself must be 0, but the diagonal holds {own:g}. "
                "If these are similarities, turn them into distances."
            )
        return cls(matrix)

    def __len__(self) -> int:
        return self.distances.shape[0]

    @cached_property
    def originals(self) -> Ids:
        firsts = np.arange(len(self), dtype=np.int32)
        if sparse.issparse(self.distances):
            return firsts  # the few neighbours of a row cannot make up for dropped copies
        for part in block_slices(len(self), len(self)):
            same = self.distances[part] <= 0
            same[np.arange(len(same)), firsts[part]] = True
            firsts[part] = same.argmax(axis=1)
        while (firsts[firsts] != firsts).any():
            firsts = firsts[firsts]
        return firsts

    @cached_property
    def known_neighbours(self) -> int:
        if sparse.issparse(self.distances):
            return int((self.distances > 0).sum(axis=1).min())
        parts = block_slices(len(self), len(self))
        counts = (np.isfinite(self.distances[part][:, self.distinct]).sum(axis=1) for part in parts)
        return int(min(each.min() for each in counts)) - 1

    def place(self, queries: Any) -> Any:
        matrix, _ = _checked(queries, "queries")
        if matrix.shape[1] != len(self):
            raise ValueError(
                f"With metric='precomputed', queries must hold distances to the {len(self):,} "
                f"points, one to a column, but have shape {matrix.shape}."
            )
        return matrix

    def as_queries(self, rows: Rows) -> Any:
        picked = self.distances[rows]
        if not sparse.issparse(picked):
            picked[np.arange(len(rows)), rows] = 0
        return picked

    def subset(self, rows: Rows) -> Self:
        if sparse.issparse(self.distances):
            raise ValueError(
                "A subset of the points has neighbours that a sparse matrix does not hold. "
                "Pass the vectors or a dense matrix, or use method='gride'."
            )
        return type(self)(self.distances[np.ix_(rows, rows)])

    def _nearest(self, k: int, queries: Any, recall: float, seed: int) -> Neighbours:
        matrix, depth = (self.distances, k + 1) if queries is None else (queries, k)
        count, is_sparse = matrix.shape[0], sparse.issparse(matrix)
        width = max(np.diff(matrix.indptr).max(initial=0), depth) if is_sparse else len(self)
        ids, radii = np.empty((count, depth), np.int32), np.empty((count, depth), np.float32)
        for part in block_slices(count, width):
            if is_sparse:
                columns, values = _padded(matrix[part], width)
            else:
                values = matrix[part][:, self.distinct]
                columns = np.broadcast_to(self.distinct, values.shape)
            best = _least(values, depth)
            ids[part] = np.take_along_axis(columns, best, axis=1)
            radii[part] = np.take_along_axis(values, best, axis=1).clip(0)
        found: Any = ids, radii
        if queries is None:
            found = without_own(found, np.arange(count))
        return found

    def _described(self, found: Neighbours, k: int | None, queries: Any) -> dict[str, Any]:
        ids, radii = found
        known = np.isfinite(radii).sum(axis=1)
        depth = known.min(initial=radii.shape[1])
        if depth < (1 if k is None else radii.shape[1]):
            raise ValueError(
                f"Row {known.argmin()} has distances to {depth} other points, but "
                f"{k or 1} are needed. Lower k, or give each row more neighbours."
            )
        return {
            "ids": np.ascontiguousarray(ids[:, :depth]),
            "radii": np.ascontiguousarray(radii[:, :depth]),
            "distances": self.distances,
            "queries": None if queries is None else np.empty((len(ids), 0), np.float32),
        }


def _checked(data: Any, name: str) -> tuple[Any, float]:
    """The matrix, and its largest finite distance. An infinite one means no neighbour."""
    if sparse.issparse(data):
        matrix = sparse.csr_array(data, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        blocks: Any = [matrix.data]
    else:
        matrix = as_matrix(data, name)
        blocks = (matrix[part] for part in block_slices(*matrix.shape))
    ends = [(b.min(initial=0), b.max(initial=0, where=np.isfinite(b))) for b in blocks]
    least, largest = np.min([(0, 0), *ends], axis=0)[0], np.max([(0, 0), *ends], axis=0)[1]
    if not (least >= -_ROUNDING * largest and largest <= MAX_VALUE):
        raise ValueError(
            f"{name.capitalize()} must be from 0 to {MAX_VALUE:g}, or infinite, but run from "
            f"{least:g} to {largest:g}. Fix or drop those rows."
        )
    return matrix, float(largest)


def _padded(rows: sparse.csr_array, width: int) -> tuple[NDArray[Any], NDArray[Any]]:
    used = np.arange(width) < np.diff(rows.indptr)[:, None]
    columns, values = np.full(used.shape, -1), np.full(used.shape, np.inf)
    columns[used], values[used] = rows.indices, rows.data
    return columns, values


def _least(values: NDArray[Any], count: int) -> NDArray[np.int64]:
    """Where each row's `count` least values are, the least first."""
    best = np.sort(np.argpartition(values, count - 1, axis=1)[:, :count], axis=1)
    order = np.argsort(np.take_along_axis(values, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)
