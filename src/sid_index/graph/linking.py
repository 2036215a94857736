"""Choosing links from candidates, by the half-space rule: strict first, then relaxed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.half_space import choose, start_choosing
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import squared_l2
from sid_index.kernels.memory import Pointer, ahead, keep_until_here, start_of
from sid_index.kernels.structs import Record
from sid_index.kernels.threads import for_chunks
from sid_index.search.graph import DEGREE
from sid_index.search.keys import key_cost, key_row, make_key
from sid_index.search.vectors import BUFFER_SLACK, Vectors, decoded, prefetch_vector, store_at

Links = NDArray[np.int32]  # (rows, width), padded with -1

FORWARD = 24  # links that a row picks itself; the rest of its slots are for links back
_RELAX = np.float32(1.15**2)
_FEWEST = 8  # one very central row, such as a zero vector, can shadow all other candidates
_FORCED = 4  # slots that `force_links` may take from a full row
_MOST_CANDIDATES = 128
_SLICE = 1 << 16


def choose_links(vectors: Vectors, rows: NDArray[Any], candidates: Links, most: int) -> Links:
    """Up to `most` links (m, DEGREE) for each of the rows, from its candidates (m, any)."""
    rows, candidates = rows.astype(np.int32), np.ascontiguousarray(candidates, np.int32)
    out = np.empty((len(rows), DEGREE), np.int32)

    def work(start: int, stop: int) -> None:
        part = slice(start, stop)
        _choose(vectors.struct.address, rows[part], candidates[part], most, out[part])

    for_chunks(work, len(rows), 64)
    return out


def link_back(vectors: Vectors, links: Links, sources: NDArray[Any], width: int = DEGREE) -> None:
    """Give the targets of the sources' first `width` links a link in return."""
    parts = np.array_split(sources, len(sources) // _SLICE + 1)
    edges = np.concatenate([_one_way_edges(links, part.astype(np.int32), width) for part in parts])
    add_links(vectors, links, edges)


def add_links(vectors: Vectors, links: Links, edges: NDArray[np.int64]) -> None:
    """Add edges, each `row << 32 | target`. A row that would overflow chooses its links anew."""
    edges.sort()
    bounds = np.append(edges[::_SLICE] >> 32 << 32, np.iinfo(np.int64).max)
    cuts = np.searchsorted(edges, bounds)

    def work(part: int, _: int) -> None:
        rows, candidates = _append(links, edges[cuts[part] : cuts[part + 1]])
        if len(rows):
            links[rows] = choose_links(vectors, rows, candidates, DEGREE - 2)

    for_chunks(work, len(cuts) - 1, 1)


def force_links(links: Links, sources: NDArray[Any], targets: NDArray[Any]) -> None:
    """Link each source to its target, in a free slot or else in place of one of its last links."""
    order = np.argsort(sources, kind="stable")
    sources, targets = sources[order], targets[order]
    turn = np.arange(len(sources)) - np.searchsorted(sources, sources)
    used = (links[sources] >= 0).sum(axis=1)
    free = DEGREE - used
    slots = np.where(turn < free, used + turn, used - 1 - (turn - free))
    fits = turn < np.maximum(free, _FORCED)
    links[sources[fits], slots[fits]] = targets[fits]


def _one_way_edges(links: Links, sources: NDArray[np.int32], width: int) -> NDArray[np.int64]:
    edges = np.empty(len(sources) * width, np.int64)
    return edges[: _list_one_way_edges(links, sources, width, edges)].copy()


@kernel
def _list_one_way_edges(
    links: Links, sources: NDArray[np.int32], width: int, out: NDArray[np.int64]
) -> int:
    count = 0
    for place in range(len(sources)):
        source = sources[place]
        for slot in range(width):
            target = links[source, slot]
            if 0 <= target < len(links):
                out[count] = np.int64(target) << 32 | source
                count += not _is_among(
                    np.int64(source), ahead(start_of(links), target * DEGREE), DEGREE
                )
    return count


def _append(links: Links, edges: NDArray[np.int64]) -> tuple[NDArray[Any], Links]:
    """Append sorted edges where they fit. Returns the other rows, and all their candidates."""
    rows, first, counts = np.unique(edges >> 32, return_index=True, return_counts=True)
    width = min(DEGREE + counts.max(initial=0), _MOST_CANDIDATES)
    merged = np.full((len(rows), width), -1, np.int32)
    merged[:, :DEGREE] = links[rows]
    used = (merged[:, :DEGREE] >= 0).sum(axis=1)
    slots = np.arange(len(edges)) + np.repeat(used - first, counts)
    fitting = slots < width
    merged[np.repeat(np.arange(len(rows)), counts)[fitting], slots[fitting]] = edges[fitting]
    roomy = used + counts <= DEGREE
    links[rows[roomy]] = merged[roomy, :DEGREE]
    return rows[~roomy], merged[~roomy]


@kernel
def _choose(
    address: int, rows: NDArray[np.int32], candidates: Links, most: int, out: Links
) -> None:
    vectors, width = store_at(address), candidates.shape[1]
    points = np.empty((DEGREE + 2) * (vectors.dim + BUFFER_SLACK), np.float32)
    floats, ints = np.empty(2 * width, np.float32), np.empty(3 * width, np.int32)
    keys = np.empty(width, np.int64)
    squares, gaps = start_of(floats), ahead(start_of(floats), width)
    near, compared = start_of(ints), ahead(start_of(ints), width)
    work, fewest = (gaps, compared, ahead(compared, width)), min(most, _FEWEST)
    for place in range(len(rows)):
        offered = ahead(start_of(candidates), place * width)
        count = _rank(vectors, rows[place], offered, width, start_of(points), start_of(keys))
        for at in range(count):
            near[at], squares[at] = key_row(keys[at]), key_cost(keys[at])
        start_choosing(work, count)
        chosen = 0
        for relax, limit in ((np.float32(1), most), (_RELAX, most), (np.float32(1e6), fewest)):
            offer = (near, squares, count)
            chosen = choose(vectors, start_of(points), offer, work, chosen, limit, relax)
        for slot in range(DEGREE):
            out[place, slot] = near[work[2][slot]] if slot < chosen else -1
    keep_until_here((points, floats, ints, keys))


@inline
def _rank(
    vectors: Record, row: int, offered: Pointer, width: int, buffers: Pointer, keys: Pointer
) -> int:
    """Sort a row's distinct candidates by distance, into `keys`, and return their number."""
    for at in range(width):
        if offered[at] >= 0:
            prefetch_vector(vectors, np.int64(offered[at]))
    point = decoded(vectors, np.int64(row), ahead(buffers, vectors.dim + BUFFER_SLACK))
    count = 0
    for at in range(width):
        other = np.int64(offered[at])
        if not 0 <= other < vectors.count or other == row or _is_among(other, offered, at):
            continue
        key = make_key(squared_l2(point, decoded(vectors, other, buffers), vectors.dim), other)
        place = count
        while place > 0 and keys[place - 1] > key:
            keys[place], place = keys[place - 1], place - 1
        keys[place], count = key, count + 1
    return count


@inline
def _is_among(row: int, rows: Pointer, count: int) -> bool:
    found = np.int32(0)
    for at in range(count):
        found |= np.int32(rows[at] == np.int32(row))
    return found != 0
