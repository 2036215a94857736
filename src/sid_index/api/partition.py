"""`partition`: one indexability label per row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index import hooks
from sid_index.api.estimate import estimators
from sid_index.api.neighbourhood import find_neighbourhood
from sid_index.api.points import as_points, as_seed
from sid_index.calibration.shares import assign, equal_cuts
from sid_index.checks import as_count
from sid_index.core.measuring import NEIGHBOURS
from sid_index.dimension.estimation import measure
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.point_set import PointSet
from sid_index.index.base import Index
from sid_index.partitioning.groups import natural_cuts, regional
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats

_DEFAULT_SHARES, _MOST_SHARES = 5, 1000


@dataclass(frozen=True, eq=False)
class _Rule:
    """How the stored points were labelled, so that others can be labelled alike."""

    estimator: str
    values: Floats
    regions: Floats | None  # what natural groups are cut by, in place of `values`
    cuts: Floats
    near_to: Callable[[Any], Neighbourhood]


class Labels(np.ndarray):
    """An array of partitions, where 0 is the easiest. What is computed from it is a plain array.

    structural_id: the ID of each row.
    cuts: the ID above which each later partition starts. For natural groups, a region's ID.
    """

    structural_id: Floats
    cuts: Floats
    _rule: _Rule

    def assign(self, vectors: Any) -> "Labels":
        """The labels of new points or queries. A stored point gets its own label again."""
        rule = self._rule
        near = rule.near_to(vectors)
        assert near.originals is not None
        own, is_stored = near.originals, near.originals >= 0
        values = measure(rule.estimator, replace(near, stored_values=rule.values))
        values = np.where(is_stored, rule.values[own], values)
        if rule.regions is None:
            return _labels(rule, values, values)
        around = np.median(rule.regions[near.ids], axis=1)
        return _labels(rule, values, np.where(is_stored, rule.regions[own], around))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def partition(
    data: Any,
    partitions: int | str | None = None,
    *,
    cuts: Any = None,
    estimator: str | None = None,
    k: int | None = None,
    metric: str | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Labels:
    """Label each row of `data` by its intrinsic dimension (ID), from 0 for the easiest.

    partitions: how many equal shares, 5 by default; or "auto" for natural groups.
    cuts: instead, the rising IDs above which each later partition starts.
    estimator: "structural" by default. An augmented index uses the values that it holds.

    For the other arguments, see `neighbourhood`. The result refers to `data`, for `assign`.
    """
    own = data._engine.settings.estimator if isinstance(data, Index) else None
    estimator = estimator or own or "structural"
    hooks.find("estimators", estimator)
    find_cuts = _cutting(partitions, cuts, estimator)
    natural = find_cuts is natural_cuts
    with showing_progress(progress):
        holds_values = estimator == own and k is None and metric in (None, data.metric)
        k = NEIGHBOURS if holds_values else k
        find_near, near_to = _searches(data, k, metric, as_seed(seed))
        near = None if holds_values and not natural else find_near()
        values = data.structural_id if near is None or holds_values else measure(estimator, near)
        regions = regional(values, near.ids) if near is not None and natural else None
    cut_by = values if regions is None else regions
    return _labels(_Rule(estimator, values, regions, find_cuts(cut_by), near_to), values, cut_by)


def _labels(rule: _Rule, values: Floats, cut_by: Floats) -> Labels:
    labels = assign(cut_by, rule.cuts).view(Labels)
    labels.structural_id, labels.cuts, labels._rule = values, rule.cuts, rule
    return labels


def _cutting(partitions: Any, cuts: Any, estimator: str) -> Callable[[Floats], Floats]:
    if cuts is not None:
        if partitions is not None:
            raise ValueError("Both partitions and cuts were given. Leave one out.")
        checked = _as_cuts(cuts)
        return lambda values: checked
    if not isinstance(partitions, str):
        count = _DEFAULT_SHARES if partitions is None else partitions
        return partial(equal_cuts, partitions=as_count(count, "partitions", most=_MOST_SHARES))
    if partitions != "auto":
        raise ValueError(f"partitions must be a whole number or 'auto', but is {partitions!r}.")
    if estimators()[estimator].kind != "dimension":
        raise ValueError(
            f"Natural groups compare dimensions, but {estimator!r} only ranks points. "
            "Choose an estimator such as 'structural', or equal shares."
        )
    return natural_cuts


def _as_cuts(cuts: Any) -> NDArray[np.float32]:
    array = np.atleast_1d(np.asarray(cuts, np.float32))
    if array.ndim != 1 or not np.isfinite(array).all() or (np.diff(array) <= 0).any():
        raise ValueError(f"cuts must be finite and rising, such as [8, 15], but are {cuts!r}.")
    return array


def _searches(
    data: Any, k: int | None, metric: str | None, seed: int
) -> tuple[Callable[[], Neighbourhood], Callable[[Any], Neighbourhood]]:
    """How to find the neighbours of the stored points, and those of others."""
    if isinstance(data, Neighbourhood):
        if data.queries is not None:
            raise ValueError("This Neighbourhood is of queries. Partition the data, then `assign`.")
        return partial(find_neighbourhood, data, k, metric=metric), _refuse_others
    points, k = as_points(data, metric), None if k is None else as_count(k, "k")
    merged = cache(partial(points.with_near_copies_merged, k, seed))
    return lambda: merged().neighbourhood(k, seed=seed), partial(_near_to, merged, k, seed)


def _near_to(points: Callable[[], PointSet], k: int | None, seed: int, rows: Any) -> Neighbourhood:
    return points().neighbourhood(k, points().place(rows), seed=seed)


def _refuse_others(vectors: Any) -> Neighbourhood:
    raise ValueError("These labels came from a Neighbourhood. To assign, partition the vectors.")
