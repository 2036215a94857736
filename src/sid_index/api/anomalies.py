"""`anomaly_scores`: how far each point is from its neighbours, given their dimension."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from sid_index.api.estimate import measure
from sid_index.api.neighbourhood import neighbourhood
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats


def anomaly_scores(
    data: Any, *, k: int | None = None, progress: bool | None = None, **search: Any
) -> Floats:
    """One score per row, or per row of `queries`: near 0 if it is usual, and high if it is not.

    It is the logarithm of how many times denser the neighbours' surroundings are than the point's
    own. Density falls as the radius to the power of the local ID, so a small gap counts for much
    where ID is high (Anderberg et al., "Dimensionality-Aware Outlier Detection", 2024).
    For the arguments, see `neighbourhood`.
    """
    with showing_progress(progress):
        near = neighbourhood(data, k, progress=False, **search)
        stored = near if near.queries is None else near.stored
        dimensions = measure("structural", stored)
    own, others = (np.log(each.radii[:, -1].clip(1e-37)) for each in (near, stored))

    def score(rows: slice) -> Floats:
        ids = near.ids[rows]
        return logsumexp(dimensions[ids] * (own[rows, None] - others[ids]), axis=1, b=1 / near.k)

    return near.map_rows(score)
