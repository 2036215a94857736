"""Estimators that read the structure of a spanner.

Marchand-Maillet, Pedreira and Chávez, "Structural Intrinsic Dimensionality".
"""

from functools import partial
from typing import Any

import numpy as np

from sid_index.dimension import diffusion
from sid_index.dimension.diffusion import into_weights, smoothed
from sid_index.dimension.estimation import first_estimate
from sid_index.dimension.exact_hsp import (
    FAR_CANDIDATES,
    exact_half_space_graph,
    sampled_half_space_graph,
)
from sid_index.dimension.interpolation import interpolated, mean_over_links, stored_values
from sid_index.dimension.kissing import dimension_of_degree
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.hooks import gives_dimension
from sid_index.search.vectors import Floats

_RESTARTS = {"pagerank": 0.15, "eigenvector": 0.0}


@gives_dimension
def structural(
    near: Neighbourhood,
    *,
    first: str = "mle",
    spanner: str = "hsp",
    power: float = diffusion.SMOOTHING_POWER,
    strength: float = diffusion.STRENGTH,
    step: float | None = None,
    steps: int | None = None,
    keep_sum: bool = False,
) -> Floats:
    """Maximum likelihood, smoothed over the half-space proximal graph."""
    values = first_estimate(first, near)
    smoothing: dict[str, Any] = {
        "strength": strength,
        "step": step,
        "steps": steps,
        "keep_sum": keep_sum,
    }
    if near.queries is None:
        return smoothed(values, into_weights(near.spanner(spanner), power), **smoothing)
    same = partial(structural, first=first, spanner=spanner, power=power, **smoothing)
    around = mean_over_links(near, stored_values(near, same), spanner, power)
    return np.divide(values + strength * around, 1 + strength)  # the fixed point of smoothing


def propagated(
    near: Neighbourhood,
    *,
    first: str = "mle",
    spanner: str = "hsp",
    power: float = diffusion.PROPAGATION_POWER,
    strength: float = diffusion.STRENGTH,
    restart: float = diffusion.RESTART,
    steps: int | None = diffusion.PROPAGATION_STEPS,
) -> Floats:
    """A first estimate, passed along the edges of a spanner and then smoothed."""
    propagation: dict[str, Any] = {"restart": restart, "steps": steps}
    if near.queries is not None:
        same = partial(
            propagated, first=first, spanner=spanner, power=power, strength=strength, **propagation
        )
        return interpolated(near, same)
    graph = near.spanner(spanner)
    start = first_estimate(first, near)
    values = _spread(near, start, into_weights(graph.copy(), power), **propagation)
    return smoothed(values, into_weights(graph, diffusion.SMOOTHING_POWER), strength=strength)


def hsp(near: Neighbourhood, *, as_dimension: bool = False) -> Floats:
    """The out-degree in the half-space proximal graph.

    Among the k nearest alone the degree stops rising with dimension, and can even fall. So unless
    the graph is exact, a sample of far points joins the candidates.
    """
    graph = exact_half_space_graph(near) if near.exact else sampled_half_space_graph(near)
    degrees = np.diff(graph.indptr).astype(np.float32)
    if not as_dimension:
        return degrees
    count = near.distinct_count
    return dimension_of_degree(degrees, count if near.exact else min(count, FAR_CANDIDATES))


def rknn(near: Neighbourhood, *, centrality: str = "degree") -> Floats:
    """How many points have this one among their k nearest, or a centrality of that graph."""
    if centrality not in ("degree", *_RESTARTS):
        raise ValueError(
            f"centrality must be one of {('degree', *_RESTARTS)}, but is {centrality!r}."
        )
    if near.queries is not None:
        return interpolated(near, partial(rknn, centrality=centrality))
    if centrality == "degree":
        return np.diff(near.spanner("rknn").indptr).astype(np.float32)
    weights = into_weights(near.spanner("knn"), power=0)
    return _spread(near, np.ones(len(near)), weights, restart=_RESTARTS[centrality], steps=None)


def _spread(near: Neighbourhood, start: Any, weights: Any, **propagation: Any) -> Floats:
    """Propagate so that the copies of a point count once, and share its value."""
    start = (start * near.is_original).astype(np.float32)
    values = diffusion.propagated(start, weights, **propagation)
    return values if near.originals is None else values[near.originals]
