"""All neighbours within a radius, from searches for ever more of the nearest."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Labels
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats

_DEPTHS = (20, 100, 400, 1000)  # beyond these the engine scans, so the depth grows quickly
_GROWTH = 8
_TRUSTED = 3 / 4  # a walk misses mostly among its last results, so the radius must come before them
_MOST_RESULTS = 1 << 22  # held at once


def within(
    search: Callable[[Floats, int], Found], queries: Floats, limit: float, count: int
) -> tuple[NDArray[np.uint64], Labels, Floats]:
    """Where each query's results start, and their labels and costs: those below `limit`.

    `search` finds the k best of `count` rows.
    """
    open_, depth = np.arange(len(queries)), 0
    found = [(open_[:0], np.empty(0, np.int64), np.empty(0, np.float32))]
    while len(open_):
        depth = min(next((d for d in _DEPTHS if d > depth), depth * _GROWTH), max(count, 1))
        parts, unfinished = -(-len(open_) * depth // _MOST_RESULTS), []
        for part in np.array_split(open_, min(parts, len(open_))):
            labels, costs = search(queries[part], depth)
            inside = costs < limit
            finished = ~inside[:, int(_TRUSTED * depth)] | (depth >= count)
            inside &= finished[:, None]
            found.append((part[inside.nonzero()[0]], labels[inside], costs[inside]))
            unfinished.append(part[~finished])
        open_ = np.concatenate(unfinished)
    owners, labels, costs = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(owners, kind="stable")
    starts = np.searchsorted(owners[order], np.arange(len(queries) + 1))
    return starts.astype(np.uint64), labels[order], costs[order]
