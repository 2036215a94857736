"""Changes to a state. Each returns a new state and leaves the old one good for searches."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.fitting import Needs
from sid_index.calibration.sampling import Sample
from sid_index.checks import check_size
from sid_index.core.fitting import EVEN_NORMS, fit, norms_of, wants_graph
from sid_index.core.growth import absorbed
from sid_index.core.state import LIVE, REMOVED, State
from sid_index.graph.building import slices_of
from sid_index.graph.linking import Links, choose_links
from sid_index.kernels.memory import aligned, extended
from sid_index.search.duplicates import duplicate_chain
from sid_index.search.estimates import EUCLIDEAN, LIFTED, SPHERE
from sid_index.search.graph import DEGREE
from sid_index.search.vectors import Vectors

_MOST_PENDING = 64  # rows that every search scores exactly, so that they are linked in bulk
_MOST_REMOVED = 1 / 4  # the share of rows that may linger as mere waypoints
_CHECK_EVERY = 1 / 8  # growth between two checks of the table
_CHECK_K, _CHECK_QUERIES = 10, 400


def with_rows(state: State, vectors: Vectors, labels: NDArray[np.int64]) -> State:
    """Append checked rows, which are found from now on."""
    check_size(len(state.labels) + len(labels), vectors.dim)
    return replace(
        state,
        vectors=state.vectors.followed_by(vectors),
        labels=extended(state.labels, labels),
        status=extended(state.status, np.full(len(labels), LIVE, np.uint8)),
    )


def with_status(state: State, rows: NDArray[Any], status: int) -> State:
    if len(rows) == 0:
        return state
    changed = state.status.copy()
    changed[rows] = status
    return replace(state, status=changed)


def maintained(state: State) -> State:
    """Do what is due after a change. A refit, which renumbers the rows, waits for enough of it."""
    count = len(state.labels)
    removed = np.count_nonzero(state.status == REMOVED) if state.live is not None else 0
    if count > 2 * state.fitted + _MOST_PENDING or removed > _MOST_REMOVED * count:
        return refitted(state)
    return settled(state) if state.pending > _MOST_PENDING else state


def settled(state: State) -> State:
    """Without pending rows: each has its structural ID, its partition and its links."""
    if state.pending == 0:
        return state
    if _has_outgrown(state):
        return refitted(state)
    state = absorbed(state)
    if state.graph is None:
        return state
    # Where norms are uneven, added rows are harder to find than fitted ones.
    growth = _CHECK_EVERY / 2 if state.graph.form == LIFTED else _CHECK_EVERY
    if len(state.labels) < (1 + growth) * state.checked:
        return state
    return replace(state, checked=len(state.labels)) if _table_holds(state) else refitted(state)


def refitted(state: State) -> State:
    """Fit everything anew, without the removed rows."""
    kept = np.flatnonzero(state.status != REMOVED)
    whole = len(kept) == len(state.status)
    vectors = state.vectors if whole else state.vectors.subset(kept)
    # A graph is worth keeping if it has most of the rows, and so has links for those that remain.
    links, graph = None, state.graph
    if (
        graph is not None
        and graph.form != LIFTED
        and state.pending <= len(state.representatives) / 2 < len(kept)
    ):
        links = links_among(absorbed(state), kept)
    fitted = fit(
        state.settings, vectors, state.labels[kept], state.status[kept], links, state.queries
    )
    return replace(fitted, attributes=state.attributes.subset(kept))


def links_among(state: State, kept: NDArray[Any]) -> Links | None:
    """The graph over some rows of a settled state, numbered by their places in `kept`.

    A link to a row that goes is replaced by that row's links. Copies of a row form a chain.
    """
    if state.graph is None:
        return None
    representatives, old = state.representatives[kept], state.graph.links
    place = np.full(len(old) + 1, -1, np.int32)  # the last stands for the padding
    place[representatives[::-1]] = np.arange(len(kept))[
        ::-1
    ]  # a kept copy can stand in for its representative
    links = aligned((len(kept), DEGREE), np.int32)
    for part in slices_of(kept, state.vectors):
        chosen = np.where(old[representatives[part]] < len(old), old[representatives[part]], -1)
        broken = ((chosen >= 0) & (place[chosen] < 0)).any(axis=1)
        if broken.any():
            detours = _detours(old, chosen[broken], place >= 0)
            chosen[broken] = choose_links(
                state.vectors, representatives[part][broken], detours, DEGREE - 4
            )
        links[part] = place[chosen]
    _chain_copies(links, place[representatives])
    return links


def _detours(links: Links, first: Links, stays: NDArray[np.bool_]) -> Links:
    """The links that stay, then the best links of those that go."""
    second = np.where(((first >= 0) & ~stays[first])[:, :, None], links[first][:, :, :16], -1)
    both = np.hstack([first, second.transpose(0, 2, 1).reshape(len(first), -1)])
    both[(both >= len(links)) | ~stays[both.clip(max=len(links))]] = -1
    order = np.argsort(both < 0, axis=1, kind="stable")[:, : 2 * DEGREE]
    return np.take_along_axis(both, order, axis=1)


def _chain_copies(links: Links, representatives: NDArray[np.int32]) -> None:
    if (chain := duplicate_chain(representatives)) is not None:
        rows = np.flatnonzero(chain >= 0)
        links[rows] = np.hstack([chain[rows, None], links[rows, :-1]])


def _has_outgrown(state: State) -> bool:
    """Whether the pending rows need a graph where there is none, or break the graph's geometry."""
    graph = state.graph
    if graph is None:
        grown = len(state.labels) > (1 + _CHECK_EVERY) * state.fitted
        return len(state.nodes) < 4 or (grown and wants_graph(len(state.labels), state.vectors.dim))
    if graph.form == EUCLIDEAN:
        return False
    norms = norms_of(state.vectors.subset(np.arange(len(state.representatives), len(state.labels))))
    if graph.form == SPHERE:
        return bool(np.abs(norms - graph.radius).max() > 2 * EVEN_NORMS * graph.radius)
    return bool(norms.max() > graph.radius)


def _table_holds(state: State) -> bool:
    """Whether the rows added since the last check, as queries, get the promised recall."""
    assert state.graph is not None and state.table is not None
    recall = min(state.settings.recall, 0.99)
    effort, new = state.table.effort(_CHECK_K, recall), state.nodes[state.nodes >= state.checked]
    if effort is None or len(new) == 0:
        return True
    sample = Sample.stored(state.vectors, new, _CHECK_QUERIES, np.random.default_rng(len(new)))
    trace = sample.traced(state.graph, state.nodes, (_CHECK_K,))
    return bool(Needs.of_all(trace, _CHECK_K).recalls(effort).mean() >= recall)
