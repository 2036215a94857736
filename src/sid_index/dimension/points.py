"""From vectors under any metric to points in Euclidean space, where estimators work."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from sid_index.checks import MAX_VALUE, as_matrix, check_finite
from sid_index.dimension.near_copies import NearDuplicates, find_near_copies
from sid_index.dimension.neighbourhood import RADIUS_METRICS, Ids, from_chords
from sid_index.dimension.point_set import DEFAULT_K, PointSet
from sid_index.neighbours.knn import Neighbours, knn
from sid_index.search.duplicates import first_copies
from sid_index.search.lifting import lifted, on_equator
from sid_index.search.vectors import Floats, Rows, Vectors, block_slices

Block = NDArray[Any]
Mapping = Callable[[Block], Block]

_SAFE_SPREAD = (2.0**-30, 2.0**30)  # squared distances stay well inside float32
_UNIT = 1e-6  # a length this close to 1 is 1, as far as float32 can tell


class Embedding(NamedTuple):
    vectors: Vectors
    to_query: Mapping  # how queries join them
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Points(PointSet):
    """The stored points. `metric` is what radii between them will measure."""

    vectors: Vectors
    metric: str
    read_queries: Callable[[Any, str], Block]
    to_query: Mapping
    scale: float = 1.0
    groups: NearDuplicates | None = None  # if near copies count as copies

    def __len__(self) -> int:
        return len(self.vectors)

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
        return first_copies(self.vectors) if self.groups is None else self.groups.representatives

    @property
    def copy_radius(self) -> float:
        return 0 if self.groups is None else self.groups.radius

    def as_queries(self, rows: Rows) -> Floats:
        return self.vectors.take(self.originals[rows])

    def subset(self, rows: Rows) -> Self:
        return replace(self, vectors=self.vectors.subset(rows), groups=None)

    def with_near_copies_merged(self, k: int | None, seed: int) -> Self:
        groups = find_near_copies(self.vectors, self.originals, k or DEFAULT_K, seed)
        return replace(self, groups=groups)

    def _nearest(self, k: int, queries: Floats | None, recall: float, seed: int) -> Neighbours:
        return knn(self.vectors, self.distinct, k, queries, recall=recall, seed=seed)

    def _described(self, found: Neighbours, k: int | None, queries: Any) -> dict[str, Any]:
        return {
            "ids": found[0],
            "radii": from_chords(found[1], self.metric),
            "vectors": self.vectors,
            "queries": queries,
            "metric": self.metric,
        }


@dataclass(frozen=True, eq=False)
class Source:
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


def euclidean_points(source: Source, metric: str | None = None) -> Points:
    """Under `metric`, or else the source's own. Float32 rows are used in place."""
    if len(source) == 0:
        raise ValueError("The data has no rows, so there is nothing to measure.")
    metric = metric or source.metric
    embed = {"l2": _conditioned, "ip": _lifted, "hamming": _bits}.get(metric, _on_sphere)
    vectors, to_query, scale = embed(source)
    read_queries = source.to_stored or partial(as_matrix, dim=source.dim)
    radius_metric = metric if metric in RADIUS_METRICS else "l2"
    return Points(vectors, radius_metric, read_queries, to_query, scale)


def _mapped(source: Source, mapping: Mapping) -> Embedding:
    blocks = map(mapping, source.blocks())
    return Embedding(Vectors.from_blocks(blocks, len(source), source.dim), mapping)


def _conditioned(source: Source) -> Embedding:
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
        return Embedding(source.unchanged(), np.asarray)
    return _mapped(source, partial(_shifted, shift=shift, scale=scale))._replace(scale=scale)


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


def _on_sphere(source: Source) -> Embedding:
    if all((np.abs(_lengths(block) - 1) < _UNIT).all() for block in source.blocks()):
        return Embedding(source.unchanged(), _unit_length)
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


def _lifted(source: Source) -> Embedding:
    """One more coordinate puts all points on a sphere, with queries on its equator.

    With M the largest norm, a query's squared distances are then in proportion to M·|q| - q·x.
    """
    vectors = source.unchanged()
    radius = max(_lengths(block).max() for block in vectors.blocks()) or 1.0

    blocks = (lifted(block / radius, 1.0) for block in vectors.blocks())
    return Embedding(Vectors.from_blocks(blocks, len(source), source.dim + 1), _on_equator)


def _on_equator(block: Block) -> Block:
    return on_equator(_unit_length(block), 1.0)  # which refuses a row of zeros


def _bits(source: Source) -> Embedding:
    return _mapped(source, _checked_bits)


def _checked_bits(block: Block) -> Block:
    if not ((block == 0) | (block == 1)).all():
        raise ValueError(
            "metric='hamming' takes one bit per column, as 0 or 1. "
            "Unpack bytes with numpy.unpackbits(codes, axis=1)."
        )
    return block.astype(np.uint8)
