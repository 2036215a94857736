"""Carrying the stored points' values over to outside queries."""

from collections.abc import Callable

import numpy as np

from sid_index.dimension.diffusion import SMOOTHING_POWER, into_weights
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.spanners import half_space_mask
from sid_index.search.vectors import Floats

Estimator = Callable[[Neighbourhood], Floats]


def stored_values(near: Neighbourhood, estimator: Estimator) -> Floats:
    return estimator(near.stored) if near.stored_values is None else near.stored_values


def interpolated(near: Neighbourhood, estimator: Estimator) -> Floats:
    """For estimators that need the whole graph: each query reads the stored points it links to."""
    stored = stored_values(near, estimator)
    values = mean_over_links(near, stored)
    if near.originals is None:
        return values
    return np.where(near.originals >= 0, stored[near.originals], values)


def mean_over_links(
    near: Neighbourhood, stored: Floats, spanner: str = "hsp", power: float = SMOOTHING_POWER
) -> Floats:
    """The weighted mean of stored values over each query's edges, or else the nearest's value."""
    if spanner == "hsp" and not near.exact:
        # Points join a live index one by one, and a sparse matrix would take most of the time.
        return near.map_rows(lambda rows: _mean_over_half_spaces(near, rows, stored, power))
    weights = into_weights(near.spanner(spanner), power)
    return np.where(weights.sum(axis=1) > 0, weights @ stored, stored[near.ids[:, 0]])


def _mean_over_half_spaces(
    near: Neighbourhood, rows: slice, stored: Floats, power: float
) -> Floats:
    values = stored[near.ids[rows]]
    weights = np.where(half_space_mask(near, rows), near.radii[rows].astype(float) ** -power, 0)
    totals = weights.sum(axis=1)
    return np.where(totals > 0, (weights * values).sum(axis=1) / totals, values[:, 0])
