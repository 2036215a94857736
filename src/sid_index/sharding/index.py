"""The sharded index that users hold. It follows FAISS's conventions."""

import itertools
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.calibration.shares import assign, equal_cuts
from sid_index.checks import as_count, as_recall
from sid_index.filters.selectors import selection_of
from sid_index.hosts.contents import Labels
from sid_index.hosts.ids import as_labels
from sid_index.hosts.reading import codec_for
from sid_index.index.base import checked_sample
from sid_index.search.vectors import Floats
from sid_index.sharding import borders, layout, routes, searching
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.probing import Truth, stored_sample
from sid_index.sharding.store import Store
from sid_index.storage.atomic import AnyPath

_MOST_CHANGED = 1 / 8  # of a shard's rows, between two calibrations
_VALUES_FOR_CUTS = 1 << 20
_AUDITED = 1000  # stored points that stand in for queries
_FARTHEST = np.finfo(np.float32).max


class ShardedIndex:
    """Any number of threads may search, also during a change. Changes take turns."""

    is_trained = True

    def __init__(self, fleet: Fleet, plan: layout.ShardMap, resources: ExitStack) -> None:
        self._fleet, self._layout, self._resources = fleet, plan, resources
        self._codec, self._lock = codec_for(plan.blueprint), threading.RLock()
        self._tickets = itertools.count(1)
        self._queries: Floats | None = None  # real ones to calibrate on; never saved
        self.d, self.metric = plan.blueprint.dim, plan.settings.metric
        self.metric_type = faiss.METRIC_L2 if self.metric == "l2" else faiss.METRIC_INNER_PRODUCT

    def __repr__(self) -> str:
        return f"<sharded index: {len(self._fleet)} shards, {self.metric}, recall {self.recall:g}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the actors, and a Ray that was started for them. Unsaved changes are dropped."""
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
        return assign(self.structural_id, self._layout.cuts)

    def search(self, x: Any, k: int, *, recall: float | None = None) -> tuple[Floats, Labels]:
        """Distances and ids (n, k): squared L2 rising, or inner products falling."""
        found = self._search(self._codec.to_stored(x, "the queries"), k, recall)
        costs = np.minimum(found.costs, _FARTHEST)
        return costs if self.metric == "l2" else -costs, found.labels

    def shards_visited(self, x: Any, k: int = 10, *, recall: float | None = None) -> NDArray[Any]:
        """Search, and tell how many shards each query went to."""
        return self._search(self._codec.to_stored(x, "the queries"), k, recall).visits

    def add(self, x: Any) -> None:
        """Add vectors, with ids that count on from the largest that was ever held."""
        rows = self._codec.to_stored(x)
        with self._lock:
            self._add(
                rows, as_labels(range(self._layout.next_id, self._layout.next_id + len(rows)))
            )

    def add_with_ids(self, x: Any, ids: Any) -> None:
        """As in FAISS, an id that is repeated keeps all of its vectors."""
        rows = self._codec.to_stored(x)
        with self._lock:
            self._add(rows, as_labels(ids, len(rows)))

    def remove_ids(self, x: Any) -> int:
        """Remove by an array of ids or a selector, and return how many vectors went."""
        with self._lock:
            if isinstance(x, faiss.IDSelector):
                held = self._labels()
                x = held[selection_of(x).admits(held)]
            labels = as_labels(x)
            counts = np.array(self._fleet.ask_all(Store.count, labels))
            self._change(dict.fromkeys(np.flatnonzero(counts).tolist(), (labels, None)), counts)
        return int(counts.sum())

    def calibrate(self, queries: Any = None) -> None:
        """Refit the routes, on stored points and on any sample of real queries."""
        with self._lock:
            if queries is not None:
                self._queries = checked_sample(self._codec, queries).copy()
            plan, sizes = self._layout, self.shard_sizes
            values = self._values(step=int(sizes.sum()) // _VALUES_FOR_CUTS + 1)
            cuts = equal_cuts(values, plan.settings.partitions)
            table = routes.calibrate(
                self._fleet, plan.router, plan.settings, cuts, sizes.sum(), self._queries
            )
            allowances = (sizes * _MOST_CHANGED).astype(np.int64)
            self._layout = replace(plan, cuts=cuts, routes=table, allowances=allowances)

    def audit(self, queries: Any = None, k: int = 10, *, recall: float | None = None) -> Audit:
        """Measure recall against exact search. Without queries, stored points stand in."""
        sample = None if queries is None else checked_sample(self._codec, queries)
        target, stored = self._target(recall), queries is None
        with self._lock:
            if (count := self.ntotal - stored) <= 0:
                raise ValueError("The index holds no neighbours to measure. Add vectors first.")
            k, plan = min(as_count(k, "k"), count), self._layout
            self._values(step=count)  # measures the new rows, which queries are filed by
            if sample is None:
                rng = np.random.default_rng([plan.settings.seed, 1])  # not calibration's sample
                sample = stored_sample(self._fleet, _AUDITED, rng)
            truth = Truth.of(self._fleet, sample, np.full(len(sample), stored), k)
            found = self._search(sample, k, target, truth.own_rows if stored else None)
        partitions = assign(truth.dimensions, plan.cuts)
        return Audit.of(found.costs, truth.merged(k), partitions, plan.settings.partitions, target)

    def save(self, path: AnyPath) -> None:
        """Write a folder, for `sid_index.load`. Whatever fails, an earlier save stays whole."""
        with self._lock:
            layout.save(Path(path).resolve(), self._fleet, self._layout)

    def _target(self, recall: float | None) -> float:
        return self.recall if recall is None else as_recall(recall)

    def _labels(self) -> Labels:
        return np.concatenate(self._fleet.ask_all(Store.labels))

    def _values(self, step: int = 1) -> Floats:
        return borders.structural_id(self._fleet, self._layout.router, step)

    def _search(self, queries: Floats, k: int, recall: Any, own: Any = None) -> searching.Merged:
        k, plan = as_count(k, "k"), self._layout
        route = plan.routes.route(k, self._target(recall))
        return searching.search(self._fleet, plan.router, queries, k, route, own)

    def _add(self, rows: Floats, labels: Labels) -> None:
        plan = self._layout
        if plan.router is None:
            owners = np.argsort(self.shard_sizes)[np.arange(len(rows)) % len(self._fleet)]
        else:
            owners = plan.router.from_rows(rows).argmin(axis=1)
        self._layout = replace(plan, next_id=max(plan.next_id, int(labels.max(initial=-1)) + 1))
        calls = {s: (labels[owners == s], rows[owners == s]) for s in np.unique(owners).tolist()}
        self._change(calls, np.bincount(owners, minlength=len(self._fleet)))

    def _change(self, calls: dict[int, Any], counts: NDArray[np.int64]) -> None:
        ticket = next(self._tickets)
        self._layout = replace(self._layout, allowances=self._layout.allowances - counts)
        refitted = self._fleet.ask(Store.change, {s: (ticket, *each) for s, each in calls.items()})
        for shard in calls:
            self._fleet.tickets[shard] = ticket
        if any(refitted.values()) or (self._layout.allowances < 0).any():
            self.calibrate()
