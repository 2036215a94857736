"""The host engine, as the faces see it."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from sid_index.calibration.audit import Audit
from sid_index.calibration.levels import Levels
from sid_index.core.explanation import Explanation
from sid_index.core.state import Settings
from sid_index.engines.protocol import Columns, Matches, Places
from sid_index.filters.filtering import Selection
from sid_index.hosts.adapter import Codec, require
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.reading import codec_for, read_host
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors
from sid_index.steering import changes
from sid_index.steering.filtering import Passing
from sid_index.steering.points import SteeredPoints, explained, settled
from sid_index.steering.record import HostRecord, record_of, state_of
from sid_index.steering.searching import Searcher
from sid_index.steering.state import SteeredState
from sid_index.steering.upkeep import Change, Keeper, refitted


class HostEngine(Keeper):
    """See `Engine`."""

    record_type: ClassVar[type] = HostRecord

    def __init__(self, state: SteeredState, levels: Levels | None = None) -> None:
        super().__init__(state)
        self.searcher, self.version = Searcher(state.settings, levels), 0

    @property
    def settings(self) -> Settings:
        return self.state.settings

    def codec(self, blueprint: Blueprint) -> Codec:
        return codec_for(blueprint)

    def search(self, queries: Floats, k: int, recall: float | None) -> Found:
        state = self.state
        rows, costs = self.searcher.search(state, queries, k, recall)
        return rows if state.row_labels.are_rows else state.row_labels.take(rows), costs

    def search_among(self, queries: Floats, k: int, recall: float | None, only: Selection) -> Found:
        state = self.state
        rows, costs = self.searcher.search(state, queries, k, recall, only)
        return state.row_labels.take(rows), costs

    def audit(
        self, queries: Floats | None, k: int, recall: float | None, only: Selection | None
    ) -> Audit:
        return self.searcher.audit(self._settled(), queries, k, recall, only)

    def explain(
        self, queries: Floats, k: int, recall: float | None, only: Selection | None
    ) -> Explanation:
        state = self._settled()
        passing = Passing(state, only)
        trusted = self.searcher.trusts(state, queries)
        found = self.searcher.answer(state, queries, passing.within(k), recall, passing, trusted)
        return explained(state, queries, found)

    def calibrate(self, queries: Floats) -> None:
        self.searcher.calibrate(self._settled(), queries)

    def count(self, with_hidden: bool = False) -> int:
        state = self.state
        return state.live_count + with_hidden * state.hidden_count

    def labels(self, with_hidden: bool = False) -> Labels:
        state = self.state
        return state.row_labels.take(state.held_rows() if with_hidden else state.live_rows())

    def find(self, labels: Labels) -> Matches:
        state = self.state
        places, rows = changes.matches(state, labels)
        return Matches(places, state.are_hidden(rows))

    def fetch(self, labels: Labels) -> tuple[Places, Floats]:
        state = self.state
        places, rows = state.row_labels.find(labels)
        live = state.are_live(rows)
        return places[live], state.take(rows[live])

    def points(self) -> SteeredPoints:
        return SteeredPoints(self.searcher, self._settled())

    def add(
        self,
        vectors: Vectors,
        labels: Labels,
        attributes: Columns | None = None,
        replacing: Labels | None = None,
    ) -> None:
        labels = labels.copy()  # a refit may repeat the change after the call has returned
        replacing = None if replacing is None else replacing.copy()
        self._change(lambda state: changes.added(state, vectors, labels, attributes, replacing))

    def remove(self, labels: Labels, renumber: bool = False) -> int:
        labels = labels.copy()
        with self.lock:
            count = self.count(with_hidden=True)
            self._change(lambda state: changes.removed(state, labels, renumber))
            return count - self.count(with_hidden=True)

    def set_hidden(self, labels: Labels, hidden: bool) -> int:
        labels = labels.copy()
        with self.lock:
            count = self.count()
            self._change(lambda state: changes.with_hidden(state, labels, hidden))
            return abs(count - self.count())

    def some_hidden(self, count: int) -> Labels:
        state = self.state
        rows = np.flatnonzero(() if state.hidden is None else state.hidden)
        return state.row_labels.take(rows[:count])

    def set_attributes(self, labels: Labels, attributes: Columns) -> None:
        labels = labels.copy()
        self.update(lambda state: changes.with_attributes(state, labels, attributes))

    def maintain(self) -> None:
        self.finish_upkeep()
        self._settled()
        self.searcher.check.finish()

    def stats(self) -> dict[str, Any]:
        state = self.state
        return {
            **self.searcher.check.stats(),
            **self.upkeep_counts,
            "engine": "host",
            "scans": self.searcher.scans,
            "rows": state.live_count,
            "pending": state.pending,
            "upkeep_running": self._task is not None,
            "bytes": state.nbytes,
        }

    def contents(
        self, blueprint: Blueprint, keep_hidden: bool, with_links: bool = True
    ) -> Contents:
        """By way of a plain host. Its blueprint, unlike ours, has the host's trained parts."""
        with self.lock:
            state = self._only_held(self.state, keep_hidden)
            labels = state.row_labels.all()
            numbered = state.host.export(blueprint, np.arange(state.count), None, state.originals)
        has_own = state.originals is None or blueprint.settings.get("holds_codes", True)
        given = None if has_own or state.originals is None else state.originals
        contents = read_host(numbered) if given is None else _beside(numbered, blueprint, given)
        return replace(contents, labels=labels, live=state.live)

    def to_host(self, blueprint: Blueprint, keep_hidden: bool) -> Any:
        with self.lock:
            state = self._only_held(self.state, keep_hidden)
            return state.host.export(blueprint, state.row_labels.all(), state.live, state.originals)

    def record(self) -> HostRecord:
        """Removed rows may not reach a file. They go from here too, so that both answer alike."""
        self.update(self._without_removed)
        return record_of(self.state, self.searcher.check.levels)

    @classmethod
    def restored(cls, record: HostRecord, blueprint: Blueprint, mapped: bool) -> Self:
        state = state_of(record, blueprint, mapped)
        dim = codec_for(blueprint).to_stored(np.empty((0, blueprint.columns), np.uint8)).shape[1]
        require(dim == state.take(np.empty(0, np.int64)).shape[1], "its parts differ in dimension")
        return cls(state, record.levels)

    def _on_refit(self) -> None:
        self.searcher.carry_over(None)

    def _change(self, change: Change) -> None:
        with self.lock:
            self.version += 1
            self.update(change)

    def _settled(self) -> SteeredState:
        if (state := self.state).pending:
            with self.lock:
                self.update(settled)
                state = self.state
        return state

    @staticmethod
    def _only_held(state: SteeredState, keep_hidden: bool) -> SteeredState:
        is_whole = state.dead_count == keep_hidden * state.hidden_count
        if is_whole and len(state.host) == state.count:
            return state
        return changes.compacted(state, state.held_rows() if keep_hidden else state.live_rows())

    @classmethod
    def _without_removed(cls, state: SteeredState) -> SteeredState:
        has_graph = state.host.effort_is_depth and state.host.most_effort > 0
        if has_graph and state.dead_count > state.hidden_count:  # a new graph needs a new table
            return refitted(state)
        return cls._only_held(state, keep_hidden=True)


def _beside(host: Any, blueprint: Blueprint, originals: Vectors) -> Contents:
    outside = codec_for(blueprint).to_outside(originals.take(slice(None)))
    return read_host(host, vectors=outside)
