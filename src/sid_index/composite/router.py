"""Which part a row belongs to, and which parts a query is near."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.threads import for_chunks, serial_blas
from sid_index.search.kmeans import kmeans
from sid_index.search.lifting import lifted, lifted_squares, on_equator
from sid_index.search.vectors import Floats

NO_NEIGHBOUR_BEYOND = 2.0  # by the triangle inequality, in a region whose remoteness is greater
_CENTRES_PER_PART = 16
_CACHED_VALUES = 1 << 17


def as_points(rows: Floats, radius: float | None) -> Floats:
    """Rows in the space of a router's centres."""
    return rows if radius is None else lifted(rows, radius)


def remoteness(distances: Floats, radii: Floats) -> Floats:
    """How much farther each part (m, parts) is than the nearest, in units of each query's r_k.

    This is the expansion test: a part is skipped if this ratio passes a calibrated limit.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = (distances - distances.min(axis=1, keepdims=True)) / radii[:, None]
    return np.nan_to_num(ratios, nan=0, posinf=np.inf)


@dataclass(frozen=True, eq=False)
class Router:
    """A part is as far away as the nearest centre of its cells."""

    centres: Floats  # part by part; lifted if there is a radius
    starts: NDArray[np.int64]  # (parts + 1,) where each part's centres start
    radius: float | None  # the largest norm, if rows are compared by product
    regions: bool = True  # whether every row lies in the part of its nearest centre

    @classmethod
    def of(
        cls, centres: Floats, owners: NDArray[Any], parts: int, radius: float | None
    ) -> "Router":
        order = np.argsort(owners, kind="stable")
        return cls(centres[order], np.searchsorted(owners[order], np.arange(parts + 1)), radius)

    @classmethod
    def around(cls, groups: Iterable[Floats], radius: float | None, seed: int) -> "Router":
        """For parts that are given, and so may overlap. `groups` hold a sample of each."""
        rng = np.random.default_rng(seed)
        centres = [kmeans(as_points(group, radius), _CENTRES_PER_PART, rng) for group in groups]
        starts = np.arange(len(centres) + 1) * _CENTRES_PER_PART
        return cls(np.concatenate(centres), starts, radius, regions=False)

    @property
    def widest_limit(self) -> float:
        """The remoteness beyond which no part holds a neighbour."""
        return NO_NEIGHBOUR_BEYOND if self.regions and self.radius is None else np.inf

    def from_rows(self, rows: Floats) -> Floats:
        """The distance (m, parts) from stored rows to each part."""
        return self._distances(as_points(rows, self.radius))

    def from_queries(self, queries: Floats) -> Floats:
        if self.radius is None:
            return self._distances(queries)
        return self._distances(on_equator(queries, self.radius))

    def radii(self, queries: Floats, costs: Floats) -> Floats:
        """One cost for each query, as a distance like those of `from_queries`."""
        if self.radius is None:
            return np.sqrt(costs)
        with np.errstate(invalid="ignore"):
            squares = lifted_squares(queries, costs, self.radius)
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
            for part, cells in enumerate(owned):
                to_cells[cells].min(axis=0, initial=np.inf, out=nearest[part, start:stop])
            nearest[:, start:stop] += np.vecdot(offsets, offsets)

        if len(points) == 1:  # limiting BLAS would take longer than the work
            work(0, 1)
        else:
            with serial_blas():
                for_chunks(work, len(points), max(2 * _CACHED_VALUES // len(weights), 128))
        return np.sqrt(np.maximum(nearest, 0)).T
