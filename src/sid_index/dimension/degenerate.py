"""The values that estimators of dimension give where their formulas have none."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.search.vectors import Floats, Rows, block_slices

LEAST_NEIGHBOURS = 3
TIE = 1e-5  # radii whose ratio is this close to 1 differ only by float32 rounding


def with_near_copies_at_zero(near: Neighbourhood) -> Neighbourhood:
    """A neighbour that differs only by rounding is a copy: its radius would swamp the others."""
    floors = TIE * near.radii[:, -1:]
    suspects = np.flatnonzero(near.radii[:, 0] < floors[:, 0])
    blurred = near.radii[suspects]
    if not (blurred < floors[suspects])[blurred > 0].any():
        return near
    return replace(near, radii=np.where(near.radii < floors, np.float32(0), near.radii))


def dimensions(
    near: Neighbourhood, formula: Callable[[slice], Any], width: int | None = None
) -> Floats:
    """Apply `formula` to slices of rows, and settle the rows for which it has no answer.

    A pile of copies, with under three other neighbours, reads 1. Any other such row has equal
    radii, which no power law explains, and reads the dimension that its neighbours span.
    """
    values = near.map_rows(formula, width)
    values[near.radii[:, -min(LEAST_NEIGHBOURS, near.k)] == 0] = 1
    unsettled = np.flatnonzero(~((values > 0) & (values < 1 / TIE)))
    for part in block_slices(len(unsettled), near.k * (near.vectors.dim if near.vectors else 1)):
        values[unsettled[part]] = _span(near, unsettled[part]) if near.vectors else near.k
    return values


def _span(near: Neighbourhood, rows: Rows) -> Any:
    return np.maximum(np.linalg.matrix_rank(near.gram(rows), hermitian=True, rtol=TIE), 1)
