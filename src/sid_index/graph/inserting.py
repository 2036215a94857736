"""Linking rows into a graph that is in use."""

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.deleting import keep_reachable
from sid_index.graph.linking import Links, choose_links, is_among, link_back
from sid_index.graph.roles import Roles
from sid_index.kernels.compiler import kernel
from sid_index.kernels.memory import ahead, start_of
from sid_index.search.graph import DEGREE, RADIUS, RADIUS_ONE, RADIUS_STEPS, Graph
from sid_index.search.vectors import Floats

Rows = NDArray[np.int32]


def insert(
    graph: Graph,
    roles: Roles,
    rows: Rows,
    candidates: Links,
    most: int,
    around: tuple[Links, Floats] | None = None,
) -> None:
    """Choose up to `most` links for each row, and link back.

    `around` are nearby nodes and their distances. Those that would count the row among their own
    nearest are linked too, since a node in a sparse place is never among another's nearest.
    """
    links = choose_links(graph.vectors, rows, candidates, most)
    if around is not None:
        _add_reverse_neighbours(links, *around, graph.traits, np.float32(graph.coder.unit))
    graph.links[rows] = links
    link_back(graph.vectors, graph.links, rows, roles)
    keep_reachable(graph.links, roles, rows)


@kernel
def _add_reverse_neighbours(
    links: Links, nodes: Links, distances: Floats, traits: NDArray[np.uint8], unit: float
) -> None:
    for place in range(len(links)):
        own, used = ahead(start_of(links), place * DEGREE), 0
        for slot in range(DEGREE):
            used += own[slot] >= 0
        for at in range(nodes.shape[1]):
            node = np.int64(nodes[place, at])
            radius = np.exp2(
                np.float32(np.int64(traits[node, RADIUS]) - RADIUS_ONE)
                / np.float32(2 * RADIUS_STEPS)
            )
            is_inside = distances[place, at] * unit < radius
            if is_inside and used < DEGREE and not is_among(node, own, DEGREE):
                own[used], used = node, used + 1
