"""The cost model behind every choice between a walk and a scan, in rough nanoseconds.

It is fixed, not measured, so that the same search takes the same path on every machine.
"""

from sid_index.search.graph import Graph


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
    return 6 + graph.coder.width / 16
