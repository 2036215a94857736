"""From a state to plain rows and links, for a host or for a refit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.core.state import LIVE, REMOVED, State
from sid_index.graph.building import slices_of
from sid_index.graph.linking import Links, choose_links
from sid_index.hosts.contents import Blueprint, Contents
from sid_index.kernels.memory import aligned
from sid_index.search.duplicates import duplicate_chain
from sid_index.search.estimates import LIFTED
from sid_index.search.graph import DEGREE


def contents_of(
    state: State, blueprint: Blueprint, keep_hidden: bool, with_links: bool = True
) -> Contents:
    """A state without its removed rows. The blueprint's graph, if any, is for all rows."""
    is_kept = state.status != REMOVED if keep_hidden or blueprint.graph else state.status == LIVE
    kept = state.oldest_first(np.flatnonzero(is_kept))
    vectors = (
        state.vectors if is_kept.all() and state.arrivals is None else state.vectors.subset(kept)
    )
    live = state.status[kept] == LIVE
    wants_links = with_links and not blueprint.graph and _links_serve(state, blueprint, len(kept))
    links = links_among(state, kept, 2 * blueprint.settings["M"]) if wants_links else None
    metric, labels = state.settings.metric, state.labels[kept]
    return Contents(vectors, metric, labels, None if live.all() else live, links, blueprint)


def _links_serve(state: State, blueprint: Blueprint, kept: int) -> bool:
    """Whether our links make as good a host as its own `add` would, which takes far longer."""
    if state.graph is None or len(state.graph.loose) or "M" not in blueprint.settings:
        return False
    # Links for uneven inner products suit only our walk, and detours bridge only so many gaps.
    return state.graph.form != LIFTED and kept >= state.node_count / 2


def links_among(state: State, kept: NDArray[Any], width: int = DEGREE) -> Links | None:
    """The graph over some rows of a state, numbered by their places in `kept`.

    A link to a row that goes is replaced by that row's links. Copies of a row form a chain.
    A row with more than `width` links chooses again, since its last may be a new row's only one.
    """
    if state.graph is None:
        return None
    representatives, old = state.representatives[kept], state.graph.links
    place = np.full(len(old) + 1, -1, np.int32)  # the last stands for the padding
    # A kept copy can stand in for its representative.
    place[representatives[::-1]] = np.arange(len(kept))[::-1]
    links = aligned((len(kept), DEGREE), np.int32)
    for part in slices_of(kept, state.vectors):
        chosen = old[representatives[part]]
        chosen[chosen >= len(old)] = -1
        broken = ((chosen >= 0) & (place[chosen] < 0)).any(axis=1)
        broken |= (chosen[:, width:] >= 0).any(axis=1)
        if broken.any():
            detours = _detours(old, chosen[broken], place >= 0)
            chosen[broken] = choose_links(
                state.vectors, representatives[part][broken], detours, min(DEGREE - 4, width)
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
