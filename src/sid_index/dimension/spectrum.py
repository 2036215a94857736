"""Counting the large eigenvalues of many small symmetric matrices, without computing them all.

LAPACK takes one matrix at a time, and at this size spends most of it on overhead. Here the
matrices lie along the last axis, so that every step runs on many of them at once.
"""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import kernel
from sid_index.search.vectors import Floats

Doubles = NDArray[np.float64]

_TOGETHER = 64
_BISECTIONS = 24  # as many bits as float32 has
_TINY = 1e-30


def count_large_eigenvalues(matrices: Floats, share: float) -> NDArray[np.int64]:
    """For positive semidefinite matrices (n, k, k), how many exceed `share` of the largest."""
    counts = np.empty(len(matrices), np.int64)
    for start in range(0, len(matrices), _TOGETHER):
        part = slice(start, start + _TOGETHER)
        stacked = np.array(matrices[part].transpose(1, 2, 0), np.float64, order="C")
        diagonal, squares = _tridiagonal(stacked)
        largest = _largest_eigenvalue(diagonal, squares)
        counts[part] = _count_above(diagonal, squares, share * largest)
    return counts


@kernel
def _tridiagonal(matrices: Doubles) -> tuple[Doubles, Doubles]:
    """Householder's reduction of (k, k, n): the diagonal, and the squares of the entries before it.

    Only the lower triangle is read, and it is overwritten.
    """
    size, _, count = matrices.shape
    diagonal, squares = np.empty((size, count)), np.zeros((size, count))
    for last in range(size - 1, 0, -1):
        mirror = matrices[last, :last]
        _into_mirror(mirror, squares[last])
        _reflect(matrices, mirror)
    for at in range(size):
        for lane in range(count):
            diagonal[at, lane] = matrices[at, at, lane]
    return diagonal, squares


@kernel
def _into_mirror(row: Doubles, squares: Doubles) -> None:
    """Turn a row (m, n) into v, where I - v·vᵀ maps it to its last axis. Add its square (n,)."""
    size, count = row.shape
    for at in range(size):
        for lane in range(count):
            squares[lane] += row[at, lane] ** 2
    scales = np.empty(count)
    for lane in range(count):
        length = np.copysign(np.sqrt(squares[lane]), row[size - 1, lane])
        row[size - 1, lane] += length
        scales[lane] = 1 / np.sqrt(length * row[size - 1, lane]) if squares[lane] > _TINY else 0
    for at in range(size):
        for lane in range(count):
            row[at, lane] *= scales[lane]


@kernel
def _reflect(matrices: Doubles, mirror: Doubles) -> None:
    """Replace the leading block A by (I - v·vᵀ)·A·(I - v·vᵀ)."""
    size, count = mirror.shape
    image, overlap = np.zeros((size, count)), np.zeros(count)
    for i in range(size):
        for j in range(size):
            row, column = max(i, j), min(i, j)
            for lane in range(count):
                image[i, lane] += matrices[row, column, lane] * mirror[j, lane]
        for lane in range(count):
            overlap[lane] += image[i, lane] * mirror[i, lane] / 2
    for i in range(size):
        for lane in range(count):
            image[i, lane] -= overlap[lane] * mirror[i, lane]
        for j in range(i + 1):
            entries = matrices[i, j]
            for lane in range(count):
                entries[lane] -= mirror[i, lane] * image[j, lane] + image[i, lane] * mirror[j, lane]


def _largest_eigenvalue(diagonal: Doubles, squares: Doubles) -> Doubles:
    low = diagonal.max(axis=0)
    width = 2 * np.sqrt(squares.max(axis=0))  # by Gershgorin's theorem
    for _ in range(_BISECTIONS):
        width /= 2
        low += width * (_count_above(diagonal, squares, low + width) > 0)
    return low + width


@kernel
def _count_above(diagonal: Doubles, squares: Doubles, limits: Doubles) -> NDArray[np.int64]:
    """Sturm's count: each eigenvalue above a limit gives the shifted matrix a positive pivot."""
    size, count = diagonal.shape
    above, pivots = np.zeros(count, np.int64), np.ones(count)
    for at in range(size):
        for lane in range(count):
            pivot = diagonal[at, lane] - limits[lane] - squares[at, lane] / pivots[lane]
            pivots[lane] = pivot if abs(pivot) > _TINY else -_TINY
            above[lane] += pivot > _TINY
    return above
