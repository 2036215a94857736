"""Which shard a row belongs to, and which shards a query is near."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.threads import for_chunks, serial_blas
from sid_index.search.vectors import Floats

NO_NEIGHBOUR_BEYOND = 2.0  # by the triangle inequality, in a shard whose remoteness is greater
_CACHED_VALUES = 1 << 17


def lifted(rows: Floats, radius: float | None) -> Floats:
    """Rows raised onto a sphere, on which the largest product is also the least distance."""
    if radius is None:
        return rows
    heights = np.sqrt(np.maximum(np.float32(radius**2) - np.vecdot(rows, rows), 0))
    return np.hstack([rows, heights[:, None]])


def remoteness(distances: Floats, radii: Floats) -> Floats:
    """How much farther each shard (m, shards) is than the nearest, in units of each query's r_k.

    This is the expansion test: a shard is skipped if this ratio passes a calibrated limit.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = (distances - distances.min(axis=1, keepdims=True)) / radii[:, None]
    return np.nan_to_num(ratios, nan=0, posinf=np.inf)


@dataclass(frozen=True, eq=False)
class Router:
    """A shard is as far away as the nearest centre of its cells."""

    centres: Floats  # shard by shard; lifted if there is a radius
    starts: NDArray[np.int64]  # (shards + 1,) where each shard's centres start
    radius: float | None  # the largest norm, if rows are compared by product

    @classmethod
    def of(
        cls, centres: Floats, owners: NDArray[Any], shards: int, radius: float | None
    ) -> "Router":
        order = np.argsort(owners, kind="stable")
        return cls(centres[order], np.searchsorted(owners[order], np.arange(shards + 1)), radius)

    def from_rows(self, rows: Floats) -> Floats:
        """The distance (m, shards) from stored rows to each shard. A row lives in the nearest."""
        return self._distances(lifted(rows, self.radius))

    def from_queries(self, queries: Floats) -> Floats:
        if self.radius is None:
            return self._distances(queries)
        on_equator = np.zeros((len(queries), queries.shape[1] + 1), np.float32)
        on_equator[:, :-1] = queries / _norms(queries)[:, None] * self.radius
        return self._distances(on_equator)

    def radii(self, queries: Floats, costs: Floats) -> Floats:
        """One cost for each query, as a distance like those of `from_queries`."""
        if self.radius is None:
            return np.sqrt(costs)
        with np.errstate(invalid="ignore"):
            squares = 2 * self.radius * (self.radius + costs / _norms(queries))
        # A row that was added later can be longer than the radius, and then bounds nothing.
        return np.sqrt(np.where(squares > 0, squares, np.inf), dtype=np.float32)

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats]:
        origin = self.centres.mean(axis=0)  # keeps the precision of data that lies far from zero
        offsets = self.centres - origin
        return origin, -2 * offsets, np.vecdot(offsets, offsets)[:, None]

    def _distances(self, points: Floats) -> Floats:
        origin, weights, squares = self._terms
        nearest = np.empty((len(self.starts) - 1, len(points)), np.float32)
        owned = [slice(*ends) for ends in pairwise(self.starts.tolist())]

        def work(start: int, stop: int) -> None:
            offsets = points[start:stop] - origin
            to_cells = weights @ offsets.T
            to_cells += squares
            for shard, cells in enumerate(owned):
                to_cells[cells].min(axis=0, initial=np.inf, out=nearest[shard, start:stop])
            nearest[:, start:stop] += np.vecdot(offsets, offsets)

        with serial_blas():
            for_chunks(work, len(points), max(2 * _CACHED_VALUES // len(weights), 128))
        return np.sqrt(np.maximum(nearest, 0)).T


def _norms(queries: Floats) -> NDArray[np.float64]:
    norms = np.sqrt(np.vecdot(queries, queries, dtype=np.float64))
    return np.where(norms > 0, norms, 1)
