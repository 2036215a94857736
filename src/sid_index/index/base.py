"""What every augmented index offers, whichever host's dialect it speaks."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.values import parse_columns
from sid_index.calibration.audit import Audit
from sid_index.checks import MAX_K, as_count, as_recall, check_finite
from sid_index.core.explanation import Explanation
from sid_index.engines import saving
from sid_index.engines.protocol import Engine
from sid_index.filters.filtering import Selection, selection_for
from sid_index.hosts.contents import Blueprint, Labels
from sid_index.hosts.ids import as_labels
from sid_index.kernels.threads import using_threads
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors
from sid_index.storage.atomic import AnyPath, replacing

if TYPE_CHECKING:
    from sid_index.report.report import Report

Where = Mapping[str, Any]


class Index:
    def __init__(self, engine: Engine, blueprint: Blueprint) -> None:
        self._engine, self._blueprint, self._codec = engine, blueprint, engine.codec(blueprint)
        self._by_product = engine.settings.by_product
        self._first_version = engine.version
        self._told_of_effort = False

    def __repr__(self) -> str:
        count, host = self._engine.count(), self._blueprint.description
        return f"<augmented {host}: {count:,} vectors, {self.metric}, recall {self.recall:g}>"

    @property
    def metric(self) -> str:
        return self._engine.settings.metric

    @property
    def recall(self) -> float:
        """The recall that searches keep in every partition, unless a call asks for another."""
        return self._engine.settings.recall

    @property
    def ids(self) -> NDArray[Any]:
        """The label of each live point."""
        return self._engine.labels()

    @property
    def structural_id(self) -> Floats:
        """The intrinsic dimension of each live point, aligned with `ids`."""
        return self._engine.points().structural_id

    @property
    def partitions(self) -> NDArray[np.int64]:
        """The indexability partition of each live point, aligned with `ids`. 0 is the easiest."""
        return self._engine.points().partitions

    def live_vectors(self) -> Vectors:
        """The stored vectors, aligned with `ids`."""
        return self._engine.points().vectors()

    def upsert(
        self, ids: Any, vectors: Any, *, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Replace all of each id's vectors, or add it, as one change.

        Attributes that are not named are kept. Of an id that is given twice, the last counts.
        """
        if self._blueprint.renumbers:
            raise RuntimeError(
                f"upsert needs ids that last, but those of {self._blueprint.description} are row "
                "numbers. Pass ids= to sid_index.build, or wrap an empty host in faiss.IndexIDMap2."
            )
        rows = self._encoded(vectors)
        with self._unchanging, using_threads(self._blueprint.threads):
            self._replace(rows, as_labels(ids, len(rows)), attributes)

    def set_attributes(self, ids: Any, /, **columns: Any) -> None:
        """Give ids numbers, strings, booleans or lists of tags, one value each, for `where=`."""
        labels = as_labels(ids)
        values = self._columns(columns, len(labels))
        with self._unchanging:
            if len(unknown := np.delete(labels, self._engine.find(labels).places)):
                raise KeyError(
                    f"The id {unknown[0]} is not in the index, so no attribute was set. "
                    "Add its vector first."
                )
            if values:
                self._engine.set_attributes(labels, values)

    def stats(self) -> dict[str, Any]:
        """The recall measured on this process's queries, and counts of its work, ready for JSON."""
        return self._engine.stats()

    def maintain(self) -> None:
        """Finish all upkeep: checks of recall, linking and refits."""
        with using_threads(self._blueprint.threads):
            self._engine.maintain()

    def calibrate(self, queries: Any) -> None:
        """Tune the effort to a sample of real queries."""
        with using_threads(self._blueprint.threads):
            self._engine.calibrate(checked_sample(self._codec, queries))

    def audit(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        recall: float | None = None,
        where: Where | None = None,
        params: Any = None,
        filter: Any = None,
    ) -> Audit:
        """Measure recall against exact search. Without queries, stored points stand in."""
        sample = None if queries is None else checked_sample(self._codec, queries)
        only = self._narrowed(self._filter(params, filter), where)
        with using_threads(self._blueprint.threads):
            audit = self._engine.audit(sample, *checked_request(k, recall), only)
        return replace(audit, truth=self._blueprint.truth_in_words)

    def explain(
        self,
        queries: Any,
        k: int = 10,
        *,
        recall: float | None = None,
        where: Where | None = None,
        params: Any = None,
        filter: Any = None,
    ) -> Explanation:
        """Per query: its partition, its own ID, the work done, and why the search stopped."""
        sample = checked_sample(self._codec, queries)
        only = self._narrowed(self._filter(params, filter), where)
        with using_threads(self._blueprint.threads):
            return self._engine.explain(sample, *checked_request(k, recall), only)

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
        with self._unchanging, using_threads(self._blueprint.threads):
            saving.write(file, self._engine, self._current_blueprint())

    def _host(self, keep_hidden: bool) -> Any:
        with self._unchanging, using_threads(self._blueprint.threads):
            return self._engine.to_host(self._current_blueprint(), keep_hidden)

    def _current_blueprint(self) -> Blueprint:
        """The host's own graph serves only while the rows are as they came."""
        if self._blueprint.graph and self._engine.version != self._first_version:
            with self._unchanging:
                self._blueprint = self._blueprint.without_graph()
        return self._blueprint

    @property
    def _unchanging(self) -> Any:
        """While this is held, other threads' changes wait. Their searches do not."""
        return self._engine.lock

    def _search(
        self,
        queries: Any,
        k: int,
        recall: float | None,
        only: Selection | None = None,
        where: Where | None = None,
        threads: int | None = None,
    ) -> Found:
        """Labels and costs for users' queries. The last line is the path of one plain query."""
        stored = self._codec.to_queries(queries)
        if type(k) is not int or not 0 < k <= MAX_K or recall is not None:
            k, recall = checked_request(k, recall)
        if len(stored) > 1:
            return self._search_stored(stored, k, recall, selection_for(where, only), threads)
        if (only is not None or where is not None) and (only := selection_for(where, only)):
            return self._engine.search_among(stored, k, recall, only)
        return self._engine.search(stored, k, recall)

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
                return self._engine.search(stored, k, recall)
            return self._engine.search_among(stored, k, recall, only)

    def _filter(self, params: Any, filter: Any) -> Selection | None:
        """The filter that the host's own argument holds."""
        raise NotImplementedError

    def _narrowed(self, only: Selection | None, where: Where | None) -> Selection | None:
        return selection_for(where, only)

    def _columns(self, attributes: Any, count: int) -> Any:
        return None if attributes is None else parse_columns(attributes, count)

    def _encoded(self, data: Any) -> Vectors:
        return self._codec.encode(self._codec.to_stored(data))

    def _add(self, vectors: Vectors, labels: Labels, attributes: Any) -> None:
        values = self._columns(attributes, len(labels))
        if len(labels):
            with using_threads(self._blueprint.threads):
                self._engine.add(vectors, labels, values)
            self._current_blueprint()

    def _replace(
        self, vectors: Vectors, labels: Labels, attributes: Any, replace_deleted: bool = False
    ) -> None:
        """Add each label's last vector in place of its earlier ones. The caller holds the lock."""
        values = self._columns(attributes, len(labels))
        if len(labels) > 1 and len(last := last_of_each(labels)) < len(labels):
            vectors, labels = vectors.subset(last), labels[last]
            values = values and {name: column.take(last) for name, column in values.items()}
        if len(labels):
            self._engine.add(vectors, labels, values, self._displaced(labels, replace_deleted))
            self._current_blueprint()

    def _displaced(self, labels: Labels, replace_deleted: bool) -> Labels:
        """The labels that make way for these."""
        return labels

    def _remove(self, labels: Labels, renumber: bool = False) -> int:
        with using_threads(self._blueprint.threads):
            return self._engine.remove(labels, renumber)

    def _latest_vectors(self, labels: Labels) -> tuple[Floats, Labels]:
        """The latest vector of each label, and the labels that have none."""
        places, vectors = self._engine.fetch(labels)
        latest = np.full(len(labels), -1)
        np.maximum.at(latest, places, np.arange(len(places)))
        return vectors[latest[latest >= 0]], labels[latest < 0]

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
    return dialect(*saving.read(io.BytesIO(data)))


def checked_sample(codec: Any, queries: Any) -> Floats:
    sample: Floats = codec.to_stored(queries, "the queries")
    check_finite(sample, "the queries")
    if len(sample) == 0:
        raise ValueError(
            "The sample of queries is empty. Pass at least one; a few hundred is better."
        )
    return sample


def checked_request(k: Any, recall: Any) -> tuple[int, float | None]:
    return as_count(k, "k"), None if recall is None else as_recall(recall)


def last_of_each(labels: Labels) -> NDArray[np.int64]:
    return np.sort(len(labels) - 1 - np.unique(labels[::-1], return_index=True)[1])
