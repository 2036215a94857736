"""From any `data` and metric to points in Euclidean space, where estimators work."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from sid_index.checks import MAX_VALUE, as_matrix, check_finite
from sid_index.dimension.neighbourhood import RADIUS_METRICS, Ids
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.reading import codec_for, read_host
from sid_index.index.base import Index
from sid_index.search.duplicates import distinct_rows, first_copies
from sid_index.search.vectors import Floats, Rows, Vectors, block_slices

Block = NDArray[Any]
Mapping = Callable[[Block], Block]
Embedding = tuple[Vectors, Mapping]  # the stored points, and how queries join them

METRICS = ("l2", "ip", "cosine", "angle", "hamming")
_SAFE_SPREAD = (2.0**-30, 2.0**30)  # squared distances stay well inside float32
_UNIT = 1e-6  # a length this close to 1 is 1, as far as float32 can tell


@dataclass(frozen=True, eq=False)
class Points:
    """The stored points. `metric` is what radii between them will measure."""

    vectors: Vectors
    metric: str
    read_queries: Callable[[Any, str], Block]
    to_query: Mapping

    def place(self, queries: Any) -> Floats:
        rows = self.read_queries(queries, "queries")
        placed = np.empty((len(rows), self.vectors.dim), np.float32)
        for part in block_slices(*rows.shape):
            block = self.to_query(rows[part])
            check_finite(block, "queries", part.start)
            placed[part] = block
        return placed

    @cached_property
    def originals(self) -> Ids:
        return first_copies(self.vectors)

    @cached_property
    def distinct(self) -> Ids:
        return distinct_rows(self.originals)


@dataclass(frozen=True, eq=False)
class _Source:
    """Rows in their own precision, from an array or an index. `to_stored` reads users' queries."""

    rows: Block | Vectors
    metric: str = "l2"
    to_stored: Callable[[Any, str], Block] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def dim(self) -> int:
        return self.rows.dim if isinstance(self.rows, Vectors) else self.rows.shape[1]

    def take(self, part: Rows | slice) -> Block:
        return self.rows.take(part) if isinstance(self.rows, Vectors) else self.rows[part]

    def blocks(self) -> Iterator[Block]:
        return (self.take(part) for part in block_slices(len(self), self.dim))

    def unchanged(self) -> Vectors:
        return self.rows if isinstance(self.rows, Vectors) else Vectors.view_of(self.rows)


def as_points(data: Any, metric: str | None = None) -> Points:
    """Read vectors, a host or its file, or an augmented index. Float32 rows are used in place."""
    if metric not in (None, *METRICS):
        raise ValueError(f"The metric {metric!r} is not supported. Choose from {METRICS}.")
    source = _read(data, metric)
    if len(source) == 0:
        raise ValueError("The data has no rows, so there is nothing to measure.")
    metric = metric or source.metric
    embed = {"l2": _conditioned, "ip": _lifted, "hamming": _bits}.get(metric, _on_sphere)
    vectors, to_query = embed(source)
    read_queries = source.to_stored or partial(as_matrix, dim=source.dim)
    return Points(vectors, metric if metric in RADIUS_METRICS else "l2", read_queries, to_query)


def _read(data: Any, metric: str | None) -> _Source:
    if isinstance(data, Vectors):
        return _Source(data)
    if isinstance(data, Index):
        return _indexed(data.live_vectors(), data._blueprint)
    if isinstance(data, str | Path) and Path(data).suffix == ".npy":
        data = np.load(data, mmap_mode="r")
    if sparse.issparse(data):
        raise TypeError("The data is a sparse matrix. Convert it with .toarray().")
    if hasattr(data, "__array__") or isinstance(data, list | tuple):
        return _Source(as_matrix(data, "data"))
    return _read_host(data, metric)


def _read_host(host: Any, metric: str | None) -> _Source:
    host_metric = "cosine" if metric == "angle" else None if metric == "hamming" else metric
    contents = read_host(host, metric=host_metric)
    vectors = contents.vectors
    if contents.live is not None:
        vectors = vectors.subset(np.flatnonzero(contents.live))
    return _indexed(vectors, contents.blueprint)


def _indexed(vectors: Vectors, blueprint: Blueprint) -> _Source:
    metric = "hamming" if blueprint.dialect == "faiss-binary" else blueprint.metric
    return _Source(vectors, metric, codec_for(blueprint).to_stored)


def _mapped(source: _Source, mapping: Mapping) -> Embedding:
    return Vectors.from_blocks(map(mapping, source.blocks()), len(source), source.dim), mapping


def _conditioned(source: _Source) -> Embedding:
    """Remove an offset or a scale that float32 could not carry. Neither changes a dimension."""
    sample = source.take(np.arange(0, len(source), len(source) // 256 + 1))
    wide = np.nan_to_num(sample.astype(np.float64), posinf=0, neginf=0)
    middle = np.median(wide, axis=0)
    spreads = np.median(np.abs(wide - middle), axis=0)
    spread = spreads.max() or np.abs(wide - middle).max() or 1.0
    scale = 1.0 if _SAFE_SPREAD[0] < spread < _SAFE_SPREAD[1] else 2.0 ** -np.frexp(spread)[1]
    shift = np.where(np.abs(middle) > 16 * spread, middle, 0)
    narrow = np.can_cast(sample.dtype, np.float32)
    if not narrow:
        _warn_if_blurred(_shifted(wide, shift, scale))
    if scale == 1 and (narrow or not shift.any()):
        return source.unchanged(), np.asarray
    return _mapped(source, partial(_shifted, shift=shift, scale=scale))


def _warn_if_blurred(sample: Block) -> None:
    """No one shift suits clusters that lie millions of times their own width apart."""
    rows = np.unique(sample.clip(-MAX_VALUE, MAX_VALUE), axis=0)
    errors = np.linalg.norm(rows - rows.astype(np.float32), axis=1)
    radii = np.sort(squareform(pdist(rows)), axis=1)[:, min(3, len(rows) - 1)]
    if len(rows) > 1 and (errors > radii / 100).any():
        warnings.warn(
            "Some rows lie too close together, for their distance from the rest, to be told apart "
            "in float32, so their values are unreliable. Measure far-apart groups one at a time.",
            RuntimeWarning,
            stacklevel=2,
        )


def _shifted(block: Block, shift: Block, scale: float) -> Block:
    return (block - shift) * scale


def _on_sphere(source: _Source) -> Embedding:
    if all((np.abs(_lengths(block) - 1) < _UNIT).all() for block in source.blocks()):
        return source.unchanged(), _unit_length
    return _mapped(source, _unit_length)


def _lengths(block: Block) -> Block:
    return np.sqrt(np.einsum("ij,ij->i", block, block, dtype=np.float64))[:, None]


def _unit_length(block: Block) -> Block:
    lengths = _lengths(block)
    if not lengths.all():
        raise ValueError(
            "A row is all zeros, so it has no direction to compare. Drop such rows, as with "
            "rows[rows.any(axis=1)], or use metric='l2'."
        )
    with np.errstate(invalid="ignore"):  # the caller names a row that is not finite
        return block / np.where(np.abs(lengths - 1) < _UNIT, 1, lengths)


def _lifted(source: _Source) -> Embedding:
    """One more coordinate puts all points on a sphere, with queries on its equator.

    With M the largest norm, a query's squared distances are then in proportion to M·|q| - q·x.
    """
    vectors = source.unchanged()
    radius = max(_lengths(block).max() for block in vectors.blocks()) or 1.0

    def lift(block: Block) -> Block:
        lengths = _lengths(block) / radius
        heights = np.where(lengths < 1 - _UNIT, np.sqrt(np.abs(1 - lengths**2)), 0)
        return np.hstack([block / radius, heights])

    lifted = Vectors.from_blocks(map(lift, vectors.blocks()), len(source), source.dim + 1)
    return lifted, _on_equator


def _on_equator(block: Block) -> Block:
    return np.pad(_unit_length(block), ((0, 0), (0, 1)))


def _bits(source: _Source) -> Embedding:
    return _mapped(source, _checked_bits)


def _checked_bits(block: Block) -> Block:
    if not ((block == 0) | (block == 1)).all():
        raise ValueError(
            "metric='hamming' takes one bit per column, as 0 or 1. "
            "Unpack bytes with numpy.unpackbits(codes, axis=1)."
        )
    return block.astype(np.uint8)
