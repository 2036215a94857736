"""Having a host scan the lists that were chosen for each query."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_finite
from sid_index.hosts.steered import Lists, Mask, SteeredHost
from sid_index.kernels.structs import Struct
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats
from sid_index.steering.list_model import scored
from sid_index.steering.list_scores import choose_lists, pad_lists
from sid_index.steering.notes import NOTES, WORK

_TABLES_AT_ONCE = 2048  # where the host makes a table for each list of each query beforehand
_MOST_PADDING = 1.1


def probed(
    host: SteeredHost, lists: Lists, scorer: Struct, queries: Floats, k: int, effort: float
) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Rows, costs, and the notes of `choose_lists`."""
    mapped, count = host.mapped(queries), len(queries)
    room = count * len(lists.sizes)
    cells, coarse = np.empty(room, np.int64), np.empty(room, np.float32)
    notes = np.empty((count, NOTES), np.float32)
    used = choose_lists(scorer.address, mapped, effort, cells, coarse, notes)
    if used < 0:
        check_finite(queries, "the queries")
        raise ValueError("The queries are so large that their distances overflow. Scale them down.")
    if count == 1:
        with host.lock:
            rows, costs = host.probe(mapped, k, cells, coarse, used)
        return rows, costs, notes
    counts = notes[:, WORK].astype(np.int64)
    starts = counts.cumsum() - counts
    rows, costs = np.empty((count, k), np.int64), np.empty((count, k), np.float32)
    for group in _alike(counts, lists.pads_freely):
        shape = len(group), int(counts[group].max())
        wide = np.empty(shape, np.int64), np.empty(shape, np.float32)
        pad_lists(cells, coarse, starts[group], counts[group], *wide)
        with host.lock:
            rows[group], costs[group] = host.probe(mapped[group], k, *wide, shape[1])
    return rows, costs, notes


def probed_fully(
    host: SteeredHost, lists: Lists, scorer: Struct, queries: Floats, k: int, allowed: Mask | None
) -> Found:
    """The host's exhaustive answer, with coarse costs that do not depend on the batch."""
    mapped, width = host.mapped(queries), len(lists.sizes)
    rows, costs = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    step = len(queries) if lists.pads_freely else max(_TABLES_AT_ONCE // width, 1)
    for start in range(0, len(queries), step):
        for scores in scored(scorer, width, mapped[start : start + step]):
            part = slice(start + scores.part.start, start + scores.part.stop)
            cells = np.argsort(scores.costs, axis=1, kind="stable")
            coarse = np.take_along_axis(scores.costs, cells, axis=1) * lists.sign
            with host.lock:
                rows[part], costs[part] = host.probe(mapped[part], k, cells, coarse, width, allowed)
    return rows, costs


def _alike(counts: NDArray[np.int64], pads_freely: bool) -> Iterator[NDArray[np.int64]]:
    """Groups of queries that can share a call, in which all have one width."""
    if pads_freely:  # large groups let the host scan a list for several queries at once
        is_wide = counts > 4 * counts.mean() + 32
        yield from filter(len, (np.flatnonzero(~is_wide), np.flatnonzero(is_wide)))
        return
    order = np.argsort(counts, kind="stable")
    ordered, start = counts[order], 0
    while start < len(order):
        stop = int(ordered.searchsorted(ordered[start] * _MOST_PADDING, "right"))
        stop = min(stop, start + max(_TABLES_AT_ONCE // int(ordered[start]), 1))
        yield order[start:stop]
        start = stop
