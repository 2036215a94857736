"""`smooth` and `propagate`: the steps of structural estimation, on their own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sid_index.checks import check_finite
from sid_index.dimension import diffusion
from sid_index.dimension.neighbourhood import Spanner, has_valid_lengths


def smooth(
    values: Any,
    graph: Any,
    *,
    strength: float = diffusion.STRENGTH,
    step: float | None = None,
    steps: int | None = None,
    power: float = diffusion.SMOOTHING_POWER,
    keep_sum: bool = False,
) -> NDArray[Any]:
    """Pull each of `values` (n,) towards those that it links to in `graph` (n, n) of lengths.

    strength: the paper's λ, the weight of the neighbours against a point's own value.
    step, steps: the paper's η, and the number of iterations. By default it runs to convergence,
        where the step makes no difference.
    power: an edge weighs 1 / length^power.
    keep_sum: shift the result so that its sum is that of `values`.
    """
    weights = diffusion.into_weights(_as_graph(graph), power)
    first = _as_values(values, weights)
    return diffusion.smoothed(
        first, weights, strength=strength, step=step, steps=steps, keep_sum=keep_sum
    )


def propagate(
    graph: Any,
    values: Any = None,
    *,
    power: float = diffusion.PROPAGATION_POWER,
    restart: float = diffusion.RESTART,
    steps: int | None = diffusion.PROPAGATION_STEPS,
) -> NDArray[Any]:
    """Pass `values` (n,), by default the out-degrees, along the edges of `graph`. The sum is kept.

    power: an edge weighs 1 / length^power. 0 gives eigencentrality.
    restart: the share of `values` put back at each step. The paper's own rule is 0.
    steps: None runs to convergence.
    """
    lengths = _as_graph(graph)
    first = _as_values(np.diff(lengths.indptr) if values is None else values, lengths)
    weights = diffusion.into_weights(lengths, power)
    return diffusion.propagated(first, weights, restart=restart, steps=steps)


def _as_graph(graph: Any) -> Spanner:
    if not sparse.issparse(graph):
        raise TypeError(
            f"graph must be a SciPy sparse matrix of edge lengths, as from sid_index.spanner, "
            f"but is a {type(graph).__name__}."
        )
    if graph.shape != (graph.shape[0],) * 2:
        raise ValueError(f"graph must be square, but has shape {graph.shape}.")
    lengths = Spanner(graph, dtype=np.float64, copy=True)
    lengths.sum_duplicates()
    lengths.eliminate_zeros()
    if not has_valid_lengths(lengths):
        raise ValueError("graph must hold edge lengths, but one is NaN, infinite or negative.")
    return lengths


def _as_values(values: Any, graph: Spanner) -> NDArray[np.float64]:
    array = np.array(values, np.float64)
    if array.shape != graph.shape[:1]:
        raise ValueError(
            f"values must have one entry for each of the graph's {graph.shape[0]:,} points, "
            f"but have shape {array.shape}."
        )
    check_finite(array[:, None], "values")
    return array
