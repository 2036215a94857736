"""`near_duplicates`: groups of rows that are equal, or nearly so."""

from typing import Any

from sid_index.api.points import as_points, as_seed
from sid_index.dimension.near_copies import NearDuplicates
from sid_index.progress import showing_progress, stage


def near_duplicates(
    data: Any, *, metric: str | None = None, seed: int = 0, progress: bool | None = None
) -> NearDuplicates:
    """The groups of rows that `estimate` counts as one point each.

    The radius comes from the data. For the arguments, see `neighbourhood`.
    """
    with showing_progress(progress), stage("Looking for near duplicates"):
        points = as_points(data, metric).with_near_copies_merged(None, as_seed(seed))
        return NearDuplicates(points.originals, points.copy_radius / points.scale)
