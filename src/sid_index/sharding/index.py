"""The sharded index that users hold. It follows FAISS's conventions."""

import atexit
import copy
import itertools
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.values import parse_columns
from sid_index.attributes.where import Where, condition_of
from sid_index.calibration.audit import Audit
from sid_index.calibration.shares import assign, equal_cuts
from sid_index.composite.filtering import Filters, PartFilter
from sid_index.composite.merging import as_faiss_results
from sid_index.composite.searcher import Calibration, CompositeSearcher
from sid_index.filters.selectors import selection_in, selection_of
from sid_index.hosts.contents import Labels
from sid_index.hosts.ids import as_labels
from sid_index.hosts.reading import codec_for
from sid_index.index.base import checked_request, checked_sample, last_of_each
from sid_index.search.vectors import Floats
from sid_index.sharding import borders, changes, layout
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.store import Change, Store
from sid_index.storage.atomic import AnyPath

_ROWS_PER_CHANGE = 8  # in a shard, between two calibrations
_MOST_GROWTH = 1.1  # of the largest norm, since a long row can be the answer to any query
_VALUES_FOR_CUTS = 1 << 20


class ShardedIndex:
    """Any number of threads may search, also during a change. Changes take turns."""

    is_trained = True

    def __init__(
        self,
        fleet: Fleet,
        plan: layout.ShardMap,
        calibration: Calibration | None,
        resources: ExitStack,
    ) -> None:
        """Without a calibration, it makes one."""
        self._fleet, self._layout, self._resources = fleet, plan, resources
        self._codec, self._lock = codec_for(plan.blueprint), threading.RLock()
        self._tickets = itertools.count(1)
        fitted = calibration or Calibration(np.empty(0, np.float32))
        self._searcher = CompositeSearcher(fleet, plan.router, plan.settings, fitted)
        self._moving, self._moves = threading.Lock(), 0  # the count is odd while rows move
        self._known_labels: tuple[int, list[Labels]] = -1, []  # at a version of the searcher
        self.d, self.metric = plan.blueprint.dim, plan.settings.metric
        self.metric_type = faiss.METRIC_L2 if self.metric == "l2" else faiss.METRIC_INNER_PRODUCT
        # A check must not outlive the actors, nor Ray, which is shut down at exit.
        self._cancel_checks = atexit.register(self._searcher.check.cancel)
        if calibration is None:
            self.calibrate()

    def __repr__(self) -> str:
        return f"<sharded index: {len(self._fleet)} shards, {self.metric}, recall {self.recall:g}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the actors, and a Ray that was started for them. Unsaved changes are dropped."""
        atexit.unregister(self._cancel_checks)
        self._cancel_checks()
        self._resources.close()

    @property
    def recall(self) -> float:
        """The recall that searches keep in every partition, unless a call asks for another."""
        return self._layout.settings.recall

    @property
    def actors(self) -> list[Any]:
        """Ray's handle of each shard."""
        return list(self._fleet.actors)

    @property
    def shard_sizes(self) -> NDArray[np.int64]:
        return np.array(self._fleet.ask_all(Store.size))

    @property
    def ntotal(self) -> int:
        return int(self.shard_sizes.sum())

    @property
    def ids(self) -> Labels:
        """The id of each live point, in rising order."""
        return np.sort(self._labels())

    @property
    def structural_id(self) -> Floats:
        """The intrinsic dimension of each live point, aligned with `ids`."""
        with self._lock:
            return self._values()[np.argsort(self._labels(), kind="stable")]

    @property
    def partitions(self) -> NDArray[np.int64]:
        """The indexability partition of each live point, aligned with `ids`. 0 is the easiest."""
        return assign(self.structural_id, self._searcher.calibration.cuts)

    def search(
        self,
        x: Any,
        k: int,
        *,
        recall: float | None = None,
        where: Where | None = None,
        params: Any = None,
    ) -> tuple[Floats, Labels]:
        """Distances and ids (n, k): squared L2 rising, or inner products falling."""
        asked = self._codec.to_stored(x, "the queries"), *checked_request(k, recall)
        if (moves := self._moves) % 2 == 0:
            found = self._searcher.search(*asked, self._filters(where, params))
        if moves % 2 or moves != self._moves:  # it may have seen an id in two shards, or in none
            with self._moving:
                found = self._searcher.unchecked(*asked, self._filters(where, params))
        return as_faiss_results(found, self.metric)

    def shards_visited(self, x: Any, k: int = 10, *, recall: float | None = None) -> NDArray[Any]:
        """Search, and tell how many shards each query went to."""
        queries = self._codec.to_stored(x, "the queries")
        return self._searcher.unchecked(queries, *checked_request(k, recall)).visits

    def add(self, x: Any, *, attributes: Mapping[str, Any] | None = None) -> None:
        """Add vectors, with ids that count on from the largest that was ever held."""
        rows = self._codec.to_stored(x)
        with self._lock:
            first = self._layout.next_id
            self._add(rows, as_labels(range(first, first + len(rows))), attributes)

    def add_with_ids(
        self, x: Any, ids: Any, *, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """As in FAISS, an id that is repeated keeps all of its vectors."""
        rows = self._codec.to_stored(x)
        self._add(rows, as_labels(ids, len(rows)), attributes)

    def upsert(
        self, ids: Any, vectors: Any, *, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Replace all of each id's vectors, or add it. A search sees the old one or the new.

        Attributes that are not named are kept. Of an id that is given twice, the last counts.
        """
        rows = self._codec.to_stored(vectors)
        last = last_of_each(labels := as_labels(ids, len(rows)))
        with self._changing():
            columns = changes.taken(self._columns(attributes, len(labels)), last) or {}
            rows, labels = rows[last], labels[last]
            holdings = changes.holdings_of(self._fleet, labels)
            if self._layout.schema:
                columns = {**changes.attributes_of(self._fleet, labels, holdings), **columns}
            added = changes.additions(self._admit(rows, labels, holdings), labels, rows, columns)
            arriving, leaving = changes.replacements(added, labels, holdings)
            with self._moving_rows() if leaving else ExitStack():
                self._apply(arriving)
                self._apply(leaving)

    def set_attributes(self, ids: Any, /, **columns: Any) -> None:
        """Give ids numbers, strings, booleans or lists of tags, one value each, for `where=`."""
        last = last_of_each(given := as_labels(ids))
        with self._changing():
            holdings = changes.holdings_of(self._fleet, labels := given[last])
            if len(unknown := np.delete(labels, np.concatenate([last[:0], *holdings.values()]))):
                raise KeyError(
                    f"The id {unknown[0]} is not in the index, so no attribute was set. "
                    "Add its vector first."
                )
            if values := self._columns(columns, len(given)):
                shares = {shard: last[np.unique(places)] for shard, places in holdings.items()}
                self._apply(
                    {
                        shard: Change(labels=given[own], attributes=changes.taken(values, own))
                        for shard, own in shares.items()
                    }
                )

    def remove_ids(self, x: Any) -> int:
        """Remove by an array of ids or a selector, and return how many vectors went."""
        with self._changing():
            if isinstance(x, faiss.IDSelector):
                held = self._labels()
                x = held[selection_of(x).admits(held)]
            holdings = changes.holdings_of(self._fleet, labels := np.unique(as_labels(x)))
            self._apply({at: Change(removed=labels[own]) for at, own in holdings.items()})
        return sum(map(len, holdings.values()))

    def calibrate(self, queries: Any = None) -> None:
        """Set the effort from a sample of real queries. Without one, refit the routes."""
        with self._lock:
            if queries is not None:
                self._searcher.calibrate(checked_sample(self._codec, queries))
                return
            sizes = self.shard_sizes
            values = self._values(step=int(sizes.sum()) // _VALUES_FOR_CUTS + 1)
            self._searcher.refit(equal_cuts(values, self._layout.settings.partitions))
            self._layout = replace(self._layout, allowances=sizes // _ROWS_PER_CHANGE)

    def audit(
        self,
        queries: Any = None,
        k: int = 10,
        *,
        recall: float | None = None,
        where: Where | None = None,
        params: Any = None,
    ) -> Audit:
        """Measure recall against exact search. Without queries, stored points stand in."""
        sample = None if queries is None else checked_sample(self._codec, queries)
        with self._lock:
            asked = *checked_request(k, recall), self._filters(where, params)
            self._values(step=self.ntotal + 1)  # measures the new rows, which queries are filed by
            audit = self._searcher.audit(sample, *asked)
        return replace(audit, truth=self._layout.blueprint.truth_in_words)

    def stats(self) -> dict[str, Any]:
        """The recall measured on this process's queries, and the shards' counts, ready for JSON."""
        return self._searcher.stats()

    def maintain(self) -> None:
        """Finish all upkeep: checks of recall, and each shard's linking and refits."""
        self._searcher.maintain()

    def save(self, path: AnyPath) -> None:
        """Write a folder, for `sid_index.load`. Whatever fails, an earlier save stays whole."""
        with self._lock:
            layout.save(Path(path).resolve(), self._fleet, self._layout, self._searcher.calibration)

    def _labels(self) -> Labels:
        return np.concatenate(self._fleet.ask_all(Store.labels))

    def _values(self, step: int = 1) -> Floats:
        return borders.structural_id(self._fleet, self._layout.router, step)

    def _filters(self, where: Where | None, params: Any) -> Filters | None:
        """A selector cannot be sent to the shards, so it is tested here, on all of their ids."""
        if where is not None:
            condition_of(where, self._layout.schema)  # refuses unknown names and wrong types
            where = copy.deepcopy(where)  # the live check reads it later
        if (only := None if params is None else selection_in(params)) is None:
            shards = range(len(self._fleet))
            return None if where is None else dict.fromkeys(shards, PartFilter(where, None))
        version, (known_at, held) = self._searcher.version, self._known_labels
        if known_at != version or version % 2:
            held = [np.unique(labels) for labels in self._fleet.ask_all(Store.labels)]
            self._known_labels = version, held
        return {at: PartFilter(where, own[only.admits(own)]) for at, own in enumerate(held)}

    def _columns(self, attributes: Any, count: int) -> changes.Columns | None:
        """Checked against what any shard holds, so that none of them refuses its share."""
        if attributes is None:
            return None
        columns, no_rows = parse_columns(attributes, count), np.empty(0, np.int64)
        schema = self._layout.schema.with_values(no_rows, columns, no_rows)
        self._layout = replace(self._layout, schema=schema)
        return columns

    def _add(self, rows: Floats, labels: Labels, attributes: Any) -> None:
        with self._changing():
            columns = self._columns(attributes, len(labels))
            self._apply(changes.additions(self._admit(rows, labels, {}), labels, rows, columns))

    def _admit(self, rows: Floats, labels: Labels, holdings: changes.Holdings) -> NDArray[Any]:
        """Note the ids and the norms of new rows, and give the shard of each."""
        plan = self._layout
        plan = replace(plan, next_id=max(plan.next_id, int(labels.max(initial=-1)) + 1))
        if plan.router is not None and plan.router.radius is not None:
            longest = float(np.linalg.norm(rows, axis=1).max(initial=0))
            if longest > _MOST_GROWTH * max(plan.router.radius, plan.longest):
                plan = replace(plan, longest=longest, allowances=np.full(len(self._fleet), -1))
        self._layout = plan
        if plan.router is not None:
            return plan.router.from_rows(rows).argmin(axis=1)
        owners = np.argsort(self.shard_sizes)[np.arange(len(rows)) % len(self._fleet)]
        for shard, places in holdings.items():
            owners[places] = shard
        return owners

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            with self._searcher.changing():
                yield
            if (self._layout.allowances < 0).any():
                self.calibrate()

    @contextmanager
    def _moving_rows(self) -> Iterator[None]:
        with self._moving:
            self._moves += 1
            try:
                yield
            finally:
                self._moves += 1

    def _apply(self, by_shard: changes.Changes) -> None:
        ticket, allowances = next(self._tickets), self._layout.allowances.copy()
        self._layout = replace(self._layout, allowances=allowances)
        for shard, change in by_shard.items():
            allowances[shard] -= len(change.removed if change.rows is None else change.rows)
        calls = {shard: (ticket, change) for shard, change in by_shard.items()}
        for shard, refitted in self._fleet.ask(Store.change, calls).items():
            self._fleet.tickets[shard] = ticket
            allowances[shard] = -1 if refitted else allowances[shard]
