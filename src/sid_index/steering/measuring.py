"""Structural ID, measured one region at a time, so that the host is never decoded whole.

A region is a group of nearby cells: the host's lists, or clusters of ours. Intrinsic dimension is
local, and does not change when rows are thinned out, so a region can be measured by itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.core.measuring import measure_rows
from sid_index.progress import stage
from sid_index.search.kmeans import kmeans, nearest_centroid
from sid_index.search.near_duplicates import copy_groups
from sid_index.search.vectors import Floats, Rows, Vectors, block_slices
from sid_index.steering.list_model import LIST_TRAITS
from sid_index.steering.reranking import TINY
from sid_index.steering.state import SteeredState

MOST_MEASURED = 2_000_000  # beyond this, a row takes the ID of the nearest one that was measured
_REGION_ROWS, _REGION_VALUES = 24_000, 1 << 24
_WORTH_HIDING = 0.02  # the share of rows with near copies, from which stand-ins must hide theirs
UNMEASURED = 255  # as a count of copies
_CELLS_IN_REGION, _SAMPLE_PER_CELL = 8, 32


@dataclass(frozen=True, eq=False)
class Measures:
    """By row, apart from the last two."""

    structural_id: Floats
    log_spacings: NDArray[np.float16]  # of the squared distance to a near neighbour
    copies: NDArray[np.uint8]  # other rows that are near copies
    cells: NDArray[Any]
    traits: Floats  # (LIST_TRAITS, cells)
    longest: float  # norm


def measure(state: SteeredState, rng: np.random.Generator) -> Measures:
    count = state.count
    values, log_spacings = np.ones(count, np.float32), np.zeros(count, np.float16)
    copies, longest = np.zeros(count, np.uint8), 0.0
    if count == 0:
        return Measures(values, log_spacings, copies, copies, np.zeros((LIST_TRAITS, 0), "f4"), 0)
    dim = state.take(np.zeros(1, np.int64)).shape[1]
    size = min(_REGION_ROWS, _REGION_VALUES // dim)
    centroids, cells = _cells_of(state, size, dim, rng)
    sums, thinning = np.zeros((LIST_TRAITS, len(centroids))), max(count / MOST_MEASURED, 1)
    with stage("Estimating structural ID", count) as advance:
        for rows in _regions(centroids, cells, int(size * thinning), rng):
            is_measured = np.zeros(len(rows), np.bool_)
            is_measured[rng.permutation(len(rows))[: max(int(len(rows) / thinning), 1)]] = True
            sample = rows[is_measured]
            blocks = (state.take(sample[part]) for part in block_slices(len(sample), dim))
            vectors = Vectors.from_blocks(blocks, len(sample), dim)
            values[sample], radii = measure_rows(state.settings.estimator, vectors, rng)
            groups = copy_groups(vectors, rng, least_share=_WORTH_HIDING).representatives
            log_spacings[sample] = np.log(np.square(radii, dtype=np.float64) + TINY)
            copies[sample] = (np.bincount(groups)[groups] - 1).clip(max=UNMEASURED - 1)
            for part in block_slices(len(sample), dim):
                points, held = vectors.take(part), sample[part]
                longest = max(longest, float(np.linalg.norm(points, axis=1).max()))
                if state.host.lists is not None:
                    mapped = state.host.mapped(points)
                    sums += _trait_sums(mapped, values[held], cells[held], centroids)
            for others, sources in _nearest_measured(state, rows, is_measured, cells, vectors):
                values[others], log_spacings[others] = values[sources], log_spacings[sources]
                copies[others] = UNMEASURED
            advance(len(rows))
    counts = np.bincount(cells[copies < UNMEASURED], minlength=len(centroids))
    return Measures(values, log_spacings, copies, cells, _traits(sums, counts), longest)


def _cells_of(
    state: SteeredState, size: int, dim: int, rng: np.random.Generator
) -> tuple[Floats, NDArray[Any]]:
    """Centroids, and the cell of each row."""
    host, count = state.host, state.count
    if host.lists is not None:
        centroids = host.lists.centroids
        cells = np.empty(count, np.min_scalar_type(len(centroids)))
        for cell in range(len(centroids)):
            with host.lock:
                rows = host.rows_in(cell)
            cells[rows[rows < count]] = cell
        return centroids, cells
    if count <= size:
        return np.zeros((1, dim), np.float32), np.zeros(count, np.uint8)
    wanted = _CELLS_IN_REGION * -(-min(count, MOST_MEASURED) // size)
    sample = np.sort(rng.choice(count, min(count, _SAMPLE_PER_CELL * wanted), replace=False))
    centroids = kmeans(state.take(sample), wanted, rng)
    cells = np.empty(count, np.min_scalar_type(wanted))
    for start in range(0, count, size):
        rows = np.arange(start, min(start + size, count))
        cells[rows] = nearest_centroid(state.take(rows), centroids)
    return centroids, cells


def _regions(
    centroids: Floats, cells: NDArray[Any], size: int, rng: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    """The rows of each region, cell after cell. A cell that is too large is dealt out at random."""
    sizes = np.bincount(cells, minlength=len(centroids))
    for group in _halved(centroids, sizes, np.flatnonzero(sizes), size):
        wanted = np.zeros(len(centroids), np.bool_)
        wanted[group] = True
        rows = np.flatnonzero(wanted[cells])
        if len(rows) > 2 * size:
            yield from map(np.sort, np.array_split(rng.permutation(rows), -(-len(rows) // size)))
        else:
            yield rows[np.argsort(cells[rows], kind="stable")]


def _halved(
    centroids: Floats, sizes: NDArray[Any], group: NDArray[Any], size: int
) -> Iterator[NDArray[Any]]:
    """Cut a group of cells across its principal axis, until each part is small enough."""
    total = int(sizes[group].sum())
    if total <= size or len(group) == 1:
        yield group
        return
    points = centroids[group] - centroids[group].mean(axis=0)
    points /= np.abs(points).max() + TINY
    axis = points[np.vecdot(points, points).argmax()]
    for _ in range(8):
        axis = (points @ axis) @ points
        axis /= np.abs(axis).max() + TINY
    ordered, parts = group[np.argsort(points @ axis, kind="stable")], -(-total // size)
    cut = np.searchsorted(sizes[ordered].cumsum(), total * (parts // 2) / parts)
    for half in np.split(ordered, [int(np.clip(cut, 1, len(group) - 1))]):
        yield from _halved(centroids, sizes, half, size)


def _nearest_measured(
    state: SteeredState, rows: Rows, is_measured: NDArray[np.bool_], cells: Any, vectors: Vectors
) -> Iterator[tuple[Rows, Rows]]:
    """Rows that were not measured, and the nearest that was: in their cell, if it has one."""
    sample, others = rows[is_measured], rows[~is_measured]
    starts = np.flatnonzero(np.diff(cells[others])) + 1
    for same in np.split(others, starts) if len(others) else ():
        places = np.flatnonzero(cells[sample] == cells[same[0]])
        places = places if len(places) else np.arange(len(sample))
        near = vectors.take(places)
        for part in block_slices(len(same), vectors.dim):
            yield same[part], sample[places[nearest_centroid(state.take(same[part]), near)]]


def _trait_sums(points: Floats, values: Floats, cells: NDArray[Any], centroids: Floats) -> Any:
    wide = points.astype(np.float64)
    residuals = wide - centroids[cells]
    logs = np.log(np.abs(values) + 1e-3)
    columns = np.vecdot(residuals, residuals), logs, np.vecdot(wide, wide)
    return np.array([np.bincount(cells, column, len(centroids)) for column in columns])


def _traits(sums: NDArray[np.float64], counts: NDArray[np.int64]) -> Floats:
    """Means, drawn towards the typical list's, which also serves the empty lists."""
    filled = counts > 0
    if not filled.any():
        return np.zeros(sums.shape, np.float32)
    typical = np.median(sums[:, filled] / counts[filled], axis=1, keepdims=True)
    means = (sums + typical) / (counts + 1)
    means[::2] = np.log(means[::2] + TINY)
    return means.astype(np.float32)
