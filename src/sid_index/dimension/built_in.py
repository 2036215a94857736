"""The built-in estimators and spanners, offered through the same hooks as a plugin's."""

from collections.abc import Callable
from typing import Any

from sid_index.dimension import likelihood, spanners, structural
from sid_index.hooks import hookimpl


@hookimpl
def sid_index_estimators() -> dict[str, Callable[..., Any]]:
    return {"structural": structural.structural, "mle": likelihood.mle}


@hookimpl
def sid_index_spanners() -> dict[str, Callable[..., Any]]:
    return {"hsp": spanners.hsp, "knn": spanners.knn}
