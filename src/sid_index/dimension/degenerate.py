"""The values that estimators of dimension give where their formulas have none."""

from collections.abc import Callable
from typing import Any

from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.search.vectors import Floats

LEAST_NEIGHBOURS = 3
TIE = 1e-5  # radii whose ratio is this close to 1 differ only by float32 rounding


def dimensions(
    near: Neighbourhood, formula: Callable[[slice], Any], width: int | None = None
) -> Floats:
    """Apply `formula` to slices of rows, and settle the rows for which it has no answer.

    A pile of copies, with under three other neighbours, reads 1. Any other such row has equal
    radii, which no finite dimension explains, and reads the highest that the data allows.
    """
    values = near.map_rows(formula, width)
    values[~((values > 0) & (values < 1 / TIE))] = near.vectors.dim if near.vectors else near.k
    values[near.radii[:, -min(LEAST_NEIGHBOURS, near.k)] == 0] = 1
    return values
