"""`anomaly_scores`: how far each point is from its neighbours, given their dimension."""

from typing import Any

import numpy as np

from sid_index.api.neighbourhood import find_neighbourhood
from sid_index.dimension.estimation import measure
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats


def anomaly_scores(
    data: Any, *, k: int | None = None, progress: bool | None = None, **search: Any
) -> Floats:
    """One score per row, or per row of `queries`: near 0 if it is usual, and high if it is not.

    It is the mean log ratio of the point's k-th radius to its neighbours' own. Usual ratios vary
    less as local ID rises, by about its square root, so each is multiplied by that.
    For the arguments, see `neighbourhood`.
    """
    with showing_progress(progress):
        near = find_neighbourhood(data, k, **search)
        stored = near if near.queries is None else near.stored
        scales = np.sqrt(measure("structural", stored))
    own, others = (np.log(each.radii[:, -1].clip(1e-37)) for each in (near, stored))

    def score(rows: slice) -> Floats:
        ids = near.ids[rows]
        return (scales[ids] * (own[rows, None] - others[ids])).mean(axis=1)

    return near.map_rows(score)
