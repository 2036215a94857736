"""Fitting a changed state anew: all of it, or all but its links."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sid_index.core.exporting import links_among
from sid_index.core.fitting import calibrated, fit
from sid_index.core.slots import prepared
from sid_index.core.state import LIVE, State
from sid_index.kernels.memory import aligned, aligned_copy, extended
from sid_index.kernels.threads import serial_blas
from sid_index.search.code_design import best_shape, measure_spectrum
from sid_index.search.codes import Coder
from sid_index.search.entries import Entries, entry_tree
from sid_index.search.estimates import LIFTED
from sid_index.search.graph import Graph
from sid_index.search.vectors import ROOM, Vectors, block_slices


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
    """With codes, an entry tree and a table for today's rows, in far less memory than a refit."""
    assert state.graph is not None
    graph, rng = state.graph, np.random.default_rng([state.settings.seed, state.arrived])
    with serial_blas():
        if state.settings.adapt:  # or else the slots that are being reused would make it vary
            graph = _recoded(graph, state.nodes, rng)
        entries = Entries.of(entry_tree(state.vectors, state.nodes, rng), graph.codes)
    return calibrated(state.evolved(graph=replace(graph, entries=entries)))


def caught_up(
    coder: Coder, codes: NDArray[np.uint8], state: State, since: int
) -> NDArray[np.uint8]:
    """The codes of an earlier state's rows, with those of the rows that have arrived `since`."""
    if state.arrivals is None:
        return codes
    rows = np.flatnonzero(state.arrivals >= since)
    codes = extended(codes, np.zeros((len(state.labels) - len(codes), coder.width), np.uint8))
    for part in block_slices(len(rows), state.vectors.dim):
        codes[rows[part]] = coder.encode(state.vectors.subset(rows[part]))
    return codes


def _recoded(graph: Graph, nodes: NDArray[np.int32], rng: np.random.Generator) -> Graph:
    """The unit stays, since the stored radii are in it."""
    vectors, unit = graph.vectors, graph.coder.unit
    spectrum = measure_spectrum(vectors, nodes, rng)
    coder = Coder.fit(spectrum, best_shape(spectrum, vectors.data.strides[0], graph.exact), rng)
    coder = replace(coder, unit=unit, floor=coder.floor * (unit / coder.unit) ** 2)
    return replace(
        graph, coder=coder, codes=aligned_copy(coder.encode(vectors), ROOM * len(vectors))
    )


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
