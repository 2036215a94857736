"""Estimators that compare the counts in two balls with their radii."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_count
from sid_index.dimension.degenerate import TIE, dimensions
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.hooks import gives_dimension
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats

Doubles = NDArray[np.float64]


@gives_dimension
def expansion(near: Neighbourhood) -> Floats:
    """The doublings in count when the radius doubles (Karger and Ruhl, 2002).

    The outer ball is the neighbourhood. Both hold the point, so no value exceeds log2(k + 1).
    """

    def formula(rows: slice) -> Floats:
        radii = near.radii[rows]
        inner = (radii > 0) & (2 * radii <= radii[:, -1:] * (1 + TIE))
        return np.log2((1 + (radii > 0).sum(axis=1)) / (1 + inner.sum(axis=1)))

    return dimensions(near, formula)


@gives_dimension
def ged(
    near: Neighbourhood, *, ranks: tuple[int, int] | None = None, percentile: float = 50
) -> Floats:
    """Generalized expansion dimension (Houle, Kashima and Nett, 2012).

    Every two balls of unequal radius give a test. This takes the `percentile` of each ball's
    tests, and then of those, over the first to the last of `ranks`, which count from 1.
    """
    if ranks is not None and np.shape(ranks) != (2,):
        raise ValueError(f"ranks must be a first and a last rank, such as (5, 20), but is {ranks}.")
    first, last = (1, near.k) if ranks is None else ranks
    first = as_count(first, "The first of ranks", most=near.k - 1)
    last = as_count(last, "The last of ranks", least=first + 1, most=near.k)
    if not 0 <= percentile <= 100:
        raise ValueError(f"percentile must be from 0 to 100, but is {percentile}.")
    chosen = slice(first - 1, last)

    def formula(rows: slice) -> Doubles:
        tests = _tests(near.radii[rows, chosen], _counts(near, rows)[:, chosen], near.metric)
        return _percentile(_percentile(tests, percentile), percentile)

    return dimensions(near, formula, width=8 * (last - first + 1) ** 2)


def _counts(near: Neighbourhood, rows: slice) -> Doubles:
    """The number of points in the ball (rows, k) at each rank. NaN marks a ball to leave out."""
    radii = near.radii[rows]
    counts = np.cumsum(radii > 0, axis=1, dtype=np.float64)
    if near.metric == "hamming":
        # All ties at a radius form one ball, which stands at the last of their ranks.
        counts[:, :-1][radii[:, :-1] == radii[:, 1:]] = 0
        counts[:, -1] = 0 if near.vectors is None else _count_within(near, rows)
    return np.where(counts > 0, counts, np.nan)


def _count_within(near: Neighbourhood, rows: slice) -> NDArray[Any]:
    """How many distinct points lie within the last Hamming radius, with the ties beyond rank k."""
    centres, limits = near.centres(rows), near.radii[rows, -1:]
    scanner, counts = Scanner(near.points, near.distinct), np.zeros(len(centres))
    open_rows, depth = np.arange(len(centres)), 4 * near.k
    while len(open_rows):
        _, distances = scanner.search(centres[open_rows], depth)
        inside = distances <= limits[open_rows]
        counts[open_rows] = (inside & (distances > 0)).sum(axis=1)
        open_rows, depth = open_rows[inside[:, -1]], 4 * depth
    return counts


def _tests(radii: Floats, counts: Doubles, metric: str) -> Doubles:
    """The dimension (rows, k, k) that each two balls imply, or NaN."""
    growth = _differences(np.log(counts))
    if metric == "l2":
        tests = growth / _differences(np.log(radii, dtype=np.float64))
    else:
        from sid_index.dimension.volumes import log_volumes, solve_dimension  # loads much of SciPy

        volumes = log_volumes(np.where(radii > 0, radii, 1), metric)
        tests = solve_dimension(volumes, growth)
        tests = np.where(growth > 0, tests, tests.transpose(0, 2, 1))
    tests[radii[:, :, None] == radii[:, None, :]] = np.nan
    return tests


def _differences(values: Doubles) -> Doubles:
    return values[:, :, None] - values[:, None, :]


def _percentile(values: Doubles, percentile: float) -> Doubles:
    """Along the last axis, without the NaNs. NumPy's nanpercentile loops over rows in Python."""
    missing = np.isnan(values)
    ordered = np.sort(np.where(missing, np.inf, values), axis=-1)
    place = (values.shape[-1] - 1 - missing.sum(axis=-1, keepdims=True)) * (percentile / 100)
    low, high = (
        np.take_along_axis(ordered, side(place).astype(np.intp), axis=-1)
        for side in (np.floor, np.ceil)
    )
    return (low + (high - low) * (place % 1))[..., 0]
