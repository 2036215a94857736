"""A search in rounds. The first suits a usual query. The radius that it finds may ask for more."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_finite
from sid_index.kernels.threads import for_chunks, thread_count
from sid_index.search.vectors import Floats
from sid_index.steering.notes import NOTES, RADIUS_RATIO, RERANKED, WORK, add_notes
from sid_index.steering.probing import probed
from sid_index.steering.reranking import finish
from sid_index.steering.scanning import Scan
from sid_index.steering.state import SteeredState
from sid_index.steering.table import BANDS, DEEPER, Round, model_for

FIRST_ROUND, SECOND_ROUND, ROUND_THEN_SCAN, SCAN = range(4)

_CHUNK_TIME = 5e7  # nanoseconds; an add waits for a chunk, and so does Ctrl-C
_CHUNK_SLOTS = 1 << 22  # for lists or candidates


class Answer(NamedTuple):
    rows: NDArray[np.int64]
    costs: Floats
    notes: Floats  # (m, NOTES)
    paths: NDArray[np.uint8] | None = None  # None if the first round served every query
    unusual: NDArray[np.bool_] | None = None


def scanned(scan: Scan, queries: Floats, k: int) -> Answer:
    notes, paths = (
        np.zeros((len(queries), NOTES), np.float32),
        np.full(len(queries), SCAN, np.uint8),
    )
    return Answer(*scan.search(queries, k), notes, paths)


class Rounds:
    """Searches for k among all rows, live or not, at the recalls for usual and unusual queries."""

    def __init__(self, state: SteeredState, k: int, rounds: Floats, place: tuple[int, int]) -> None:
        table, host, model = state.fit.table, state.host, state.fit.model
        assert table is not None
        # No reference to the state, which holds its plans, so that it is freed at once.
        self._host, self._lists, self._count, self._fit = host, host.lists, state.count, state.fit
        self._originals = state.originals
        self._address = 0 if state.originals is None else state.originals.struct.address
        self._k, self._table_k, self._edges = k, table.ks[place[0]], table.edges[place[0]]
        self._rounds = [Round(*each) for each in rounds.tolist()]
        self._usual = float(self._edges[0])
        self.time = float(table.times[place])
        slots = self._rounds[0].depth
        if model is not None and host.lists is not None:
            self._scorer = model.scorer(host.lists, model_for(self._table_k))
            slots = max(slots, len(host.lists.sizes))
        self._chunk = int(max(min(_CHUNK_TIME / self.time, _CHUNK_SLOTS / slots), 16))

    @classmethod
    def of(cls, state: SteeredState, k: int, usual: float, unusual: float) -> "Rounds | None":
        """None where only a scan is known to keep the recall."""
        if (table := state.fit.table) is None or (place := table.place_of(k, usual)) is None:
            return None
        rounds = table.rounds_for(k, usual, unusual)
        if rounds is None or table.ks[place[0]] > state.count:
            return None
        return cls(state, k, rounds, place)

    def run(self, queries: Floats) -> Answer:
        """Queries that need a scan are marked ROUND_THEN_SCAN, and are left to the caller."""
        rows, costs, notes, highest = self._in_chunks(queries, self._rounds[0])
        if highest <= self._usual:
            return Answer(rows, costs, notes)
        bands = self._edges.searchsorted(notes[:, RADIUS_RATIO])
        paths = np.full(len(queries), FIRST_ROUND, np.uint8)
        for band in np.unique(bands).tolist():
            chosen = np.flatnonzero(bands == band)
            if band == BANDS or self._rounds[band].effort == np.inf:
                paths[chosen] = ROUND_THEN_SCAN
            elif self._rounds[band] != self._rounds[0]:
                again = self._in_chunks(queries[chosen], self._rounds[band])
                rows[chosen], costs[chosen], more, _ = again
                add_notes(notes, chosen, more)
                paths[chosen] = np.where(
                    more[:, RADIUS_RATIO] < np.inf, SECOND_ROUND, ROUND_THEN_SCAN
                )
        return Answer(rows, costs, notes, paths, bands > 0)

    def _in_chunks(
        self, queries: Floats, plan: Round
    ) -> tuple[NDArray[np.int64], Floats, Floats, float]:
        count = len(queries)
        rows, costs = np.empty((count, self._k), np.int64), np.empty((count, self._k), np.float32)
        if count == 1:
            return rows, costs, *self._round(queries, plan, rows, costs)
        notes = np.empty((count, NOTES), np.float32)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            notes[part] = self._round(queries[part], plan, rows[part], costs[part])[0]

        threads = thread_count()
        chunks = threads * -(-count // (threads * self._chunk))
        for_chunks(work, count, max(-(-count // max(chunks, 1)), 4))
        return rows, costs, notes, float(notes[:, RADIUS_RATIO].max(initial=-np.inf))

    def _round(
        self, queries: Floats, plan: Round, rows: NDArray[np.int64], costs: Floats
    ) -> tuple[Floats, float]:
        """Fill rows and costs. Returns the notes, and the highest radius ratio."""
        if not queries.flags.writeable:  # spares a compilation
            queries = queries.copy()
        effort, depth, most_depth, slack = plan
        *found, notes = self._fetched(queries, int(depth), effort)
        if len(self._host) > self._count:  # rows added meanwhile must not crowd out this state's
            *found, notes = self._fetched(queries, int(2 * depth), effort)
        asked = self._address, self._count, self._table_k, slack, self._fit.longest
        highest = finish(*asked, queries, *found, rows, costs, notes)
        if depth >= most_depth or (len(notes) == 1 and notes.item(RERANKED) < depth):
            return notes, highest
        if len(again := np.flatnonzero(notes[:, RERANKED] >= depth)):  # the test has not stopped
            deeper = plan._replace(depth=min(DEEPER * depth, most_depth))
            found = [rows[again], costs[again]]
            more, _ = self._round(queries[again], deeper, *found)
            rows[again], costs[again] = found
            add_notes(notes, again, more)
        return notes, float(notes[:, RADIUS_RATIO].max())

    def _fetched(self, queries: Floats, depth: int, effort: float) -> tuple[Any, ...]:
        """The host's rows and costs, and the first notes."""
        if self._lists is not None:
            return probed(self._host, self._lists, self._scorer, queries, depth, effort)
        check_finite(queries, "the queries")
        with self._host.lock:
            rows, costs = self._host.search(queries, min(depth, len(self._host)), int(effort))
        assert self._fit.spacings is not None
        notes = np.zeros((len(queries), NOTES), np.float32)
        notes[:, WORK], notes[:, RADIUS_RATIO] = (
            effort,
            log_spacings(self._fit.spacings, rows[:, 0]),
        )
        return rows, costs, notes


SPACING_STEPS = 2  # of `Fit.spacings` in each unit of the log


def log_spacings(spacings: NDArray[np.int8], rows: NDArray[np.int64]) -> Floats:
    """A row that is not measured yet takes the last one's."""
    return np.divide(spacings.take(rows, mode="clip"), SPACING_STEPS, dtype=np.float32)
