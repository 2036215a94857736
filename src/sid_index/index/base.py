"""What every augmented index offers, whichever host's dialect it speaks."""

import io
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.checks import MAX_K, as_count, as_recall, check_finite
from sid_index.core.core import Core
from sid_index.core.explanation import Explanation
from sid_index.core.exporting import contents_of
from sid_index.core.labels import Directory, Places
from sid_index.core.state import State
from sid_index.filters.filtering import Selection, filtered
from sid_index.hosts.contents import Blueprint, Labels
from sid_index.hosts.reading import codec_for, write_host
from sid_index.kernels.threads import using_threads
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors
from sid_index.storage import snapshot
from sid_index.storage.atomic import AnyPath, replacing

if TYPE_CHECKING:
    from sid_index.report.report import Report


class Index:
    def __init__(self, core: Core, blueprint: Blueprint) -> None:
        self._core, self._blueprint, self._codec = core, blueprint, codec_for(blueprint)
        self._by_product = core.state.settings.metric != "l2"
        self._directory = Directory(np.empty(0, np.int64))
        self._told_of_effort = False
        self._lent = threading.local()  # the plain host that a thread last asked for

    def __repr__(self) -> str:
        count, host = self._core.state.live_count, self._blueprint.description
        return f"<augmented {host}: {count:,} vectors, {self.metric}, recall {self.recall:g}>"

    @property
    def metric(self) -> str:
        return self._core.state.settings.metric

    @property
    def recall(self) -> float:
        """The recall that searches keep in every partition, unless a call asks for another."""
        return self._core.state.settings.recall

    @property
    def ids(self) -> NDArray[Any]:
        """The label of each live point."""
        state = self._core.settled()
        return state.labels[state.live_rows]

    @property
    def structural_id(self) -> Floats:
        """The intrinsic dimension of each live point, aligned with `ids`."""
        state = self._core.settled()
        return state.structural_id[state.live_rows]

    @property
    def partitions(self) -> NDArray[np.int64]:
        """The indexability partition of each live point, aligned with `ids`. 0 is the easiest."""
        state = self._core.settled()
        return state.partitions[state.live_rows]

    def live_vectors(self) -> Vectors:
        """The stored vectors, aligned with `ids`."""
        state = self._core.settled()
        return state.vectors if state.live is None else state.vectors.subset(state.live_rows)

    def calibrate(self, queries: Any) -> None:
        """Refit the stop ratios on a sample of real queries."""
        with using_threads(self._blueprint.threads):
            self._core.calibrate(checked_sample(self._codec, queries))

    def audit(self, queries: Any = None, k: int = 10, *, recall: float | None = None) -> Audit:
        """Measure recall against exact search. Without queries, stored points stand in."""
        sample = None if queries is None else checked_sample(self._codec, queries)
        with using_threads(self._blueprint.threads):
            return self._core.audit(sample, *_request(k, recall))

    def explain(self, queries: Any, k: int = 10, *, recall: float | None = None) -> Explanation:
        """Per query: its partition, its own ID, the work done, and why the search stopped."""
        with using_threads(self._blueprint.threads):
            return self._core.explain(checked_sample(self._codec, queries), *_request(k, recall))

    def report(self, queries: Any = None, k: int = 10, *, progress: bool | None = None) -> "Report":
        """Where the data is hard, and how we and the host fare there. Real queries tell most."""
        from sid_index.report.reporting import report_of  # a search needs none of its imports

        return report_of(self, queries, as_count(k, "k"), progress)

    def to_host(self) -> Any:
        """A new, plain index of the host's kind, with every change."""
        return self._host(keep_hidden=False)

    def save(self, path: AnyPath) -> None:
        """Write one file, for `sid_index.load`. Whatever fails, an earlier file stays whole."""
        with replacing(path) as draft, draft.open("wb") as file:
            self._write(file)

    def __reduce__(self) -> Any:
        self._write(file := io.BytesIO())
        return _unpickled, (type(self), file.getvalue())

    def _write(self, file: BinaryIO) -> None:
        with self._unchanging:
            snapshot.write(file, snapshot.Snapshot(self._core.state, self._blueprint))

    def _host(self, keep_hidden: bool) -> Any:
        with using_threads(self._blueprint.threads):
            with self._unchanging:
                contents = contents_of(self._core.settled(), self._blueprint, keep_hidden)
            return write_host(contents)

    @property
    def _unchanging(self) -> Any:
        """While this is held, other threads' changes wait. Their searches do not."""
        return self._core.lock

    def _search(
        self,
        queries: Any,
        k: int,
        recall: float | None,
        only: Selection | None = None,
        threads: int | None = None,
    ) -> Found:
        """Labels and costs for users' queries. The last line is the path of one plain query."""
        stored = self._codec.to_queries(queries)
        if type(k) is not int or not 0 < k <= MAX_K or recall is not None:
            k, recall = _request(k, recall)
        if only is not None or len(stored) > 1:
            return self._search_stored(stored, k, recall, only, threads)
        return self._core.search(stored, k, recall)

    def _search_stored(
        self,
        stored: Floats,
        k: int,
        recall: float | None,
        only: Selection | None,
        threads: int | None = None,
    ) -> Found:
        with using_threads(threads or self._blueprint.threads):
            if only is None:
                return self._core.search(stored, k, recall)
            return filtered(self._core, stored, k, recall, only)

    def _change(self, change: Callable[[State], State], threads: int | None = None) -> None:
        """Apply a change whole, or not at all."""

        def applied(state: State) -> State:
            changed = change(state)
            if changed is not state and self._blueprint.graph:
                self._blueprint = self._blueprint.without_graph()
            return changed

        with using_threads(threads or self._blueprint.threads):
            self._core.update(applied)

    def _find(self, state: State, labels: Labels) -> tuple[Places, Places]:
        """Every row that has one of the labels and is not removed, after its place among them."""
        if self._blueprint.renumbers:
            places = np.flatnonzero((labels >= 0) & (labels < state.live_count))
            return places, labels[places] if state.live is None else state.live_rows[labels[places]]
        directory = self._directory
        if not directory.serves(state.labels):
            directory = self._directory = Directory(state.labels)
        return directory.find(state, labels)

    def _rows_of(self, state: State, labels: Labels) -> Places:
        """The latest row of each label, or -1."""
        rows = np.full(len(labels), -1)
        np.maximum.at(rows, *self._find(state, labels))
        return rows

    def _configure(self, **settings: Any) -> None:
        """Keep the host's settings for `to_host`."""
        with self._unchanging:
            self._blueprint = self._blueprint.with_settings(**settings)

    def _tell_of_effort(self, name: str, depth: int = 3) -> None:
        if not self._told_of_effort:
            self._told_of_effort = True
            warnings.warn(
                f"{name} does not affect an augmented index: its recall target ({self.recall:g}) "
                "rules. To trade speed for recall, pass recall= to a search or to augment.",
                stacklevel=depth,
            )


def _unpickled(dialect: type[Index], data: bytes) -> Index:
    saved = snapshot.read(io.BytesIO(data))
    return dialect(Core(saved.state), saved.blueprint)


def checked_sample(codec: Any, queries: Any) -> Floats:
    sample: Floats = codec.to_stored(queries, "the queries")
    check_finite(sample, "the queries")
    if len(sample) == 0:
        raise ValueError(
            "The sample of queries is empty. Pass at least one; a few hundred is better."
        )
    return sample


def _request(k: Any, recall: Any) -> tuple[int, float | None]:
    return as_count(k, "k"), None if recall is None else as_recall(recall)
