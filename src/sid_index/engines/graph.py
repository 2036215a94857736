"""The graph engine: our own codes, links and kernels, over a copy of the host's vectors."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from sid_index.calibration.audit import Audit
from sid_index.calibration.levels import Levels
from sid_index.core.changes import with_rows, with_status
from sid_index.core.core import Core
from sid_index.core.explanation import Explanation
from sid_index.core.exporting import contents_of
from sid_index.core.labels import Directory, renumbered
from sid_index.core.points import LivePoints
from sid_index.core.state import HIDDEN, LIVE, REMOVED, Settings, State
from sid_index.engines.protocol import Columns, Matches, Places
from sid_index.filters.filtering import Selection, allowed_rows, filtered
from sid_index.hosts.adapter import Codec, require
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.reading import codec_for, write_host
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors
from sid_index.storage.schema.state import GraphRecord, check_state


class GraphEngine(Core):
    """See `Engine`."""

    record_type: ClassVar[type] = GraphRecord

    def __init__(self, state: State, levels: Levels | None = None) -> None:
        super().__init__(state, levels)
        self.version = 0
        self._directory = Directory(np.empty(0, np.int64))

    @property
    def settings(self) -> Settings:
        return self.state.settings

    def codec(self, blueprint: Blueprint) -> Codec:
        return codec_for(blueprint)

    def search_among(self, queries: Floats, k: int, recall: float | None, only: Selection) -> Found:
        return filtered(self, queries, k, recall, only)

    def audit(
        self, queries: Floats | None, k: int, recall: float | None, only: Selection | None
    ) -> Audit:
        state = self.settled()
        return self.searcher.audit(state, queries, k, recall, _allowed(state, only))

    def explain(
        self, queries: Floats, k: int, recall: float | None, only: Selection | None
    ) -> Explanation:
        state = self.settled()
        return self.searcher.explain(state, queries, k, recall, _allowed(state, only))

    def maintain(self) -> None:
        self.settled()
        self.searcher.check.finish()

    def stats(self) -> dict[str, Any]:
        return self.searcher.stats() | {"pending": self.state.pending}

    def count(self, with_hidden: bool = False) -> int:
        state = self.state
        return int(np.count_nonzero(state.status != REMOVED)) if with_hidden else state.live_count

    def labels(self, with_hidden: bool = False) -> Labels:
        state = self.state
        return state.labels[state.status != REMOVED if with_hidden else state.live_rows]

    def find(self, labels: Labels) -> Matches:
        state = self.state
        places, rows = self._find(state, labels)
        return Matches(places, state.status[rows] == HIDDEN)

    def fetch(self, labels: Labels) -> tuple[Places, Floats]:
        state = self.state
        places, rows = self._find(state, labels)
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
        def change(state: State) -> State:
            table, rows = state.attributes, len(state.labels) + np.arange(len(labels))
            if replacing is not None:
                if table:
                    places, earlier = self._find(state, labels)
                    table = table.with_copies(earlier, rows[places])
                state = with_status(state, self._find(state, replacing)[1], REMOVED)
            table = table.with_values(rows, attributes or {})
            return replace(with_rows(state, vectors, labels), attributes=table)

        self._change(change)

    def set_attributes(self, labels: Labels, attributes: Columns) -> None:
        def change(state: State) -> State:
            places, rows = self._find(state, labels)
            return replace(state, attributes=state.attributes.with_values(rows, attributes, places))

        self.update(change)

    def remove(self, labels: Labels, renumber: bool = False) -> int:
        def change(state: State) -> State:
            state = with_status(state, rows, REMOVED)
            return renumbered(state, by_label=True) if renumber else state

        with self.lock:
            if len(rows := np.unique(self._find(self.state, labels)[1])):
                self._change(change)
        return len(rows)

    def set_hidden(self, labels: Labels, hidden: bool) -> int:
        status = HIDDEN if hidden else LIVE
        with self.lock:
            rows = self._find(self.state, labels)[1]
            if len(rows := rows[self.state.status[rows] != status]):
                self._change(lambda state: with_status(state, rows, status))
        return len(rows)

    def some_hidden(self, count: int) -> Labels:
        state = self.state
        return state.labels[np.flatnonzero(state.status == HIDDEN)[:count]]

    def contents(
        self, blueprint: Blueprint, keep_hidden: bool, with_links: bool = True
    ) -> Contents:
        with self.lock:
            return contents_of(self.settled(), blueprint, keep_hidden, with_links)

    def to_host(self, blueprint: Blueprint, keep_hidden: bool) -> Any:
        return write_host(self.contents(blueprint, keep_hidden))

    def record(self) -> GraphRecord:
        state = _without_stray_links(self.state)
        attributes = state.attributes.without(np.flatnonzero(state.status == REMOVED))
        return GraphRecord(replace(state, attributes=attributes), self.searcher.check.levels)

    @classmethod
    def restored(cls, record: GraphRecord, blueprint: Blueprint, mapped: bool) -> Self:
        state = record.state
        if state.graph is not None:
            vectors = state.vectors.first(len(state.representatives))
            state = replace(state, graph=replace(state.graph, vectors=vectors))
        check_state(state)
        width = blueprint.dim // 8 if blueprint.dialect == "faiss-binary" else blueprint.dim
        dim = codec_for(blueprint).to_stored(np.empty((0, width), np.uint8)).shape[1]
        require(dim == state.vectors.dim, "its host and its vectors differ in dimension")
        if mapped:  # which tells scans to keep no copies of them
            state.vectors.data.flags.writeable = False
        return cls(state, record.levels)

    def _change(self, change: Any) -> None:
        with self.lock:
            self.version += 1
            self.update(change)

    def _find(self, state: State, labels: Labels) -> tuple[Places, Places]:
        directory = self._directory
        if not directory.serves(state.labels):
            directory = self._directory = Directory(state.labels)
        return directory.find(state, labels)


def _allowed(state: State, only: Selection | None) -> Any:
    return None if only is None else allowed_rows(state, only)


def _without_stray_links(state: State) -> State:
    """An interrupted change can leave links to rows that were never added."""
    graph = state.graph
    if graph is None or graph.links.max() < len(graph.links):
        return state
    links = np.where(graph.links < len(graph.links), graph.links, -1)
    links = np.take_along_axis(links, np.argsort(links < 0, axis=1, kind="stable"), axis=1)
    return replace(state, graph=replace(graph, links=links))
