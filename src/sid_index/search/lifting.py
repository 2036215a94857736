"""The inner product as a distance: one more coordinate puts all rows on a sphere.

With queries on its equator, the row of the largest product is also the nearest.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDING = 1e-6  # a row this close to the radius is on the equator, since the root magnifies noise


def lifted(rows: NDArray[Any], radius: float) -> NDArray[Any]:
    """Rows (m, dim + 1) on the sphere of this radius. A longer row stays outside it."""
    shares = np.vecdot(rows, rows, dtype=np.float64) / (radius**2 or 1)
    heights = radius * np.sqrt(np.where(shares < 1 - 2 * _ROUNDING, 1 - shares, 0))
    return np.hstack([rows, heights[:, None].astype(rows.dtype)])


def on_equator(queries: NDArray[Any], radius: float) -> NDArray[Any]:
    points = np.zeros((len(queries), queries.shape[1] + 1), queries.dtype)
    points[:, :-1] = queries * (radius / _lengths(queries))[:, None]
    return points


def lifted_squares(queries: NDArray[Any], costs: NDArray[Any], radius: float) -> NDArray[Any]:
    """The squared distance on the sphere that each query's cost, -q·x, stands for."""
    return 2 * radius * (radius + costs / _lengths(queries))


def _lengths(queries: NDArray[Any]) -> NDArray[np.float64]:
    lengths = np.sqrt(np.vecdot(queries, queries, dtype=np.float64))
    return np.where(lengths > 0, lengths, 1)
