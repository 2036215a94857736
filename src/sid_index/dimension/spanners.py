"""Sparse graphs over a neighbourhood. No edge joins a point to a copy of itself."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sid_index.dimension.exact_hsp import exact_half_space_graph
from sid_index.dimension.neighbourhood import Neighbourhood, Spanner
from sid_index.graph.half_space import half_space_edges
from sid_index.kernels.threads import for_chunks
from sid_index.search.vectors import Floats, Rows, block_rows, block_slices

Mask = NDArray[np.bool_]

# Undoes the rounding of a square root, which would otherwise decide ties.
_JUST_BELOW = np.float32(1 - 2**-22)


def hsp(near: Neighbourhood) -> Spanner:
    """The half-space proximal graph (Chávez et al., 2005).

    It is drawn among the k nearest neighbours, or among all points if `near.exact`.
    """
    if near.exact:
        return exact_half_space_graph(near)
    return _graph_of(near, lambda rows: half_space_mask(near, rows))


def knn(near: Neighbourhood) -> Spanner:
    """An edge from each row to each of its k nearest neighbours."""
    return _graph_of(near, lambda rows: near.radii[rows] > 0)


def rknn(near: Neighbourhood) -> Spanner:
    """An edge from each stored point to every point that has it among its k nearest."""
    if near.queries is not None:
        raise ValueError(
            "No stored point has a query among its neighbours, so queries have no reverse "
            "kNN graph. Use the spanner 'hsp' or 'knn' for them."
        )
    original = near.is_original[:, None]
    reverse = _graph_of(near, lambda rows: (near.radii[rows] > 0) & original[rows]).T.tocsr()
    return reverse if near.originals is None else reverse[near.originals]


def half_space_mask(near: Neighbourhood, rows: slice) -> Mask:
    """Which of their k neighbours (rows, k) some rows link to, by the HSP rule."""
    ids, radii = near.ids[rows], near.chords(rows) * _JUST_BELOW
    if near.distances is not None:
        numbers, parts = np.arange(*rows.indices(len(near))), block_slices(len(ids), near.k**2)
        return np.vstack([_by_distances(near, numbers[part], radii[part]) for part in parts])
    if radii[:, 0].all():
        return half_space_edges(near.points, ids, radii)
    # A copy has no direction. Rotate copies to the end of their row, where -1 hides them.
    copies, columns = (radii == 0).sum(axis=1, keepdims=True), np.arange(near.k)
    lines, order = np.arange(len(ids))[:, None], (columns + copies) % near.k
    candidates = np.where(radii > 0, ids, np.int32(-1))[lines, order]
    kept = half_space_edges(near.points, candidates, radii[lines, order])
    return kept[lines, (columns - copies) % near.k]


def _by_distances(near: Neighbourhood, rows: Rows, radii: Floats) -> Mask:
    """The same rule without vectors: each link drops the later neighbours that are nearer to it."""
    kept, shadows = radii > 0, near.separations(rows) < radii[:, None, :]
    for at in range(near.k - 1):
        kept[:, at + 1 :] &= ~(kept[:, at, None] & shadows[:, at, at + 1 :])
    return kept


def _graph_of(near: Neighbourhood, choose: Callable[[slice], Mask]) -> Spanner:
    """The chosen neighbours as a graph. Choices wait as bits until its size is known."""
    bits = np.empty((len(near), -(-near.k // 8)), np.uint8)
    starts = np.zeros(len(near) + 1, np.int32 if near.ids.size < 2**31 else np.int64)

    def work(start: int, stop: int) -> None:
        chosen = choose(slice(start, stop))
        bits[start:stop] = np.packbits(chosen, axis=1)
        starts[start + 1 : stop + 1] = chosen.sum(axis=1)

    for_chunks(work, len(near), block_rows(8 * near.k))
    np.cumsum(starts, out=starts)
    targets, lengths = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    for rows in block_slices(len(near), near.k):
        chosen = np.unpackbits(bits[rows], axis=1, count=near.k).view(np.bool_)
        edges = slice(starts[rows.start], starts[rows.stop])
        targets[edges], lengths[edges] = near.ids[rows][chosen], near.radii[rows][chosen]
    return Spanner((lengths, targets, starts), shape=(len(near), near.stored_count))
