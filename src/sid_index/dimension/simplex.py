"""Expected simplex skewness (Johnsson, Soneson and Fontes, 2015)."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_DIM
from sid_index.dimension.degenerate import dimensions
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.hooks import gives_dimension
from sid_index.kernels.compiler import kernel
from sid_index.search.vectors import Floats

Doubles = NDArray[np.float64]


@gives_dimension
def ess(near: Neighbourhood) -> Floats:
    """Expected simplex skewness (Johnsson et al., 2015): the mean sine between neighbours."""
    sines = _sines_in_balls()

    def formula(rows: slice) -> Any:
        return np.interp(_mean_sines(near.centred_gram(rows)), sines, np.arange(1, len(sines) + 1))

    return dimensions(near, formula, near.gram_width)


@kernel
def _mean_sines(grams: Floats) -> Doubles:
    """Over all pairs in each Gram matrix (k, k), weighted by their lengths."""
    count, k, _ = grams.shape
    means, squares = np.empty(count), np.empty(k, np.float32)
    for row in range(count):
        areas = weights = lengths = 0.0
        for i in range(k):
            squares[i], area = max(grams[row, i, i], np.float32(0)), np.float32(0)
            for j in range(i):
                product = grams[row, i, j]
                area += np.sqrt(max(squares[i] * squares[j] - product * product, np.float32(0)))
            length = np.sqrt(np.float64(squares[i]))
            areas, weights, lengths = (
                areas + float(area),
                weights + length * lengths,
                lengths + length,
            )
        means[row] = areas / weights
    return means


@cache
def _sines_in_balls() -> Doubles:
    """For each dimension n from 1: Γ(n/2)² / (Γ((n+1)/2)·Γ((n-1)/2)), by its recurrence."""
    sines, n = np.zeros(MAX_DIM), np.arange(1, MAX_DIM + 1, dtype=np.float64)
    for first, value in ((1, 2 / np.pi), (2, np.pi / 4)):
        squares = n[first:-2:2] ** 2
        sines[first::2] = value * np.append(1, np.cumprod(squares / (squares - 1)))
    return sines
