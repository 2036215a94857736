"""Scaling rows to unit length, quickly enough for one query at a time."""

import numpy as np

from sid_index.kernels.compiler import kernel
from sid_index.search.vectors import Floats


def unit_rows(rows: Floats) -> Floats:
    """New rows of unit length, from contiguous ones. Zero rows stay zero, and NaN stays NaN."""
    units = rows.copy()
    _normalise(units)
    return units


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
