"""What the host engine tells of its points and of single queries."""

from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.traffic import FEWEST_TO_JUDGE
from sid_index.core.explanation import Explanation
from sid_index.core.growth import dimension_of
from sid_index.hosts.contents import Labels
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Rows, Vectors, block_slices
from sid_index.steering.filtering import Passing
from sid_index.steering.fitting import id_codes_of
from sid_index.steering.labels import Places
from sid_index.steering.notes import RERANKED, WORK
from sid_index.steering.rounds import ROUND_THEN_SCAN, Answer
from sid_index.steering.searching import Searcher, answer
from sid_index.steering.state import SteeredState

_NEIGHBOURS, _NEIGHBOUR_RECALL = 24, 0.9
# In the order of the paths of `rounds`.
_REASONS = np.array(["first round", "second round", "round, then scan", "scan"])


class SteeredPoints:
    """See `engines.protocol.Points`. The state is settled."""

    def __init__(self, searcher: Searcher, state: SteeredState) -> None:
        self._searcher, self._state, self._rows = searcher, state, state.live_rows()
        self._trusted: bool | None = None  # judged once, so that later searches can be timed

    @property
    def labels(self) -> Labels:
        return self._state.row_labels.take(self._rows).copy()

    @property
    def structural_id(self) -> Floats:
        return self._state.fit.structural_id_of(self._rows)

    @property
    def partitions(self) -> NDArray[np.int64]:
        return self._state.fit.partitions_of(self._rows)

    def take(self, places: Places) -> Floats:
        return self._state.take(self._rows[places])

    def vectors(self) -> Vectors:
        state, rows = self._state, self._rows
        if state.originals is not None:
            return state.originals if state.live is None else state.originals.subset(rows)
        dim = state.take(rows[:0]).shape[1]
        blocks = (state.take(rows[part]) for part in block_slices(len(rows), dim // 16 + 1))
        return Vectors.from_blocks(blocks, len(rows), dim)

    def search(self, queries: Floats, k: int, recall: float, own: Places | None = None) -> Found:
        asked = queries, k, recall, Passing(self._state, None)
        if own is None:
            if self._trusted is None and len(queries) >= FEWEST_TO_JUDGE:
                self._trusted = self._searcher.trusts(self._state, queries)
            rows, costs = self._searcher.answer(self._state, *asked, self._trusted)[:2]
        else:
            rows, costs = self._searcher.answer_stored(self._state, self._rows[own], *asked)
        return self._places[rows], costs

    @cached_property
    def _places(self) -> Places:
        places = np.full(self._state.count + 1, -1)  # the last stands for the padding
        places[self._rows] = np.arange(len(self._rows))
        return places


def settled(state: SteeredState) -> SteeredState:
    """With the structural ID of the rows that were added since it was last measured."""
    if not state.pending:
        return state
    fit, rows = state.fit, np.arange(len(state.fit.id_codes), state.count)
    values = [
        dimensions_at(state, state.take(rows[part]), rows[part])
        for part in block_slices(len(rows), 64)
    ]
    codes = np.concatenate([fit.id_codes, id_codes_of(np.concatenate(values), fit.id_values)])
    return replace(state, fit=replace(fit, id_codes=codes))


def dimensions_at(state: SteeredState, queries: Floats, own: Rows | None = None) -> Floats:
    """The index's estimator at some points, from their nearest rows apart from their `own`."""
    k, values = min(_NEIGHBOURS + 1, state.live_count), np.ones(len(queries), np.float32)
    if k < 2:
        return values
    found = answer(state, queries, k, (_NEIGHBOUR_RECALL,) * 2, Passing(state, None)).rows
    for part in block_slices(len(queries), k * queries.shape[1] // 16 + 1):
        rows, ids = np.unique(found[part], return_inverse=True)
        near = state.take(rows)
        radii = np.array(
            [np.linalg.norm(near[i] - q, axis=1) for i, q in zip(ids, queries[part], strict=True)]
        )
        if own is not None:
            radii[found[part] == own[part, None]] = np.inf
        order = np.argsort(radii, axis=1, kind="stable")[:, :-1]
        ids, radii = (np.take_along_axis(each, order, axis=1) for each in (ids.astype("i4"), radii))
        local = SimpleNamespace(
            settings=state.settings,
            vectors=Vectors.copy_of(near),
            structural_id=state.fit.structural_id_of(rows),
        )
        values[part] = dimension_of(local, queries[part], (ids, radii))  # type: ignore[arg-type]
    return values


def explained(state: SteeredState, queries: Floats, found: Answer) -> Explanation:
    """The host does not count its distances: a list stands for its share of the rows."""
    paths = np.zeros(len(queries), np.uint8) if found.paths is None else found.paths
    host = state.host
    work = found.notes[:, WORK] * (1 if host.effort_is_depth else state.count / host.most_effort)
    return Explanation(
        state.fit.partitions_of(found.rows[:, 0]),
        dimensions_at(state, queries),
        work.astype(np.int64) + np.where(paths >= ROUND_THEN_SCAN, state.live_count, 0),
        found.notes[:, RERANKED].astype(np.int64),
        _REASONS[paths],
    )
