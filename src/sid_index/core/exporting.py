"""From a state to the contents of a host."""

import numpy as np

from sid_index.core.changes import links_among
from sid_index.core.state import LIVE, REMOVED, State
from sid_index.hosts.contents import Blueprint, Contents
from sid_index.search.estimates import LIFTED


def contents_of(
    state: State, blueprint: Blueprint, keep_hidden: bool, with_links: bool = True
) -> Contents:
    """A settled state without its removed rows. The blueprint's graph, if any, is for all rows."""
    is_kept = state.status != REMOVED if keep_hidden or blueprint.graph else state.status == LIVE
    kept = np.flatnonzero(is_kept)
    vectors = state.vectors if is_kept.all() else state.vectors.subset(kept)
    live = state.status[kept] == LIVE
    wants_links = with_links and not blueprint.graph and _links_serve(state, blueprint, len(kept))
    links = links_among(state, kept) if wants_links else None
    metric, labels = state.settings.metric, state.labels[kept]
    return Contents(vectors, metric, labels, None if live.all() else live, links, blueprint)


def _links_serve(state: State, blueprint: Blueprint, kept: int) -> bool:
    """Whether our links make as good a host as its own `add` would, which takes far longer."""
    if state.graph is None or "M" not in blueprint.settings:
        return False
    # Links for uneven inner products suit only our walk, and detours bridge only so many gaps.
    return state.graph.form != LIFTED and kept >= len(state.labels) / 2
