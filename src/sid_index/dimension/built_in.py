"""The built-in estimators and spanners, offered through the same hooks as a plugin's."""

from collections.abc import Callable
from typing import Any

from sid_index.dimension import expansion, geometry, likelihood, simplex, spanners, structural
from sid_index.hooks import hookimpl


@hookimpl
def sid_index_estimators() -> dict[str, Callable[..., Any]]:
    return {
        "structural": structural.structural,
        "ged": expansion.ged,
        "expansion": expansion.expansion,
        "mle": likelihood.mle,
        "abid": geometry.abid,
        "hsp": structural.hsp,
        "rknn": structural.rknn,
        "propagated": structural.propagated,
        "mom": likelihood.mom,
        "tle": geometry.tle,
        "twonn": likelihood.twonn,
        "lpca": geometry.lpca,
        "ess": simplex.ess,
    }


@hookimpl
def sid_index_spanners() -> dict[str, Callable[..., Any]]:
    return {"hsp": spanners.hsp, "knn": spanners.knn, "rknn": spanners.rknn}
