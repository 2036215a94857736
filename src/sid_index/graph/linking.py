"""Choosing links from candidates, by the half-space rule: strict first, then relaxed."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.half_space import KEPT, choose, is_guest, start_choosing
from sid_index.graph.roles import HAS_HEIR, NODE, Roles
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import Pointer, ahead, keep_until_here, recast, start_of
from sid_index.kernels.structs import Record
from sid_index.kernels.threads import for_chunks
from sid_index.search.graph import DEGREE
from sid_index.search.keys import key_cost, key_row, make_key
from sid_index.search.scope import Mask
from sid_index.search.vectors import (
    BUFFER_SLACK,
    Vectors,
    cost_to_row,
    decoded,
    prefetch_vector,
    store_at,
)

Links = NDArray[np.int32]  # (rows, width), padded with -1

NO_GUESTS: Mask = np.empty(0, np.bool_)
FORWARD = 24  # links that a row picks itself; the rest of its slots are for links back
_RELAX = np.float32(1.15**2)
_PRUNED = DEGREE - 2  # links that a row keeps when it overflows
FEWEST = 8  # one very central row, such as a zero vector, can shadow all other candidates
FORCED = 4  # slots that `force_links` may take from a full row
_MOST_CANDIDATES = 128
_RANKS_TOGETHER = 4


def choose_links(
    vectors: Vectors, rows: NDArray[Any], candidates: Links, most: int, guests: Mask = NO_GUESTS
) -> Links:
    """Up to `most` links (m, DEGREE) for each of the rows, from its candidates (m, any).

    Links to `guests` come on top, so without one of them the graph is as if it had never had it.
    """
    rows, candidates = rows.astype(np.int32), np.ascontiguousarray(candidates, np.int32)
    out = np.empty((len(rows), DEGREE), np.int32)

    def work(start: int, stop: int) -> None:
        part = slice(start, stop)
        _choose(vectors.struct.address, rows[part], candidates[part], most, guests, out[part])

    for_chunks(work, len(rows), 64)
    return out


@kernel
def add_reverse(links: Links, out: Links, rows: NDArray[np.int32]) -> None:
    """Into free slots of `out`, put links back for the one-way links of `rows`, first ones first.

    `out` may be `links` itself.
    """
    width, room = links.shape[1], out.shape[1]
    own, used = np.empty(len(links), np.uint8), np.empty(len(links), np.uint8)
    for row in range(len(links)):
        own[row] = _count(ahead(start_of(links), row * width), width)
        used[row] = _count(ahead(start_of(out), row * room), room)
    for first in range(0, width, _RANKS_TOGETHER):
        for place in range(len(rows)):
            source = rows[place]
            for slot in range(first, min(first + _RANKS_TOGETHER, int(own[source]))):
                target = np.int64(links[source, slot])
                theirs = ahead(start_of(links), target * width)
                if used[target] < room and not is_among(source, theirs, width):
                    out[target, used[target]] = source
                    used[target] += 1


@inline
def _count(links: Pointer, width: int) -> int:
    count = 0
    for slot in range(width):
        count += links[slot] >= 0
    return count


def link_back(vectors: Vectors, links: Links, sources: NDArray[np.int32], roles: Roles) -> None:
    """Give the targets of the sources' links a link in return. Full rows choose theirs anew."""
    ordered = np.sort(_one_way_edges(links, sources))
    for_chunks(
        partial(_add_edges, vectors.struct.address, links, roles, ordered), len(ordered), 4096
    )


def force_links(
    links: Links, sources: NDArray[Any], targets: NDArray[Any], most_evicted: int = FORCED
) -> None:
    """Link each source to its target, in a free slot or else in place of one of its last links."""
    order = np.argsort(sources, kind="stable")
    sources, targets = sources[order], targets[order]
    turn = np.arange(len(sources)) - np.searchsorted(sources, sources)
    used = (links[sources] >= 0).sum(axis=1)
    free = DEGREE - used
    slots = np.where(turn < free, used + turn, used - 1 - (turn - free))
    fits = turn < np.maximum(free, most_evicted)
    links[sources[fits], slots[fits]] = targets[fits]


def _one_way_edges(links: Links, sources: NDArray[np.int32]) -> NDArray[np.int64]:
    """The missing links back, each as `row << 32 | target`."""
    edges = np.empty(len(sources) * DEGREE, np.int64)
    return edges[: _list_one_way_edges(links, sources, edges)]


@kernel
def _list_one_way_edges(links: Links, sources: NDArray[np.int32], out: NDArray[np.int64]) -> int:
    count = 0
    for place in range(len(sources)):
        source = np.int64(sources[place])
        for slot in range(DEGREE):
            target = links[source, slot]
            if 0 <= target < len(links):
                out[count] = np.int64(target) << 32 | source
                count += not is_among(source, ahead(start_of(links), target * DEGREE), DEGREE)
    return count


@kernel
def _add_edges(
    address: int, links: Links, roles: Roles, edges: NDArray[np.int64], start: int, stop: int
) -> None:
    """Add the sorted edges of each row whose first edge lies from `start` to `stop`."""
    vectors, offered = store_at(address), np.empty(_MOST_CANDIDATES, np.int32)
    scratch, at = np.empty(_scratch_size(vectors, len(offered)), np.float32), start
    while 0 < at < stop and edges[at] >> 32 == edges[start - 1] >> 32:
        at += 1
    while at < stop:
        row, count = edges[at] >> 32, 0
        own = ahead(start_of(links), row * DEGREE)
        for slot in range(DEGREE):
            offered[count] = own[slot]
            count += own[slot] >= 0
        while at < len(edges) and edges[at] >> 32 == row:
            if count < len(offered):
                offered[count], count = edges[at] & 0xFFFFFFFF, count + 1
            at += 1
        if count > DEGREE:
            kept = _removed_last(start_of(offered), count, start_of(roles), len(roles))
            offer = start_of(offered), kept, (own, 0)
            _choose_among(vectors, row, offer, np.int64(_PRUNED), start_of(scratch), own)
            _top_up(own, ahead(start_of(offered), kept), count - kept)
        else:
            for slot in range(DEGREE):
                own[slot] = offered[slot] if slot < count else -1
    keep_until_here((scratch, offered))


@inline
def _removed_last(rows: Pointer, count: int, roles: Pointer, role_count: int) -> int:
    """Count the others. A removed row must not shadow a candidate, least of all its successor."""
    kept = 0
    for at in range(count):
        row = rows[at]
        if row >= role_count or roles[row] == NODE or roles[row] & HAS_HEIR:
            rows[at], rows[kept], kept = rows[kept], row, kept + 1
    return kept


@inline
def _top_up(own: Pointer, removed: Pointer, count: int) -> None:
    """Links to removed rows stay where there is room, so that a sweep can replace them."""
    for slot in range(FORWARD):
        if own[slot] < 0 and count > 0:
            own[slot], count = removed[count - 1], count - 1


@kernel
def _choose(
    address: int, rows: NDArray[np.int32], candidates: Links, most: int, guests: Mask, out: Links
) -> None:
    vectors, width = store_at(address), candidates.shape[1]
    scratch = np.empty(_scratch_size(vectors, width), np.float32)
    for place in range(len(rows)):
        offer = ahead(start_of(candidates), place * width), width, (start_of(guests), len(guests))
        chosen = ahead(start_of(out), place * DEGREE)
        _choose_among(vectors, np.int64(rows[place]), offer, most, start_of(scratch), chosen)
    keep_until_here(scratch)


@inline
def _scratch_size(vectors: Record, width: int) -> int:
    return 7 * width + (DEGREE + 2) * (vectors.dim + BUFFER_SLACK)


@inline
def _choose_among(
    vectors: Record, row: int, offer: Any, most: int, scratch: Pointer, out: Pointer
) -> None:
    """Fill out (DEGREE,) from `offer`, which is the candidates, their number and the guests."""
    offered, width, guests = offer
    keys, squares, gaps = (
        recast(scratch, np.int64),
        ahead(scratch, 2 * width),
        ahead(scratch, 3 * width),
    )
    near, points = recast(ahead(scratch, 4 * width), np.int32), ahead(scratch, 7 * width)
    work = gaps, ahead(near, width), ahead(near, 2 * width)
    count = _rank(vectors, row, offered, width, points, keys)
    for at in range(count):
        near[at], squares[at] = key_row(keys[at]), key_cost(keys[at])
    start_choosing(work, count)
    chosen, fewest = 0, min(most, FEWEST)
    for relax, limit in ((np.float32(1), most), (_RELAX, most), (np.float32(1e6), fewest)):
        chosen = choose(vectors, points, (near, squares, count, guests), work, chosen, limit, relax)
    for slot in range(DEGREE):
        out[slot] = near[work[2][slot]] if slot < chosen else -1
    for at in range(count if guests[1] else 0):
        if gaps[at] == KEPT and is_guest(guests, near[at]) and chosen < DEGREE:
            out[chosen], chosen = near[at], chosen + 1


@inline
def _rank(
    vectors: Record, row: int, offered: Pointer, width: int, buffers: Pointer, keys: Pointer
) -> int:
    """Sort a row's distinct candidates by distance, into `keys`, and return their number.

    `keys` has room for twice the width.
    """
    for at in range(width):
        if offered[at] >= 0:
            prefetch_vector(vectors, np.int64(offered[at]))
    point = decoded(vectors, np.int64(row), ahead(buffers, vectors.dim + BUFFER_SLACK))
    count, unsorted = 0, ahead(keys, width)
    for at in range(width):
        other = np.int64(offered[at])
        if not 0 <= other < vectors.count or other == row or is_among(other, offered, at):
            continue
        key = make_key(cost_to_row(vectors, point, other, buffers, False), other)
        unsorted[count], count = key, count + 1
    for at in range(count):  # by counting, which has no branch to miss
        place = 0
        for rival in range(count):
            place += unsorted[rival] < unsorted[at]
        keys[place] = unsorted[at]
    return count


@inline
def is_among(row: int, rows: Pointer, count: int) -> bool:
    found = np.int32(0)
    for at in range(count):
        found |= np.int32(rows[at] == np.int32(row))
    return found != 0
