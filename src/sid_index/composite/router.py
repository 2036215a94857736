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
_ZERO = np.zeros((), np.float32)  # NumPy takes longer over a Python number


def as_points(rows: Floats, radius: float | None) -> Floats:
    """Rows in the space of a router's centres."""
    return rows if radius is None else lifted(rows, radius)


@np.errstate(divide="ignore", invalid="ignore")
def remoteness(distances: Floats, radii: Floats) -> Floats:
    """How much farther each part (m, parts) is than the nearest, in units of each query's r_k.

    This is the expansion test: a part is skipped if this ratio passes a calibrated limit.
    """
    ratios = (distances - np.minimum.reduce(distances, axis=1, keepdims=True)) / radii[:, None]
    return np.fmax(ratios, _ZERO)  # for 0 / 0 and inf / inf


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

    def nearest(self, distances: Floats) -> NDArray[np.bool_]:
        """Marks one part (m, parts) for each query."""
        return self._marks.take(distances.argmin(axis=1), axis=0)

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
        origin = self.centres.mean(axis=0)[None]  # keeps the precision of data far from zero
        offsets = self.centres - origin
        return origin, -2 * offsets, np.vecdot(offsets, offsets)[:, None]

    @cached_property
    def _marks(self) -> NDArray[np.bool_]:
        return np.eye(len(self.starts) - 1, dtype=np.bool_)

    @cached_property
    def _firsts(self) -> NDArray[np.int64] | None:
        """For `reduceat`, which cannot take a part without centres."""
        return self.starts[:-1] if np.diff(self.starts).all() else None

    def _distances(self, points: Floats) -> Floats:
        if len(points) == 1:  # limiting BLAS would take longer than the work
            squares = self._squares(points)
        else:
            squares = np.empty((len(self.starts) - 1, len(points)), np.float32)

            def work(start: int, stop: int) -> None:
                squares[:, start:stop] = self._squares(points[start:stop])

            with serial_blas():
                for_chunks(work, len(points), max(2 * _CACHED_VALUES // len(self.centres), 128))
        return np.sqrt(np.maximum(squares, _ZERO)).T

    def _squares(self, points: Floats) -> Floats:
        """Squared distances (parts, m)."""
        origin, weights, squares = self._terms
        offsets = points - origin
        to_cells = weights.dot(offsets.T)
        to_cells += squares
        if len(points) == 1 and self._firsts is not None:  # it is slow on many columns
            nearest = np.minimum.reduceat(to_cells, self._firsts)
        else:
            owned = (to_cells[start:stop] for start, stop in pairwise(self.starts.tolist()))
            nearest = np.array([cells.min(axis=0, initial=np.inf) for cells in owned])
        return nearest + np.vecdot(offsets, offsets)
