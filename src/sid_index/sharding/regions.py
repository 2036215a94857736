"""Cutting space into many small cells, and grouping them into shards of equal search cost."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sid_index.core.measuring import NEIGHBOURS
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.neighbours.knn import knn
from sid_index.search.duplicates import distinct_rows, first_copies
from sid_index.search.kmeans import kmeans, nearest_centroid
from sid_index.search.vectors import Floats, Vectors

Owners = NDArray[np.int64]

_CELLS_PER_SHARD, _MOST_CELLS = 128, 8192
_ROWS_PER_CELL = 64  # in the sample
_MOST_SAMPLE_VALUES = 1 << 26
_COST_RANGE = 3  # no row counts as more than this many times dearer or cheaper than the median
_SLACK = 0.04  # how far a shard's cost may stray from the mean, to keep neighbours together
_DIFFUSION_STEPS, _MOST_SWEEPS = 60, 12


def sample_size(shards: int, dim: int) -> int:
    wanted = _ROWS_PER_CELL * min(_CELLS_PER_SHARD * shards, _MOST_CELLS)
    return max(min(wanted, _MOST_SAMPLE_VALUES // dim), 4 * shards)


def draw_regions(sample: Floats, shards: int, seed: int) -> tuple[Floats, Owners]:
    """The centres (cells, dim) of the cells, and the shard that owns each."""
    representatives = first_copies(Vectors(sample))
    distinct = distinct_rows(representatives)
    points = sample if len(distinct) == len(sample) else sample[distinct]
    if len(points) <= max(shards, NEIGHBOURS):
        return points, np.arange(len(points)) % shards
    count = min(max(len(points) // _ROWS_PER_CELL, 4 * shards), len(points))
    centres = kmeans(points, count, np.random.default_rng(seed))
    cells = nearest_centroid(points, centres)
    rows = np.arange(len(points), dtype=np.int32)
    ids, radii = knn(Vectors(points), rows, NEIGHBOURS, recall=0.9, seed=seed)
    near = Neighbourhood(vectors=Vectors(points), ids=ids, radii=radii)
    row_costs = (
        _search_costs(run_estimator("structural", near)) * np.bincount(representatives)[distinct]
    )
    costs, ties = np.bincount(cells, row_costs, count), _ties(cells, ids, count)
    owners = _bisected(centres, costs, ties, shards)
    return centres, _refined(owners, costs, ties, shards)


def _search_costs(dimensions: Floats) -> Floats:
    """Queries fall where the rows are, and a walk's work rises with the local dimension."""
    return (dimensions / np.median(dimensions)).clip(1 / _COST_RANGE, _COST_RANGE)


def _ties(cells: NDArray[Any], neighbours: NDArray[Any], count: int) -> sparse.csr_array:
    """How many pairs of near neighbours each two cells separate."""
    nearest = cells[neighbours[:, :10]]
    apart = nearest != cells[:, None]
    pairs = cells[np.nonzero(apart)[0]], nearest[apart]
    ties = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(count, count))
    return ties + ties.T


def _bisected(centres: Floats, costs: NDArray[Any], ties: sparse.csr_array, shards: int) -> Owners:
    """Halve the cells again and again, where few ties cross and the costs are in proportion."""
    if shards == 1 or len(costs) <= shards:
        return np.arange(len(costs)) % shards
    order, fewer = np.argsort(_positions(centres, ties)), shards // 2
    cut = np.abs(np.cumsum(costs[order]) - costs.sum() * fewer / shards).argmin() + 1
    owners = np.empty(len(costs), np.int64)
    sides = np.split(order, [np.clip(cut, fewer, len(costs) - shards + fewer)])
    for side, first, count in zip(sides, (0, fewer), (fewer, shards - fewer), strict=True):
        owners[side] = first + _bisected(centres[side], costs[side], ties[side][:, side], count)
    return owners


def _positions(centres: Floats, ties: sparse.csr_array) -> NDArray[Any]:
    """The widest direction, diffused along the ties, which tends to the graph's Fiedler vector."""
    offsets = centres.astype(np.float64) - centres.mean(axis=0)
    positions = offsets @ offsets[np.vecdot(offsets, offsets).argmax()]
    degrees = ties.sum(axis=1) + 1
    for _ in range(_DIFFUSION_STEPS):
        positions = positions + (ties @ positions + positions) / degrees
        positions -= np.average(positions, weights=degrees)
        positions /= np.abs(positions).max() or 1
    return positions


def _refined(owners: Owners, costs: NDArray[Any], ties: sparse.csr_array, shards: int) -> Owners:
    """Move each cell to the shard that it has most ties with, as far as the balance allows."""
    loads = np.bincount(owners, costs, shards)
    least, most = loads.mean() * (1 - _SLACK), loads.mean() * (1 + _SLACK)
    for _ in range(_MOST_SWEEPS):
        before = owners.copy()
        for cell, (own, cost) in enumerate(zip(before, costs, strict=True)):
            row = slice(*ties.indptr[cell : cell + 2])
            pulls = np.bincount(owners[ties.indices[row]], ties.data[row], shards)
            best = np.where(loads + cost <= most, pulls, 0).argmax()
            if (
                pulls[best] > pulls[own]
                and loads[own] - cost >= least
                and loads[best] + cost <= most
            ):
                owners[cell] = best
                loads[[own, best]] += -cost, cost
        if (owners == before).all():
            break
    return owners
