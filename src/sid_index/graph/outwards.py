"""Links for inner products with uneven norms, whose answers lie far outwards of the query.

Each row leads with links by product, and keeps a few Euclidean ones so that all can be reached.
"""

from dataclasses import replace

import numpy as np

from sid_index.graph.building import Rows, slices_of, walk_to
from sid_index.graph.linking import Links, choose_links
from sid_index.progress import stage
from sid_index.search.graph import DEGREE, Graph

_BY_PRODUCT, _FORWARD, _ROUNDS = 20, 12, 2


def link_outwards(graph: Graph, nodes: Rows, by_product: Links | None) -> None:
    """Put a host's links, or else our own by product, in front of the Euclidean ones."""
    euclidean = graph.links[:, : DEGREE // 2].copy()
    for _ in range(_ROUNDS if by_product is None else 1):
        leading = _own_links(graph, nodes) if by_product is None else by_product[:, :_BY_PRODUCT]
        for part in slices_of(nodes, graph.vectors):
            rows = nodes[part]
            graph.links[rows] = _without_repeats(np.hstack([leading[rows], euclidean[rows]]))


def insert_outwards(graph: Graph, rows: Rows, near: Links) -> None:
    """Link new rows. Links back take Euclidean slots, since choosing anew would drop the others."""
    far = _largest_products(graph, rows, 4 * _FORWARD)
    # The largest products are hubs that every new row would ask. The nearest of them have room.
    near, peers = (choose_links(graph.vectors, rows, each, _FORWARD) for each in (near, far))
    graph.links[rows] = _without_repeats(np.hstack([far[:, :_FORWARD], peers[:, :8], near]))
    for sources in (*near.T[:2], *peers.T[:_FORWARD]):
        sources, targets = sources[sources >= 0], rows[sources >= 0]
        used = (graph.links[sources] >= 0).sum(axis=1)
        slots = np.where(used < DEGREE, used, _BY_PRODUCT + targets % (DEGREE - _BY_PRODUCT))
        new = (graph.links[sources] != targets[:, None]).all(axis=1)
        graph.links[sources[new], slots[new]] = targets[new]


def _own_links(graph: Graph, nodes: Rows) -> Links:
    """To the largest products, then back to the rows that rank this one highest."""
    links = np.full((len(graph.links), 2 * _FORWARD), -1, np.int32)
    with stage("Linking by inner product", len(nodes)) as advance:
        for part in slices_of(nodes, graph.vectors):
            links[nodes[part], :_FORWARD] = _largest_products(graph, nodes[part], 24)[:, :_FORWARD]
            advance(len(nodes[part]))
    used = np.full(len(links), _FORWARD)
    for rank in range(_FORWARD):
        targets = nodes[links[nodes, rank] >= 0]
        targets = targets[np.argsort(links[targets, rank], kind="stable")]
        sources = links[targets, rank]
        slots = used[sources] + np.arange(len(sources)) - np.searchsorted(sources, sources)
        fits = slots < links.shape[1]
        links[sources[fits], slots[fits]] = targets[fits]
        used += np.bincount(sources, minlength=len(used))
    return links


def _largest_products(graph: Graph, rows: Rows, count: int) -> Links:
    found = walk_to(replace(graph, duplicates=None), rows, count, 1.0)
    return np.where(found == rows[:, None], found[:, -1:], found)


def _without_repeats(links: Links) -> Links:
    """The first DEGREE distinct links of each row."""
    earlier = np.tri(links.shape[1], k=-1, dtype=np.bool_)
    links = np.where(((links[:, :, None] == links[:, None]) & earlier).any(axis=2), -1, links)
    links = np.pad(links, ((0, 0), (0, DEGREE)), constant_values=-1)
    return np.take_along_axis(links, np.argsort(links < 0, axis=1, kind="stable")[:, :DEGREE], 1)
