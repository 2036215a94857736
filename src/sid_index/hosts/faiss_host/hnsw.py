"""FAISS's HNSW graph: one array, in which the lists of a row follow each other."""

from typing import Any

import faiss
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sid_index.hosts.adapter import require
from sid_index.hosts.faiss_host.buffers import resized, view
from sid_index.hosts.graphs import MAX_LEVEL, HostGraph, upper_lists
from sid_index.hosts.mapped import Release
from sid_index.kernels.memory import aligned
from sid_index.search.vectors import block_slices

_MAX_WIDTH = 2**16 - 1


def list_widths(hnsw: Any) -> tuple[int, int]:
    """The slots of a list on level 0, and on every other level."""
    starts = faiss.vector_to_array(hnsw.cum_nneighbor_per_level).astype(np.int64)
    widths = np.diff(starts)
    valid = 2 <= len(widths) <= MAX_LEVEL and starts[0] == 0
    require(valid and 0 < widths.min() <= widths.max() <= _MAX_WIDTH, "its levels have no width")
    if (widths[1:] != widths[1]).any():
        raise ValueError(
            f"HNSW levels of widths {widths.tolist()} are not supported. Rebuild the index with "
            "one width for all levels above 0."
        )
    return int(widths[0]), int(widths[1])


def highest_level(hnsw: Any) -> int:
    """The highest level that has a width, whether or not a row is on it."""
    return hnsw.cum_nneighbor_per_level.size() - 2


def read_graph(hnsw: Any, count: int, release: Release) -> HostGraph:
    base_width, upper_width = list_widths(hnsw)
    levels = view(hnsw.levels, count, np.int32, "levels") - 1
    known = (levels >= 0) & (levels <= highest_level(hnsw))
    require(known.all(), "a row is on a level that does not exist")
    offsets = _offsets(levels, base_width, upper_width)
    stored = view(hnsw.offsets, count + 1, np.int64, "offsets")
    require(np.array_equal(offsets, stored), "the places of its links disagree with its levels")
    release(stored)
    slots = view(hnsw.neighbors, int(offsets[-1]), np.int32, "links")
    base, uppers = aligned((count, base_width), np.int32), [np.empty((0, upper_width), np.int32)]
    for part in block_slices(count, base_width):
        base[part] = _lists(slots, base_width)[offsets[part]]
        if levels[part].any():
            starts = _upper_starts(levels[part], offsets[part], base_width, upper_width)
            uppers.append(_lists(slots, upper_width)[starts])
        release(slots[offsets[part.start] : offsets[part.stop]])
    graph = HostGraph(levels, base, np.concatenate(uppers), hnsw.entry_point if count else -1)
    graph.check()
    return graph


def write_graph(hnsw: Any, graph: HostGraph) -> None:
    count, widths = len(graph.levels), list_widths(hnsw)
    offsets = _offsets(graph.levels, *widths)
    resized(hnsw.levels, count, np.int32)[:] = graph.levels + 1
    resized(hnsw.offsets, count + 1, np.int64)[:] = offsets
    slots = resized(hnsw.neighbors, int(offsets[-1]), np.int32)
    _lists(slots, widths[0], writeable=True)[offsets[:-1]] = graph.base
    starts = _upper_starts(graph.levels, offsets, *widths)
    _lists(slots, widths[1], writeable=True)[starts] = graph.upper
    hnsw.entry_point, hnsw.max_level = graph.entry, graph.top_level


def _lists(slots: NDArray[np.int32], width: int, writeable: bool = False) -> NDArray[np.int32]:
    """A view whose row i is the list that starts at slot i."""
    return sliding_window_view(slots, width, writeable=writeable)


def _offsets(levels: NDArray[Any], base_width: int, upper_width: int) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(base_width + upper_width * levels.astype(np.int64))])


def _upper_starts(
    levels: NDArray[Any], offsets: NDArray[np.int64], base_width: int, upper_width: int
) -> NDArray[np.int64]:
    owner, level = upper_lists(levels)
    return offsets[owner] + base_width + upper_width * (level - 1)
