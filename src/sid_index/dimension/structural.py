"""Estimators that read the structure of a spanner."""

import numpy as np

from sid_index.dimension.diffusion import SMOOTHING_POWER, STRENGTH, into_weights, smoothed
from sid_index.dimension.likelihood import mle
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.spanners import half_space_mask
from sid_index.search.vectors import Floats


def structural(near: Neighbourhood) -> Floats:
    """Maximum likelihood, smoothed over the half-space proximal graph."""
    first = mle(near)
    if near.queries is None:
        return smoothed(first, into_weights(near.spanner("hsp"), SMOOTHING_POWER))
    stored = structural(near.stored) if near.stored_values is None else near.stored_values
    return np.divide(first + STRENGTH * _mean_over_links(near, stored), 1 + STRENGTH)


def _mean_over_links(near: Neighbourhood, stored: Floats) -> Floats:
    """The mean of stored values over each query's HSP links, with the weights of smoothing."""

    def mean(rows: slice) -> Floats:
        radii, values = near.radii[rows], stored[near.ids[rows]]
        closeness = (radii[:, -1:] / radii.astype(np.float64)) ** SMOOTHING_POWER
        weights = np.where(half_space_mask(near, rows), closeness, 0)
        totals = weights.sum(axis=1)
        return np.where(totals > 0, (weights * values).sum(axis=1) / totals, values[:, 0])

    return near.map_rows(mean)
