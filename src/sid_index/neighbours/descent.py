"""A round of NN-descent (Dong, Charikar and Li, 2011): each row tries its neighbours' neighbours.

Each row reads links that are fixed for the round, and changes only its own list. So threads need
no locks, and their number does not change the result.
"""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import (
    Pointer,
    ahead,
    keep_until_here,
    prefetch_bytes,
    recast,
    start_of,
)
from sid_index.kernels.products import REGISTER, SUMS, add_byte_products
from sid_index.kernels.simd import load, splat, total
from sid_index.kernels.structs import Record
from sid_index.kernels.threads import for_chunks
from sid_index.neighbours.shortlists import (
    BASE,
    JOINED,
    MIRRORED,
    PLACE,
    SHIFT,
    STEP,
    Ids,
    Shortlists,
    add_key,
    code_of,
    codes_at,
    lower_estimates,
    offer,
    shortlists_at,
    terms_of,
    worst_cost,
)
from sid_index.search.keys import NO_KEY
from sid_index.search.vectors import BUFFER_SLACK, store_at

FORWARD, _LINKS = 16, 32  # a row's links: its nearest, and then rows that have it among theirs
_SEEN = 4096  # slots of a table that may forget, since a list refuses a row that it has
_AHEAD = 8
_CHUNK = 512


def descend(lists: Shortlists) -> None:
    links = _links(lists.keys)
    for_chunks(lambda a, b: _descend(lists.address, links, a, b), len(links), _CHUNK)


@kernel
def mirror(keys: NDArray[np.int64]) -> None:
    """Offer each row to the rows on its list, at the cost that is known already."""
    count, size = keys.shape
    limits = np.empty(count, np.int32)
    for row in range(count):
        limits[row] = keys[row, size - 1] >> 32
    for row in range(count):
        for at in range(size):
            key = keys[row, at]
            if not key & MIRRORED:  # which an empty place has too
                other, keys[row, at] = key & PLACE, key | MIRRORED
                if key >> 32 <= limits[other]:
                    add_key(ahead(start_of(keys), other * size), size, key - other + row | MIRRORED)


@kernel
def _links(keys: NDArray[np.int64]) -> Ids:
    """Places, padded with -1, that are marked JOINED if an earlier round had the link."""
    links, filled = np.empty((len(keys), _LINKS), np.int32), np.empty(len(keys), np.uint8)
    limits = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        filled[row], limits[row] = FORWARD, keys[row, FORWARD - 1] >> 32
        for at in range(_LINKS):
            links[row, at] = keys[row, at] if at < FORWARD else -1
    for first in range(0, FORWARD, 4):  # near links first, while there is room
        for row in range(len(keys)):
            for at in range(first, first + 4):
                key = keys[row, at]
                if key != NO_KEY:
                    other, keys[row, at] = key & PLACE, key | JOINED
                    if key >> 32 > limits[other] and filled[other] < _LINKS:
                        links[other, filled[other]] = row | key & JOINED
                        filled[other] += 1
    return links


@kernel
def _descend(address: int, links: Ids, start: int, stop: int) -> None:
    lists = shortlists_at(address)
    codes = codes_at(lists.stored)
    dim = store_at(codes.vectors).dim
    seen, candidates = np.zeros(_SEEN, np.int64), np.zeros(_LINKS * (_LINKS + 1) + _AHEAD, np.int32)
    weights, buffer = (
        np.zeros(codes.stride, np.int8),
        np.empty(2 * (dim + BUFFER_SLACK), np.float32),
    )
    for row in range(start, stop):
        count = _gather(lists, start_of(links), row, start_of(seen), start_of(candidates))
        for at in range(dim):
            weights[at] = code_of(codes, row)[at]
        own = terms_of(codes, row)
        for at in range(count):
            prefetch_bytes(code_of(codes, np.int64(candidates[at + _AHEAD])), codes.stride)
            place = np.int64(candidates[at])
            low = _estimate(codes, place, start_of(weights), dim, own)
            if low <= worst_cost(lists, row):
                offer(lists, row, place, low, start_of(buffer))
    keep_until_here((seen, weights, buffer))


@inline
def _gather(lists: Record, links: Pointer, row: int, seen: Pointer, out: Pointer) -> int:
    """The rows within two links, except by two links that an earlier round has joined."""
    own, stamp = ahead(links, row * _LINKS), (row + 1) << 32
    for at in range(_LINKS):
        prefetch_bytes(ahead(links, (own[at] & PLACE) * _LINKS), 4 * _LINKS)
    for at in range(lists.size):
        _note(seen, stamp, lists.keys[row * lists.size + at] & PLACE, out, 0, 0)
    _note(seen, stamp, row, out, 0, 0)
    count = 0
    for at in range(_LINKS):
        link = np.int64(own[at])
        if link < 0:
            continue
        count = _note(seen, stamp, link & PLACE, out, count, link & JOINED == 0)
        further = ahead(links, (link & PLACE) * _LINKS)
        for step in range(_LINKS):
            other = np.int64(further[step])
            wanted = (other >= 0) & (link & other & JOINED == 0)
            count = _note(seen, stamp, other & PLACE if wanted else row, out, count, wanted)
    return count


@inline
def _note(seen: Pointer, stamp: int, place: int, out: Pointer, count: int, wanted: int) -> int:
    """Mark a place as seen, and append it if it is wanted and was not seen before."""
    slot = place & _SEEN - 1
    is_new, seen[slot], out[count] = seen[slot] != stamp | place, stamp | place, place
    return count + (is_new & wanted)


@inline
def _estimate(codes: Record, place: int, weights: Pointer, dim: int, own: Pointer) -> float:
    levels, terms, sums = code_of(codes, place), terms_of(codes, place), splat(np.int32(0), SUMS)
    for at in range(0, dim, REGISTER):
        both = (load(levels, at, REGISTER),), (load(weights, at, REGISTER),)
        sums = add_byte_products(sums, both[0], both[1])
    shift = recast(terms, np.int32)[SHIFT] + recast(own, np.int32)[SHIFT]
    return lower_estimates(np.float32(total(sums) - shift), terms[STEP], terms[BASE], own)
