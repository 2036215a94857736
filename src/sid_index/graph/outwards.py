"""Links for inner products with uneven norms, whose answers lie far outwards of the query.

Each row leads with links by product, and keeps a few Euclidean ones so that all can be reached.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.building import Rows, slices_of, walk_to
from sid_index.graph.linking import Links, choose_links, is_among
from sid_index.kernels.compiler import kernel
from sid_index.kernels.memory import ahead, start_of
from sid_index.progress import stage
from sid_index.search.graph import DEGREE, Graph

BY_PRODUCT = 20  # the leading slots, which hold links by product
_FORWARD, _ROUNDS = 12, 2


def link_outwards(graph: Graph, nodes: Rows, by_product: Links | None) -> None:
    """Put a host's links, or else our own by product, in front of the Euclidean ones."""
    euclidean = graph.links[:, : DEGREE // 2].copy()
    for _ in range(_ROUNDS if by_product is None else 1):
        leading = _own_links(graph, nodes) if by_product is None else by_product[:, :BY_PRODUCT]
        for part in slices_of(nodes, graph.vectors):
            rows = nodes[part]
            graph.links[rows] = _without_repeats(np.hstack([leading[rows], euclidean[rows]]))


def insert_outwards(graph: Graph, rows: Rows, near: Links, far: Links) -> None:
    """Link new rows, given their `near` rows and those of the largest products with them."""
    # The largest products are hubs that every new row would ask. The nearest of them have room.
    near, peers = (choose_links(graph.vectors, rows, each, _FORWARD) for each in (near, far))
    graph.links[rows] = _without_repeats(np.hstack([far[:, :_FORWARD], peers[:, :8], near]))
    _link_from(graph.links, np.hstack([near[:, :2], peers[:, :_FORWARD]]), rows)


@kernel
def _link_from(links: Links, sources: Links, targets: NDArray[np.int32]) -> None:
    """A full row gives up a Euclidean link, since choosing anew would drop the others."""
    for place in range(len(targets)):
        target = np.int64(targets[place])
        for at in range(sources.shape[1]):
            own, used = ahead(start_of(links), np.int64(sources[place, at]) * DEGREE), 0
            if sources[place, at] >= 0 and not is_among(target, own, DEGREE):
                for slot in range(DEGREE):
                    used += own[slot] >= 0
                own[used if used < DEGREE else BY_PRODUCT + target % (DEGREE - BY_PRODUCT)] = target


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
