"""`percentiles`: the distribution of local dimension, from a sample of the points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sid_index import hooks
from sid_index.api.estimate import measure
from sid_index.api.neighbourhood import neighbourhood, search_points
from sid_index.api.points import as_points
from sid_index.checks import MAX_POINTS, as_count
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats, Rows

Doubles = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Percentiles:
    """For each percentile in `q`, its value and a confidence interval from `low` to `high`.

    `sample` holds the estimates at the sampled `rows`. An end that the sample is too small to
    bound is infinite.
    """

    q: Doubles
    values: Doubles
    low: Doubles
    high: Doubles
    confidence: float
    rows: Rows
    sample: Floats

    def __repr__(self) -> str:
        columns = (np.atleast_1d(each) for each in (self.q, self.values, self.low, self.high))
        lines = [
            f"{q:10g} {value:8.2f}  {low:.2f} to {high:.2f}"
            for q, value, low, high in zip(*columns, strict=True)
        ]
        title = f"percentile    value  {self.confidence:.1%} interval, from {len(self.rows):,} rows"
        return "\n".join([title, *lines])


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
    k = None if k is None else as_count(k, "k")
    with showing_progress(progress):
        if isinstance(data, Neighbourhood):
            near = neighbourhood(data, k, metric=metric)
            count, rows = len(near), _draw(len(near), sample, seed)
            values = measure(estimator, near, **options)[rows]
        else:
            points = as_points(data, metric)
            count, rows = len(points.vectors), _draw(len(points.vectors), sample, seed)
            near = search_points(points, k, points.vectors.take(rows), seed=seed)
            values = measure(estimator, near, **options)
    found = np.percentile(values.astype(np.float64), q)
    low, high = (found, found) if len(rows) == count else _interval(values, q, confidence)
    return Percentiles(q, found, low, high, confidence, rows, values)


def _draw(count: int, sample: int, seed: int) -> Rows:
    return np.sort(np.random.default_rng(seed).choice(count, min(sample, count), replace=False))


def _interval(values: Floats, q: Doubles, confidence: float) -> tuple[Doubles, Doubles]:
    """The number of values below a percentile is binomial, whatever their distribution."""
    at_most = special.bdtr(np.arange(len(values) + 1), len(values), q[..., None] / 100)
    ordered = np.concatenate([[-np.inf], np.sort(values), [np.inf]])
    tail = (1 - confidence) / 2
    return ordered[(at_most < tail).sum(axis=-1)], ordered[(at_most < 1 - tail).sum(axis=-1) + 1]
