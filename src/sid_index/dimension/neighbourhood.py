"""What an estimator is given: each row's nearest stored points, and spanners over them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sid_index import hooks
from sid_index.kernels.threads import for_chunks
from sid_index.search.vectors import Floats, Rows, Vectors, block_rows

Ids = NDArray[np.int32]
Spanner: TypeAlias = sparse.csr_array  # (rows, stored points); an entry is the length of an edge

RADIUS_METRICS = ("l2", "angle", "hamming")
_TINY = np.finfo(np.float32).tiny


@dataclass(frozen=True, eq=False, kw_only=True)
class Neighbourhood:
    """The k nearest stored points of each row. Rows are the stored points, or else `queries`.

    ids: (rows, k) positions in `vectors`. A stored point is not its own neighbour.
    radii: (rows, k) true distances, not squared, rising along each row.
    vectors: the stored points. None if only their distances are known.
    distances: in their place, a dense or sparse matrix of the distances between them.
    queries: (rows, dim) outside points. Without `vectors`, dim is 0.
    stored_values: (stored points,) the running estimator's values, which queries are smoothed
        against. Without them, they are estimated from `stored`.
    find_stored: returns the stored points' own neighbourhood, for `stored`.
    originals: (rows,) the first stored point that equals each row, or -1. None means no copies.
    distinct: the stored points that are no copy of an earlier one. None means all.
    metric: what the radii measure: "l2", "angle" or "hamming".
    exact: whether the HSP considers all points, and not only the k nearest.
    """

    ids: Ids = field(repr=False)
    radii: Floats = field(repr=False)
    vectors: Vectors | None = field(default=None, repr=False)
    distances: Any = field(default=None, repr=False)
    queries: Floats | None = field(default=None, repr=False)
    stored_values: Floats | None = field(default=None, repr=False)
    find_stored: Callable[[], "Neighbourhood"] | None = field(default=None, repr=False)
    originals: Ids | None = field(default=None, repr=False)
    distinct: Ids | None = field(default=None, repr=False)
    metric: str = "l2"
    exact: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def k(self) -> int:
        return self.ids.shape[1]

    @property
    def points(self) -> Vectors:
        """`vectors`, for code that cannot do without them."""
        if self.vectors is None:
            raise ValueError(
                "This needs the vectors, but only distances were given. Pass the vectors, or use "
                "an estimator that needs only each point's radii, such as 'mle'."
            )
        return self.vectors

    @property
    def stored_count(self) -> int:
        if self.distances is not None:
            return self.distances.shape[0]
        return len(self) if self.vectors is None else len(self.vectors)

    @property
    def distinct_count(self) -> int:
        return self.stored_count if self.distinct is None else len(self.distinct)

    @property
    def stored(self) -> "Neighbourhood":
        """The stored points' own neighbourhood, for rows that are queries."""
        if self.find_stored is None:
            raise ValueError(
                "This needs the stored points' own neighbours as well as the queries'. "
                "Make the neighbourhood with sid_index.neighbourhood(data, queries=...)."
            )
        return self.find_stored()

    @property
    def is_original(self) -> NDArray[np.bool_]:
        """For rows that are stored points: which are not a copy of an earlier one."""
        rows = np.arange(len(self))
        return rows == (rows if self.originals is None else self.originals)

    def chords(self, rows: Rows | slice) -> Floats:
        """The radii of some rows as Euclidean distances between the vectors."""
        return to_chords(self.radii[rows], self.metric)

    def centres(self, rows: Rows | slice) -> Floats:
        """The vectors (rows, dim) of some rows."""
        return self.points.take(rows) if self.queries is None else self.queries[rows]

    def neighbours(self, rows: Rows | slice) -> Floats:
        """The vectors (rows, k, dim) of some rows' neighbours."""
        ids = self.ids[rows]
        return self.points.take(ids.ravel()).reshape(*ids.shape, self.points.dim)

    def offsets(self, rows: Rows | slice) -> Floats:
        """The vectors (rows, k, dim) from some rows to their neighbours."""
        offsets = self.neighbours(rows)
        offsets -= self.centres(rows)[:, None]
        offsets[self.radii[rows] == 0] = 0  # a copy may differ by rounding
        return offsets

    def separations(self, rows: Rows | slice) -> NDArray[np.float64]:
        """From `distances`: those (rows, k, k) between some rows' neighbours; inf if unknown."""
        ids = self.ids[rows]
        left, right = np.broadcast_arrays(ids[:, :, None], ids[:, None, :])
        if not sparse.issparse(self.distances):
            return self.distances[left, right].astype(np.float64)
        known = self.distances[left.ravel(), right.ravel()].reshape(left.shape)
        known = np.maximum(known, known.transpose(0, 2, 1))
        return np.where((known > 0) | (left == right), known, np.inf)

    @property
    def knows_angles(self) -> bool:
        """Whether `gram` and `centred_gram` can be had."""
        return self.vectors is not None or isinstance(self.distances, np.ndarray)

    @property
    def gram_width(self) -> int:
        """The `width` of `map_rows` for work on them."""
        return self.k * max(0 if self.vectors is None else self.vectors.dim // 4, 4 * self.k)

    def gram(self, rows: Rows | slice) -> Floats:
        """The dot products (rows, k, k) of the offsets, in units of each row's last radius."""
        if self.vectors is None and self.knows_angles:
            squares = np.square(self.radii[rows], dtype=np.float64)
            products = (squares[:, :, None] + squares[:, None] - self.separations(rows) ** 2) / 2
        else:
            offsets = self.offsets(rows)
            products = offsets @ offsets.transpose(0, 2, 1)
        products /= np.maximum(products[:, -1:, -1:], _TINY)
        return products.astype(np.float32, copy=False)

    def centred_gram(self, rows: Rows | slice, dtype: Any = np.float32) -> NDArray[Any]:
        """The dot products (rows, k, k) of the neighbours about their mean, at about unit scale."""
        if self.vectors is None and self.knows_angles:
            products = self.separations(rows) ** 2 / -2
            scales = -products[:, 0].min(axis=1)
        else:
            offsets = self.neighbours(rows).astype(dtype, copy=False)
            offsets -= offsets[:, :1].copy()  # from a far outlier, rounding would swamp the spread
            products = offsets @ offsets.transpose(0, 2, 1)
            scales = np.diagonal(products, axis1=1, axis2=2).max(axis=1)
        products /= np.maximum(scales, _TINY)[:, None, None]
        products -= products.mean(axis=1, keepdims=True)
        products -= products.mean(axis=2, keepdims=True)
        return products.astype(dtype, copy=False)

    def map_rows(self, function: Callable[[slice], Any], width: int | None = None) -> Floats:
        """Join `function(rows)` over small slices, on all threads. A row needs `width` floats."""
        values = np.empty(len(self), np.float32)

        def work(start: int, stop: int) -> None:
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                values[start:stop] = function(slice(start, stop))

        for_chunks(work, len(self), max(1, block_rows(1) // (width or 4 * self.k)))
        return values

    def spanner(self, name: str = "hsp", **options: Any) -> Spanner:
        """A new sparse matrix of edge lengths, from each row to stored points."""
        provided = hooks.find("spanners", name)
        graph = provided.call(self, **options)
        shape = (len(self), self.stored_count)
        if not sparse.issparse(graph) or graph.shape != shape:
            found = f"a {type(graph).__name__} of shape {getattr(graph, 'shape', None)}"
            raise provided.fault(f"returned {found}, not a sparse matrix of shape {shape}")
        graph = Spanner(graph, dtype=np.float32, copy=not provided.built_in)
        if not has_valid_lengths(graph):
            raise provided.fault("returned a length that is NaN, infinite or negative")
        return graph


def has_valid_lengths(graph: Spanner) -> bool:
    return bool(graph.data.min(initial=0) >= 0 and graph.data.max(initial=0) < np.inf)


def to_chords(radii: Floats, metric: str) -> Floats:
    if metric == "angle":
        return np.multiply(2, np.sin(radii / 2))
    return np.sqrt(radii) if metric == "hamming" else radii


def from_chords(chords: Floats, metric: str) -> Floats:
    """Distances by `metric`, from Euclidean ones between unit vectors or vectors of bits."""
    if metric == "angle":
        return np.multiply(2, np.arcsin(np.minimum(chords / 2, 1)))
    return np.rint(np.square(chords)) if metric == "hamming" else chords
