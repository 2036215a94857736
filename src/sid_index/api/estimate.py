"""`estimate` and `percentiles`: local intrinsic dimension, by any installed estimator."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sid_index import hooks
from sid_index.api.neighbourhood import find_neighbourhood
from sid_index.api.points import as_points, as_seed
from sid_index.checks import MAX_POINTS, as_count
from sid_index.dimension.estimation import measure
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.percentiles import Percentiles, draw
from sid_index.progress import showing_progress


@dataclass(frozen=True)
class EstimatorInfo:
    """`kind` is "dimension", or "indicator" for values that only rank points as high or low."""

    kind: str
    summary: str
    plugin: str


def estimators() -> dict[str, EstimatorInfo]:
    """The installed estimators by name, the built-in ones first."""
    return {
        name: EstimatorInfo(
            "dimension" if getattr(found.value, "gives_dimension", False) else "indicator",
            (inspect.getdoc(found.value) or "").partition("\n")[0],
            "built in" if found.built_in else found.plugin,
        )
        for name, found in hooks.installed("estimators").items()
    }


def estimate(
    data: Any,
    estimator: str | Iterable[str] = "structural",
    *,
    k: int | None = None,
    metric: str | None = None,
    queries: Any = None,
    exact: bool | None = None,
    recall: float = 0.95,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Any:
    """The local intrinsic dimension (rows,) of each row of `data`, or else of each of `queries`.

    A list of estimators shares one neighbour search, and gives a dict of arrays by name.
    Near copies count as one point, and share its value.
    `options` go to the estimator. For the other arguments, see `neighbourhood`; k is 30 by default.
    """
    several = isinstance(estimator, Iterable) and not isinstance(estimator, str)
    names: list[Any] = list(estimator) if several else [estimator]
    for name in names:
        hooks.find("estimators", name).check_options(options)
    with showing_progress(progress):
        near = find_neighbourhood(
            data, k, metric=metric, queries=queries, exact=exact, recall=recall, seed=seed
        )
        values = {name: measure(name, near, **options) for name in names}
    return values if several else values[estimator]


def percentiles(
    data: Any,
    q: Any = (5, 25, 50, 75, 95),
    estimator: str = "mle",
    *,
    sample: int = 1000,
    confidence: float = 0.95,
    k: int | None = None,
    metric: str | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Percentiles:
    """Percentiles `q` (0 to 100) of local dimension, from `sample` rows drawn at random.

    Only those rows are searched for, among all the points, unless the estimator reads the whole
    graph, as "structural" does. For the other arguments, see `estimate`.
    """
    q, sample = np.asarray(q, np.float64), as_count(sample, "sample", most=MAX_POINTS)
    if q.ndim > 1 or not ((q >= 0) & (q <= 100)).all():
        raise ValueError(f"q must be percentiles from 0 to 100, but is {q}.")
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, but is {confidence}.")
    hooks.find("estimators", estimator).check_options(options)
    k, seed = None if k is None else as_count(k, "k"), as_seed(seed)
    with showing_progress(progress):
        if isinstance(data, Neighbourhood):
            near = find_neighbourhood(data, k, metric=metric)
            count, rows = len(near), draw(len(near), sample, seed)
            values = measure(estimator, near, **options)[rows]
        else:
            points = as_points(data, metric).with_near_copies_merged(k, seed)
            count, rows = len(points), draw(len(points), sample, seed)
            near = points.neighbourhood(k, points.as_queries(rows), seed=seed)
            values = measure(estimator, near, **options)
    return Percentiles.of(values, rows, count, q, confidence)
