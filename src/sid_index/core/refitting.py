"""Fitting a changed state anew: all of it, or only its entry tree and its table."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sid_index.core.exporting import links_among
from sid_index.core.fitting import calibrated, fit
from sid_index.core.slots import prepared
from sid_index.core.state import LIVE, State
from sid_index.kernels.memory import aligned
from sid_index.search.entries import Entries, entry_tree
from sid_index.search.estimates import LIFTED
from sid_index.search.vectors import ROOM, Vectors


def refitted(
    state: State, more: Vectors | None = None, labels: NDArray[np.int64] | None = None
) -> State:
    """Everything anew, without the removed rows, and with `more` after the others."""
    kept, graph = state.oldest_first(state.held_rows), state.graph
    status, rows, links = state.status[kept], kept, None
    if more is not None and labels is not None:
        rows = np.append(kept, len(state.labels) + np.arange(len(labels)))
        status = np.append(status, np.full(len(labels), LIVE, np.uint8))
        labels = np.append(state.labels[kept], labels)
    else:
        labels = state.labels[kept]
        # Detours bridge only so many gaps, and links by product do not suit a Euclidean start.
        usable = graph is not None and graph.form != LIFTED and len(graph.loose) == 0
        if usable and len(kept) > state.node_count / 2:
            links = links_among(state, kept)
    fresh = fit(state.settings, _joined(state.vectors, kept, more), labels, status, links)
    return prepared(replace(fresh, attributes=state.attributes.subset(rows), fits=state.fits + 1))


def recalibrated(state: State) -> State:
    """With an entry tree and a table for today's rows. It needs little memory, unlike a refit."""
    assert state.graph is not None
    rng = np.random.default_rng([state.settings.seed, state.arrived])
    entries = Entries.of(entry_tree(state.vectors, state.nodes, rng), state.graph.codes)
    return calibrated(state.evolved(graph=replace(state.graph, entries=entries)))


def _joined(vectors: Vectors, kept: NDArray[np.int64], more: Vectors | None) -> Vectors:
    if more is not None and len(kept) == 0:
        return more
    added = vectors.data[:0] if more is None else more.data
    count, dtype = len(kept) + len(added), np.promote_types(vectors.data.dtype, added.dtype)
    data = aligned((count, vectors.data.shape[1]), dtype, ROOM * count)
    for start in range(0, len(kept), 4096):
        part = kept[start : start + 4096]
        data[start : start + len(part)] = vectors.data[part]
    data[len(kept) :] = added
    return replace(vectors, data=data)
