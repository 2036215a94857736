"""Smoothing and propagation over a spanner.

Equations 1 to 4 of Marchand-Maillet, Pedreira and Chávez, "Structural Intrinsic Dimensionality".
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_count
from sid_index.dimension.neighbourhood import Spanner
from sid_index.search.vectors import block_slices

Values = NDArray[np.floating[Any]]

STRENGTH = 5.0
SMOOTHING_POWER = 2.0
PROPAGATION_POWER = 0.5
RESTART = 0.5
PROPAGATION_STEPS = 20
_MOST_POWER = 6  # any float32 length to this power fits a float64
_MOST_STEPS = 10_000
_MOST_STRENGTH = 1000  # the number of steps grows in proportion


def into_weights(graph: Spanner, power: float) -> Spanner:
    """Overwrite lengths with weights 1 / length^power, scaled so that each row sums to 1.

    An edge of length zero joins copies of one point, and gets no weight.
    """
    if not 0 <= power <= _MOST_POWER:
        raise ValueError(f"power must be from 0 to {_MOST_POWER}, but is {power}.")
    count = graph.shape[0]
    for rows in block_slices(count, 8 * graph.nnz // max(count, 1) + 1):
        starts = graph.indptr[rows.start : rows.stop + 1]
        lengths = graph.data[starts[0] : starts[-1]]
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        weights = np.zeros(len(lengths))
        np.power(lengths, -power, out=weights, where=lengths > 0, dtype=np.float64)
        totals = np.bincount(owners, weights)
        lengths[:] = weights / np.where(totals > 0, totals, 1)[owners]
    return graph


def smoothed(
    first: Values,
    weights: Spanner,
    *,
    strength: float = STRENGTH,
    step: float | None = None,
    steps: int | None = None,
    keep_sum: bool = False,
) -> Values:
    """Repeat d ← d - step·[(d - first) + strength·(d - weights·d)], by default to convergence."""
    step = _checked_step(strength, step)
    if steps is None:
        shrinkage = abs(1 - step * (1 + strength)) + step * strength
        steps = math.ceil(math.log(np.finfo(first.dtype).resolution, max(shrinkage, 1e-9)))
    linked = weights @ np.ones_like(first)  # 0 for a point with no edges, which keeps its value
    kept, pull = 1 - step - step * strength * linked, step * first
    values = first.copy()
    for _ in range(as_count(steps, "steps", least=0)):
        around = weights @ values
        around *= step * strength
        values *= kept
        values += around
        values += pull
    return values + (first.mean() - values.mean()) if keep_sum else values


def propagated(
    first: Values,
    weights: Spanner,
    *,
    restart: float = RESTART,
    steps: int | None = PROPAGATION_STEPS,
) -> Values:
    """Repeat d ← restart·first + (1 - restart)·weightsᵀ·d, which keeps the sum of d.

    With `steps=None`, go on until d settles, for at most 10,000 steps.
    """
    if not 0 <= restart <= 1:
        raise ValueError(f"restart is a probability, from 0 to 1, but is {restart}.")
    inward, unlinked = weights.T, weights @ np.ones_like(first) == 0

    def advanced(values: Values) -> Values:
        return restart * first + (1 - restart) * (inward @ values + unlinked * values)

    values = first
    if steps is not None:
        for _ in range(as_count(steps, "steps", least=0)):
            values = advanced(values)
        return values
    tolerance = max(np.finfo(first.dtype).resolution, 1e-10) * np.abs(first).sum()
    for _ in range(_MOST_STEPS):
        change = advanced(values) - values
        values = values + change / 2  # whole steps can swing between two states for ever
        if np.abs(change).sum() <= tolerance:
            break
    return values


def _checked_step(strength: float, step: float | None) -> float:
    if not 0 <= strength <= _MOST_STRENGTH:
        raise ValueError(f"strength must be from 0 to {_MOST_STRENGTH}, but is {strength}.")
    if step is None:
        return 1 / (1 + strength)
    limit = 2 / (1 + 2 * strength)
    if not 0 < step < limit:
        raise ValueError(
            f"At strength {strength}, smoothing converges only for a step between 0 and "
            f"{limit:.4g}, but step is {step}. Leave it out to get the fastest."
        )
    return step
