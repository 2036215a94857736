"""Scaling rows to unit length, quickly enough for one query at a time."""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import kernel
from sid_index.search.vectors import Floats, Vectors, block_slices


def unit_rows(rows: Floats) -> Floats:
    """New rows of unit length, from contiguous ones. Zero rows stay zero, and NaN stays NaN."""
    units = rows.copy()
    _normalise(units)
    return units


def is_off_unit(rows: Floats) -> NDArray[np.bool_]:
    """Rows that are neither zero nor of unit length."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return (lengths != 0) & (np.abs(lengths - 1) > 1e-5)


def with_unit_length(vectors: Vectors) -> Vectors:
    """Mend, in place, the rows that a host failed to normalise since their squares underflowed."""
    if vectors.data.dtype != np.float32:
        return vectors
    for part in block_slices(*vectors.data.shape):
        block = vectors.data[part]
        if (off := is_off_unit(block)).any():
            block[off] = unit_rows(block[off])
    return vectors


@kernel
def _normalise(rows: Floats) -> None:
    for row in range(len(rows)):
        square = 0.0
        for at in range(rows.shape[1]):
            square += np.float64(rows[row, at]) ** 2
        if 0 < square < np.inf:
            scale = 1 / np.sqrt(square)
            for at in range(rows.shape[1]):
                rows[row, at] *= scale
