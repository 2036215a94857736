"""Estimators that fit a power law to the radii. Radii of zero, from copies, are left out."""

import numpy as np

from sid_index.dimension.degenerate import TIE, dimensions
from sid_index.dimension.interpolation import interpolated
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.hooks import gives_dimension
from sid_index.search.vectors import Floats


@gives_dimension
def mle(near: Neighbourhood) -> Floats:
    """Maximum likelihood, in its unbiased form (Levina and Bickel, 2004)."""

    def formula(rows: slice) -> Floats:
        radii = near.radii[rows]
        apart = radii > 0
        spread = np.log(np.where(apart, radii[:, -1:] / radii, 1)).sum(axis=1)
        return (apart.sum(axis=1) - 2) / spread

    return dimensions(near, formula)


@gives_dimension
def mom(near: Neighbourhood) -> Floats:
    """The method of moments (Amsaleg et al., 2018)."""

    def formula(rows: slice) -> Floats:
        radii = near.radii[rows]
        shortfall = np.where(radii > 0, radii[:, -1:] - radii, 0)
        return radii.sum(axis=1) / shortfall.sum(axis=1)

    return dimensions(near, formula)


@gives_dimension
def twonn(near: Neighbourhood) -> Floats:
    """The two-neighbour estimator (Facco et al., 2017), pooled over a point and its neighbours."""
    if near.queries is not None:
        return interpolated(near, twonn)
    first, second = near.radii[:, 0], near.radii[:, 1]
    usable = (first > 0) & (second > first * (1 + TIE))  # a tie would read as infinite
    logs = np.log(np.divide(second, first, out=np.ones_like(first), where=usable))

    def formula(rows: slice) -> Floats:
        ids = near.ids[rows]
        return (usable[rows] + usable[ids].sum(axis=1) - 1) / (logs[rows] + logs[ids].sum(axis=1))

    return dimensions(near, formula)
