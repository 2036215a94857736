"""`global_dimension` and `dimension_by_scale`: measures of a whole data set."""

from typing import Any

from sid_index.api.points import as_points, as_seed
from sid_index.checks import MAX_POINTS, as_count
from sid_index.dimension.scales import METHODS, Scales, measure_scales
from sid_index.partitioning.components import GlobalDimension, measure_components
from sid_index.progress import showing_progress, stage


def global_dimension(
    data: Any,
    *,
    metric: str | None = None,
    sample: int = 2500,
    seed: int = 0,
    progress: bool | None = None,
) -> GlobalDimension:
    """One intrinsic dimension for all of `data`, with an interval. `float()` of it is the value.

    It measures `sample` rows among all the points, and says if they are a mixture of dimensions.
    For the other arguments, see `neighbourhood`.
    """
    sample, seed = as_count(sample, "sample", least=20, most=MAX_POINTS), as_seed(seed)
    with showing_progress(progress):
        points = as_points(data, metric).with_near_copies_merged(None, seed)
        return measure_components(points, sample, seed)


def dimension_by_scale(
    data: Any,
    method: str = "gride",
    *,
    metric: str | None = None,
    sample: int = 2500,
    seed: int = 0,
    progress: bool | None = None,
) -> Scales:
    """The dimension at ever larger scales. Noise raises it at small ones, and structure is level.

    method: "gride" looks at ever farther neighbours; "decimation" at ever fewer points.
    For the other arguments, see `global_dimension`.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, but is {method!r}.")
    sample, seed = as_count(sample, "sample", least=20, most=MAX_POINTS), as_seed(seed)
    with showing_progress(progress), stage("Measuring dimension against scale"):
        points = as_points(data, metric).with_near_copies_merged(None, seed)
        return measure_scales(points, method, sample, seed)
