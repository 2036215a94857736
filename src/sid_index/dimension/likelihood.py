"""Estimators that fit a power law to the radii. Radii of zero, from copies, are left out."""

import numpy as np

from sid_index.dimension.degenerate import dimensions
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.search.vectors import Floats


def mle(near: Neighbourhood) -> Floats:
    """Maximum likelihood, in its unbiased form (Levina and Bickel, 2004)."""

    def formula(rows: slice) -> Floats:
        radii = near.radii[rows]
        apart = radii > 0
        spread = np.log(np.where(apart, radii[:, -1:] / radii, 1)).sum(axis=1)
        return (apart.sum(axis=1) - 2) / spread

    return dimensions(near, formula)
