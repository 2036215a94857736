"""Groups of near copies: rows that lie far closer to each other than to any other row.

They would use up each other's links, and make every estimate of dimension read too low. So the
first row of a group represents it, as it does for equal rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.search.duplicates import distinct_rows, first_copies
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors, block_slices

Ids = NDArray[np.int32]

_SAMPLE, _LARGEST, _OUTSIDE = 256, 128, 16  # rows; neighbours of each; those beyond any group
_ANSWERS = 10  # neighbours that a search usually wants
_GAP = 4  # the least ratio between the distances outside and inside a group
_CHANCE = 1e-4  # of such a gap, under the expansion law
_CELL = 8  # the width of a hash cell, in distances between near copies
_MOST_ROUNDS, _IDLE_ROUNDS = 24, 4


class Groups(NamedTuple):
    representatives: Ids  # per row, the first row of its group
    radius: float  # within which rows are near copies


class _Survey(NamedTuple):
    radius: float
    share: float  # that have a near copy: of the rows, or of their neighbours if that is more
    typical: float  # distance between near copies


def copy_groups(
    vectors: Vectors, rng: np.random.Generator, *, least_share: float = 0, largest: int = _LARGEST
) -> Groups:
    """Group equal rows, and near copies too if at least `least_share` of a sample has one.

    The radius comes from the data. Clumps of over `largest` rows count as clusters in choosing it.
    """
    equal = first_copies(vectors)
    rows = distinct_rows(equal)
    survey = _survey(vectors, rows, largest, rng)
    if survey.radius == 0 or survey.share < least_share:
        return Groups(equal, survey.radius)
    return Groups(_merged(vectors, rows, survey, rng)[equal], survey.radius)


def spreads_of(vectors: Vectors, representatives: NDArray[Any]) -> Floats | None:
    """Per row, the distance to its farthest near copy. None if all copies are equal."""
    rows = np.arange(len(representatives))
    members = np.flatnonzero((representatives != rows) & (representatives >= 0))
    spreads = np.zeros(len(rows), np.float32)
    gaps = _distances(vectors, members, representatives[members])
    np.maximum.at(spreads, representatives[members], gaps)
    return spreads if gaps.any() else None


def _survey(vectors: Vectors, rows: Ids, largest: int, rng: np.random.Generator) -> _Survey:
    depth = min(largest + _OUTSIDE, max(len(rows) // 8, min(len(rows) // 2, 2 * _OUTSIDE)))
    if depth <= _OUTSIDE:
        return _Survey(0, 0, 0)
    sample = vectors.take(rng.choice(rows, min(_SAMPLE, len(rows)), replace=False))
    scanner = Scanner(vectors, rows)
    found, squares = scanner.search(sample, depth + 1)
    found, squares = found[:, 1:], squares[:, 1:]
    logs = np.log(squares.astype(np.float64) + 1e-45) / 2
    # By maximum likelihood, from the neighbours outside each possible group.
    sums = np.cumsum((logs[:, -1:] - logs)[:, ::-1], axis=1)[:, ::-1]
    sizes = np.arange(depth - _OUTSIDE + 1)
    dimensions = (depth - sizes) / (sums[:, sizes] + 1e-9)
    gaps = np.diff(logs, axis=1, prepend=logs[:, :1])[:, sizes]
    is_group = (gaps > math.log(_GAP)) & (gaps * sizes * dimensions > -math.log(_CHANCE))
    outside = np.arange(len(logs)), (is_group * sizes).max(axis=1)
    dimension = float(np.median(dimensions[outside]))
    radius = math.exp(np.quantile(logs[outside], 0.1)) * min(1 / _GAP, 1e-3 ** (1 / dimension))
    radii = np.exp(logs)
    near = radii[radii <= radius]
    typical = max(float(np.quantile(near, 0.9)), radius / 16) if len(near) > 16 else radius / 2
    # A small clump near the centre can be close to everything, and traps the walks that meet it.
    places = np.arange(len(found))
    answers = scanner.search(vectors.take(found[places, places % _ANSWERS]), 2)[1][:, 1]
    share = max((radii[:, 0] <= radius).mean(), (answers <= radius**2).mean())
    return _Survey(radius, float(share), typical)


def _merged(vectors: Vectors, rows: Ids, survey: _Survey, rng: np.random.Generator) -> Ids:
    """Hash by random projections, and join each row to the first of its cell if that is near."""
    parents = np.arange(len(vectors), dtype=np.int32)
    width, idle = _CELL * survey.typical, 0
    # The chance that one projection leaves two unrelated neighbours in one cell.
    collision = min(width / (2.5 * _GAP * survey.radius), 0.55)
    projections = math.ceil(math.log(len(rows)) / -math.log(collision))
    for _ in range(_MOST_ROUNDS):
        cells = _cells(vectors, rows, width, projections, rng)
        _, first, cell = np.unique(cells, return_index=True, return_inverse=True)
        members, leaders = rows, rows[first[cell]]
        members, leaders = members[members != leaders], leaders[members != leaders]
        near = _distances(vectors, members, leaders) <= survey.radius
        parents[members[near]] = leaders[near]
        rows, idle = rows[parents[rows] == rows], 0 if near.any() else idle + 1
        if idle == _IDLE_ROUNDS:
            break
    while (parents[parents] != parents).any():
        parents = parents[parents]
    return parents


def _cells(
    vectors: Vectors, rows: Ids, width: float, projections: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    directions = rng.standard_normal((vectors.dim, projections), np.float32)
    shifts, salt = rng.random(projections), rng.integers(1 << 62, size=projections)
    origin, cells = vectors.take(rows[len(rows) // 2, None]), np.empty(len(rows), np.int64)
    for part in block_slices(len(rows), vectors.dim + projections):
        places = ((vectors.take(rows[part]) - origin) @ directions).astype(np.float64) / width
        cells[part] = np.floor(places + shifts).clip(-1e18, 1e18).astype(np.int64) @ salt
    return cells


def _distances(vectors: Vectors, rows: NDArray[Any], others: NDArray[Any]) -> Floats:
    distances = np.empty(len(rows), np.float32)
    for part in block_slices(len(rows), vectors.dim):
        gaps = vectors.take(rows[part]) - vectors.take(others[part])
        distances[part] = np.sqrt(np.vecdot(gaps, gaps))
    return distances
