"""The graph engine: our own codes, links and kernels, over a copy of the host's vectors."""

from dataclasses import replace
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np

from sid_index.calibration.audit import Audit
from sid_index.calibration.levels import Levels
from sid_index.core.changes import added, removed, upgraded, with_attributes, with_hidden
from sid_index.core.explanation import Explanation
from sid_index.core.exporting import contents_of
from sid_index.core.fitting import remeasured
from sid_index.core.keeper import Change, Keeper
from sid_index.core.overtaken import overtaken_queries
from sid_index.core.points import LivePoints
from sid_index.core.probation import are_easy
from sid_index.core.searching import Searcher
from sid_index.core.shortcuts import FOR_TUNING, add_shortcuts
from sid_index.core.slots import primed, with_ledger
from sid_index.core.state import HIDDEN, LIVE, REMOVED, Settings, State
from sid_index.engines.protocol import Columns, Matches, Places
from sid_index.filters.filtering import Selection
from sid_index.filters.planner import filtered, inspection
from sid_index.hosts.adapter import Codec, require
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.reading import codec_for, write_host
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors
from sid_index.storage.container import blanked
from sid_index.storage.schema.state import GraphRecord, check_state


class GraphEngine(Keeper):
    """See `Engine`."""

    record_type: ClassVar[type] = GraphRecord

    def __init__(self, state: State, levels: Levels | None = None) -> None:
        super().__init__(state)
        self.searcher, self.version = Searcher(state.settings, levels), 0

    @property
    def settings(self) -> Settings:
        return self.state.settings

    def codec(self, blueprint: Blueprint) -> Codec:
        return codec_for(blueprint)

    def search(self, queries: Floats, k: int, recall: float | None = None) -> Found:
        state = self.state
        found = self.searcher.find(state, queries, k, recall)
        return found if state.epoch.next is None else self.completed(state, queries, k, None, found)

    def search_among(self, queries: Floats, k: int, recall: float | None, only: Selection) -> Found:
        state = self.state
        found = filtered(self.searcher, state, queries, k, recall, only)
        return found if state.epoch.next is None else self.completed(state, queries, k, only, found)

    def audit(
        self, queries: Floats | None, k: int, recall: float | None, only: Selection | None
    ) -> Audit:
        state = self.settled()
        among = inspection(self.searcher, state, recall, only)
        return self.searcher.audit(state, queries, k, recall, *among)

    def explain(
        self, queries: Floats, k: int, recall: float | None, only: Selection | None
    ) -> Explanation:
        state = self.settled()
        among = inspection(self.searcher, state, recall, only)
        return self.searcher.explain(state, queries, k, recall, *among)

    def calibrate(self, queries: Floats) -> None:
        state, order = self.settled(), np.random.default_rng(0).permutation(len(queries))
        if len(queries) > FOR_TUNING and not are_easy(state, queries):
            with self.lock:
                add_shortcuts(state := self.state, queries[order[FOR_TUNING:]])
            queries = queries[order[:FOR_TUNING]]
        self.searcher.calibrate(state, queries)

    def maintain(self) -> None:
        self.finish_upkeep()
        self.searcher.check.finish()

    def stats(self) -> dict[str, Any]:
        state = self.state
        return {
            "engine": "graph",
            **self.searcher.stats(),
            **self.upkeep_counts,
            "rows": state.live_count,
            "pending": state.pending + (0 if state.graph is None else len(state.graph.loose)),
            "upkeep_running": self.is_busy,
            "bytes": state.nbytes,
        }

    def count(self, with_hidden: bool = False) -> int:
        state = self.state
        return state.held_count if with_hidden else state.live_count

    def labels(self, with_hidden: bool = False) -> Labels:
        state = self.state
        return state.labels[
            state.oldest_first(state.held_rows) if with_hidden else state.live_in_order
        ]

    def find(self, labels: Labels) -> Matches:
        state = self.state
        places, rows = state.find(labels)
        return Matches(places, state.status[rows] == HIDDEN)

    def fetch(self, labels: Labels) -> tuple[Places, Floats]:
        state = self.state
        places, rows = state.find(labels)
        live = state.status[rows] == LIVE
        return places[live], state.vectors.take(rows[live])

    def points(self) -> LivePoints:
        return LivePoints(self.searcher, self.settled())

    def add(
        self,
        vectors: Vectors,
        labels: Labels,
        attributes: Columns | None = None,
        replacing: Labels | None = None,
    ) -> None:
        self._change(
            lambda state: added(state, vectors, labels, attributes, replacing), len(labels)
        )

    def remove(self, labels: Labels, renumber: bool = False) -> int:
        with self.lock:
            count = self.state.held_count
            self._change(lambda state: removed(state, labels, renumber), len(labels))
            return count - self.state.held_count

    def set_hidden(self, labels: Labels, hidden: bool) -> int:
        with self.lock:
            count = self.state.live_count
            self._change(lambda state: with_hidden(state, labels, hidden), 0)
            return abs(count - self.state.live_count)

    def set_attributes(self, labels: Labels, attributes: Columns) -> None:
        self.update(lambda state: with_attributes(state, labels, attributes))

    def some_hidden(self, count: int) -> Labels:
        with self.lock:
            self.state = state = with_ledger(self.state)
            return state.labels[list(islice(state.ledger.hidden, count))]

    def contents(
        self, blueprint: Blueprint, keep_hidden: bool, with_links: bool = True
    ) -> Contents:
        with self.lock:
            return contents_of(self.state, blueprint, keep_hidden, with_links)

    def to_host(self, blueprint: Blueprint, keep_hidden: bool) -> Any:
        return write_host(self.contents(blueprint, keep_hidden))

    def record(self) -> GraphRecord:
        self.mend()
        return GraphRecord(_without_traces(self.state), self.searcher.check.levels)

    @classmethod
    def restored(cls, record: GraphRecord, blueprint: Blueprint, mapped: bool) -> Self:
        state = record.state
        if state.graph is not None:
            vectors = state.vectors.first(len(state.representatives))
            state = replace(state, graph=replace(state.graph, vectors=vectors))
        check_state(state)
        width = blueprint.columns
        dim = codec_for(blueprint).to_stored(np.empty((0, width), np.uint8)).shape[1]
        require(dim == state.vectors.dim, "its host and its vectors differ in dimension")
        if mapped:  # which tells scans to keep no copies of them
            state.vectors.data.flags.writeable = False
        state = upgraded(state)
        if state.graph is not None and state.table is None:
            state = remeasured(state)
        return cls(state if mapped else primed(state), record.levels)

    def completed(
        self, state: State, queries: Floats, k: int, only: Selection | None, found: Found
    ) -> Found:
        """Scan for the few queries that later changes may have robbed of a row."""
        if state.graph is not None and len(again := overtaken_queries(state, queries, found)):
            searcher = Searcher(replace(state.settings, adapt=False))
            asked = state, queries[again], k, 1.0
            exact = searcher.find(*asked) if only is None else filtered(searcher, *asked, only)
            found[0][again], found[1][again] = exact
        return found

    def _tuned(self, state: State) -> Levels | None:
        return self.searcher.tuned_on(state)

    def _on_new_table(self, tuned: Levels | None) -> None:
        self.searcher.carry_over(tuned)

    def _on_slots_held(self) -> None:
        self.searcher.check.hurry()

    def _change(self, change: Change, rows: int) -> None:
        with self.lock:
            self.version += 1
            if not self.update(change, rows):
                self.version -= 1


def _without_traces(state: State) -> State:
    """For a file: nothing of the removed rows, and no link that a failed change has left."""
    gone, graph = np.flatnonzero(state.status == REMOVED), state.graph
    if graph is not None:
        graph = replace(graph, codes=blanked(graph.codes, gone))
        if graph.links.max() >= len(graph.links):
            links = np.where(graph.links < len(graph.links), graph.links, -1)
            links = np.take_along_axis(links, np.argsort(links < 0, axis=1, kind="stable"), axis=1)
            graph = replace(graph, links=links)
    return replace(
        state,
        vectors=replace(state.vectors, data=blanked(state.vectors.data, gone)),
        labels=blanked(state.labels, gone),
        graph=graph,
        attributes=state.attributes.without(gone),
    )
