"""`estimate` and `estimators`: local intrinsic dimension, by any installed estimator."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sid_index import hooks
from sid_index.api.neighbourhood import neighbourhood
from sid_index.dimension.degenerate import LEAST_NEIGHBOURS
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.progress import showing_progress, stage
from sid_index.search.vectors import Floats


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
    `options` go to the estimator. For the other arguments, see `neighbourhood`; k is 30 by default.
    """
    several = isinstance(estimator, Iterable) and not isinstance(estimator, str)
    names: list[Any] = list(estimator) if several else [estimator]
    for name in names:
        hooks.find("estimators", name).check_options(options)
    with showing_progress(progress):
        near = neighbourhood(
            data,
            k,
            metric=metric,
            queries=queries,
            exact=exact,
            recall=recall,
            seed=seed,
            progress=False,
        )
        values = {name: measure(name, near, **options) for name in names}
    return values if several else values[estimator]


def measure(estimator: str, near: Neighbourhood, **options: Any) -> Floats:
    """Run an estimator on a checked neighbourhood, unless that is too small to mean anything."""
    if near.k < LEAST_NEIGHBOURS:
        raise ValueError(
            f"An estimate needs k of at least {LEAST_NEIGHBOURS}, and so at least "
            f"{LEAST_NEIGHBOURS + 1} distinct points, but each row has {near.k} neighbours. "
            "Raise k, or pass more points."
        )
    with stage(f"Estimating ({estimator})"):
        return run_estimator(estimator, near, **options)
