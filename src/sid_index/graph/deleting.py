"""Taking rows out of the graph in place, by a sweep over the links that can stop and go on.

As in FreshDiskANN (Singh et al., 2021), a sweep finds every link to a removed row. As in
IP-DiskANN (Xu et al., 2025), each gets one replacement from that row's own links, with no pruning.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.linking import FEWEST, FORCED, FORWARD, Links, is_among
from sid_index.graph.outwards import BY_PRODUCT
from sid_index.graph.roles import HAS_HEIR, LEAVING, NODE, UNLINKED, Roles
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import exact_cost
from sid_index.kernels.memory import Pointer, ahead, keep_until_here, start_of
from sid_index.kernels.structs import Record
from sid_index.search.entries import Entries
from sid_index.search.estimates import LIFTED
from sid_index.search.graph import DEGREE, Graph
from sid_index.search.vectors import BUFFER_SLACK, decoded, prefetch_vector, store_at

Wear = NDArray[np.uint8]

MOST_WEAR = 24  # neighbours that may come or go before a node chooses its links anew
_WORN_OUT = 255
_CANDIDATES = 8  # of a leaving row's links, which are nearest first
_ASKED = 3  # of a row's nearest links, one must link back to it


def mend(graph: Graph, roles: Roles, wear: Wear, start: int, stop: int) -> NDArray[np.int32]:
    """Replace some rows' links to leaving rows. Returns the nodes that need new links."""
    products = BY_PRODUCT * (graph.form == LIFTED)
    _mend(graph.vectors.struct.address, graph.links, roles, wear, start, stop, products)
    limit = _WORN_OUT if products else MOST_WEAR
    due = start + np.flatnonzero(wear[start:stop] >= limit).astype(np.int32)
    return due[roles[due] == NODE] if len(due) else due


def redirected(graph: Graph, roles: Roles) -> Entries:
    """The entry tree with nodes in place of its other rows: nearby ones, where there are any."""
    rows = graph.entries.rows.copy()
    if len(lost := np.flatnonzero(roles[rows] != NODE)) == 0:
        return graph.entries
    links = graph.links[rows.take(lost)]
    usable = (links >= 0) & (links < len(roles)) & (roles.take(links, mode="clip") == NODE)
    nearby = links[np.arange(len(lost)), usable.argmax(axis=1)]
    if (alone := ~usable.any(axis=1)).any():
        nodes = np.flatnonzero(roles == NODE)
        nearby[alone] = nodes[np.linspace(0, len(nodes) - 1, alone.sum()).astype(np.int64)]
    rows.put(lost, nearby)
    return Entries.of(rows, graph.codes)


@kernel
def keep_reachable(links: Links, roles: Roles, rows: NDArray[np.int32]) -> None:
    for place in range(len(rows)):
        _keep_reachable((start_of(links), start_of(roles), len(links)), np.int64(rows[place]))


@kernel
def _mend(
    address: int, links: Links, roles: Roles, wear: Wear, start: int, stop: int, products: int
) -> None:
    """The first `products` slots of a row hold links by inner product."""
    vectors, graph = store_at(address), (start_of(links), start_of(roles), len(links))
    scratch = np.empty(2 * (vectors.dim + BUFFER_SLACK), np.float32)
    offered = np.empty(_CANDIDATES, np.int32)
    for row in range(start, stop):
        if roles[row] & (LEAVING | UNLINKED):
            continue
        if _has_broken_link(graph, row):
            lost = _mend_row(vectors, graph, row, products, start_of(scratch), start_of(offered))
            wear[row] = min(wear[row] + lost, _WORN_OUT)
        if roles[row] == NODE and products == 0:
            _keep_reachable(graph, row)
    keep_until_here((scratch, offered))


@inline
def _is_broken(graph: Any, link: int) -> bool:
    _, roles, count = graph
    return link >= count or (link >= 0 and roles[link] & (LEAVING | UNLINKED) != 0)


@inline
def _is_node(graph: Any, link: int) -> bool:
    _, roles, count = graph
    return 0 <= link < count and roles[link] == NODE


@inline
def _has_broken_link(graph: Any, row: int) -> bool:
    own, broken = ahead(graph[0], row * DEGREE), False
    for slot in range(DEGREE):
        broken |= _is_broken(graph, np.int64(own[slot]))
    return broken


@inline
def _mend_row(
    vectors: Record, graph: Any, row: int, products: int, scratch: Pointer, offered: Pointer
) -> int:
    """Returns the wear that it adds: all there can be, if too many links found no replacement."""
    links, roles, count = graph
    own, degree, broken, lost = ahead(links, row * DEGREE), 0, 0, 0
    for slot in range(DEGREE):
        degree += own[slot] >= 0
    for slot in range(DEGREE):
        link: Any = np.int64(own[slot])
        if not _is_broken(graph, link):
            continue
        while link < count and roles[link] & HAS_HEIR:
            link = np.int64(links[link * DEGREE])
        if link >= count or roles[link] & UNLINKED:
            link = -1
        elif not roles[link] & LEAVING:
            link = -1 if link == row or is_among(link, own, DEGREE) else link
        elif degree - lost > FORWARD and products == 0:  # new rows' links back refill it
            link = -1
        else:
            link = _detour(vectors, graph, row, link, slot < products, scratch, offered)
        own[slot], broken, lost = link, broken + 1, lost + (link < 0)
    _close_gaps(own)
    return _WORN_OUT if lost > 0 and degree - lost < max(FEWEST, degree // 2) else broken


@inline
def _detour(
    vectors: Record,
    graph: Any,
    row: int,
    leaving: int,
    by_product: bool,
    scratch: Pointer,
    offered: Pointer,
) -> Any:
    """Of the leaving row's first links that are new to `row`, the best for it; or else -1."""
    own, theirs, count = ahead(graph[0], row * DEGREE), ahead(graph[0], leaving * DEGREE), 0
    for slot in range(DEGREE):
        link = np.int64(theirs[slot])
        if (
            count < _CANDIDATES
            and _is_node(graph, link)
            and link != row
            and not is_among(link, own, DEGREE)
        ):
            prefetch_vector(vectors, link)
            offered[count], count = link, count + 1
    point, buffer = decoded(vectors, row, scratch), ahead(scratch, vectors.dim + BUFFER_SLACK)
    best, least = np.int64(-1), np.float32(np.inf)
    for at in range(count):
        other = decoded(vectors, np.int64(offered[at]), buffer)
        cost = exact_cost(point, other, vectors.dim, by_product)
        if cost < least:
            best, least = np.int64(offered[at]), cost
    return best


@inline
def _close_gaps(own: Pointer) -> None:
    count = 0
    for slot in range(DEGREE):
        if own[slot] >= 0:
            own[count], count = own[slot], count + 1
    for slot in range(count, DEGREE):
        own[slot] = -1


@inline
def _keep_reachable(graph: Any, row: int) -> None:
    """A walk towards a row ends among its nearest, so one of those must link to it."""
    links, asked, giver = graph[0], 0, np.int64(-1)
    for slot in range(DEGREE):
        link = np.int64(links[row * DEGREE + slot])
        if asked < _ASKED and _is_node(graph, link):
            if is_among(row, ahead(links, link * DEGREE), DEGREE):
                return
            if giver < 0 or (_is_full(links, giver) and not _is_full(links, link)):
                giver = link
            asked += 1
    if giver >= 0:
        theirs, used = ahead(links, giver * DEGREE), 0
        for slot in range(DEGREE):
            used += theirs[slot] >= 0
        theirs[used if used < DEGREE else DEGREE - 1 - row % FORCED] = row


@inline
def _is_full(links: Pointer, row: int) -> bool:
    return links[row * DEGREE + DEGREE - 1] >= 0
