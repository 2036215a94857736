"""The cost model behind every choice between a walk and a scan, in rough nanoseconds.

It is fixed, not measured, so that the same search takes the same path on every machine.
"""

from sid_index.search.graph import Graph
from sid_index.search.vectors import Vectors

ROW_TEST = 1  # to list a row, and test one more of its attributes
PYTHON_CALL = 100  # of a user's filter
NUMPY_STEPS = 40_000  # to sift a search's results in Python


def scan_cost(count: int, dim: int, k: int = 0) -> float:
    """An exact scan of `count` rows: between a lone query's and one of a batch."""
    return count * (0.4 + dim / 90) + k * (100 + dim / 2)


def walk_cost(graph: Graph, estimates: float) -> float:
    """A walk that estimates so many distances. Its pool gets slower as it grows."""
    return 1500 + estimates * (_per_estimate(graph) + estimates / 2000)


def affordable_estimates(graph: Graph, cost: float) -> float:
    """The inverse of `walk_cost`."""
    linear = 1000 * _per_estimate(graph)
    return float((linear**2 + 2000 * max(cost - 1500, 0)) ** 0.5 - linear)


def _per_estimate(graph: Graph) -> float:
    return 6 + (graph.vectors.data.strides[0] if graph.exact else graph.coder.width) / 16


def gather_cost(vectors: Vectors, count: float) -> float:
    """Scoring `count` scattered rows exactly."""
    return count * (6 + vectors.dim / 12)


def code_scan_cost(graph: Graph, count: float, k: int) -> float:
    """Listing `count` scattered rows, ranking them by the walk's codes, and scoring the first."""
    rotation = graph.coder.for_queries.size / 60
    scored = gather_cost(graph.vectors, 15 + 2 * k)
    return 1500 + rotation + scored + count * (1.2 + graph.coder.width / 80)
