"""Taking pending rows into a state: their neighbours, structural ID, codes and links."""

from dataclasses import replace
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from sid_index.core.fitting import NEIGHBOURS, traits_of
from sid_index.core.state import State
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.graph import building
from sid_index.graph.outwards import insert_outwards
from sid_index.kernels.memory import aligned_copy, extended
from sid_index.kernels.threads import serial_blas
from sid_index.neighbours.walking import Neighbours, neighbours_of
from sid_index.search.duplicates import duplicate_chain, first_copies
from sid_index.search.estimates import EUCLIDEAN, LIFTED
from sid_index.search.graph import Graph
from sid_index.search.steps import SETTLED
from sid_index.search.vectors import Floats
from sid_index.search.walk import Effort, Walk

_EFFORT, _BUDGET = Effort((1.05,), gate=0), 2000
_IN_PLACE = 1 / 64  # up to this growth, old states barely notice that their links change


class _NeedsEveryPoint(BaseException):
    """An estimator asked for the stored points' own neighbours. Plugins must not catch this."""


@serial_blas()
def absorbed(state: State) -> State:
    """Take in the pending rows, a group at a time."""
    graph, first = state.graph, len(state.representatives)
    if graph is not None and state.pending > _IN_PLACE * first:
        links = aligned_copy(graph.links, state.pending + first // 4)
        state = replace(state, graph=replace(graph, links=links))
    while state.pending:
        state = _absorb_group(state, min(state.pending, building.GROUP))
    if (
        state.graph is not None
        and state.graph.form != LIFTED
        and len(state.representatives) > first
    ):
        new = first + np.flatnonzero(
            state.representatives[first:] == np.arange(first, len(state.representatives))
        )
        building.repair(state.graph, new.astype(np.int32))
    return state


def neighbours_among_settled(state: State, queries: Floats) -> Neighbours:
    """Euclidean neighbours, among the distinct rows that are not pending."""
    if state.graph is None:
        k = min(NEIGHBOURS, len(state.nodes))
        return neighbours_of(state.vectors, state.nodes, k, None, queries)
    vectors = state.vectors.first(len(state.representatives))
    graph = replace(state.graph, vectors=vectors, form=EUCLIDEAN, duplicates=None)
    rows, squares, _, _ = Walk(graph, NEIGHBOURS, _EFFORT, budget=_BUDGET).run(queries)
    if (rows < 0).any():
        return neighbours_of(state.vectors, state.nodes, NEIGHBOURS, None, queries)
    return rows.astype(np.int32), np.sqrt(squares)


def dimension_of(state: State, queries: Floats, neighbours: Neighbours) -> Floats:
    """The estimator at outside points, or their neighbours' mean if it needs every point."""

    def refuse() -> NoReturn:
        raise _NeedsEveryPoint

    ids, radii = neighbours
    if ids.shape[1] < 3:
        return np.ones(len(queries), np.float32)
    around = Neighbourhood(
        vectors=state.vectors.first(len(state.representatives)),
        ids=ids,
        radii=radii,
        queries=queries,
        stored_values=state.structural_id,
        find_stored=refuse,
    )
    try:
        return run_estimator(state.settings.estimator, around)
    except _NeedsEveryPoint:
        return state.structural_id[ids].mean(axis=1)


def _absorb_group(state: State, count: int) -> State:
    first = len(state.representatives)
    rows = np.arange(first, first + count, dtype=np.int32)
    group, points = state.vectors.subset(rows), state.vectors.take(rows)
    ids, radii = neighbours_among_settled(state, points)
    representatives = np.where(radii[:, 0] == 0, ids[:, 0], rows)[first_copies(group)]
    values = dimension_of(state, points, (ids, radii))
    values[representatives < first] = state.structural_id[representatives[representatives < first]]
    state = replace(
        state,
        representatives=extended(state.representatives, representatives),
        structural_id=extended(state.structural_id, values),
    )
    if state.graph is None:
        return state
    traits = traits_of(state.graph, values, state.percentiles, radii[:, SETTLED - 1])
    graph = _lengthened(
        state, state.graph, state.graph.coder.encode(group), traits, representatives != rows
    )
    if (new := representatives == rows).any():
        near = building.with_peers(graph, rows[new], ids[new])
        insert = insert_outwards if graph.form == LIFTED else building.insert_group
        insert(
            replace(graph, vectors=state.vectors.first(len(state.representatives))), rows[new], near
        )
    return replace(state, graph=graph)


def _lengthened(
    state: State,
    graph: Graph,
    codes: NDArray[np.uint8],
    traits: NDArray[np.uint8],
    repeats: NDArray[np.bool_],
) -> Graph:
    assert graph.traits is not None
    duplicates = graph.duplicates
    if repeats.any():
        duplicates = duplicate_chain(state.representatives)
    elif duplicates is not None:
        duplicates = extended(duplicates, np.full(len(codes), -1, np.int32))
    return replace(
        graph,
        vectors=state.vectors,
        codes=extended(graph.codes, codes),
        links=extended(graph.links, building.no_links(len(codes))),
        traits=extended(graph.traits, traits),
        duplicates=duplicates,
    )
