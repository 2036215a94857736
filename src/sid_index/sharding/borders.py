"""Structural ID over all the shards: neighbours, the spanner and smoothing cross their borders.

Each shard measures its own new rows, and asks its peers directly for what lies beyond.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sid_index.composite.merging import merge_into
from sid_index.composite.parts import Job
from sid_index.composite.router import Router, remoteness
from sid_index.core.measuring import NEIGHBOURS
from sid_index.dimension.diffusion import SMOOTHING_POWER, into_weights, smoothed
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.progress import stage
from sid_index.search.vectors import Floats, Vectors, block_slices
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.store import ShardError, Store

Keys = NDArray[np.int64]  # a shard in the high half, and a place among its live rows in the low

_PILOTS = 512  # rows that ask every shard, to learn how remote a shard can be and still matter
_MISSED = 0.01  # the share of neighbours that may lie in shards that are not asked
_SETTLED = 2e-3  # the mean relative change at which smoothing ends
_MOST_ROUNDS, _ATTEMPTS = 40, 3
_DYING = "Shards kept dying while structural ID was measured. Call again."


class _Interrupted(ShardError):
    """An actor was restarted, and lost what it had measured."""


@dataclass
class _Draft:
    values: Floats  # of every live row
    first: Floats  # the first estimates of the new rows, and then the values of the halo
    weights: sparse.csr_array  # square, over the same
    halo: Keys  # the other rows that the new ones link to


def structural_id(fleet: Fleet, router: Router | None, step: int = 1) -> Floats:
    """Of every `step`-th live row, shard by shard. Rows that lack theirs are measured first."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(_Interrupted):
            return _structural_id(fleet, router, step)
    return _structural_id(fleet, router, step)


def _structural_id(fleet: Fleet, router: Router | None, step: int) -> Floats:
    if any(fleet.ask_all(Store.unmeasured)):
        with stage("Measuring structural ID across the shards"):
            _measure(fleet, router)
    return np.concatenate(fleet.ask_all(_measured, step))


def _measure(fleet: Fleet, router: Router | None) -> None:
    with_peers = {shard: (shard, fleet) for shard in range(len(fleet))}
    fleet.ask(_link, {shard: (*own, router) for shard, own in with_peers.items()})
    for _ in range(_MOST_ROUNDS):
        fleet.ask(_read_halo, with_peers)
        if max(fleet.ask_all(_smooth)) < _SETTLED:
            break
    fleet.ask_all(_commit)


@dataclass(frozen=True)
class _Peers:
    """All the shards, as one of them sees them."""

    store: Store
    own: int
    fleet: Fleet

    def ask(self, job: Job, arguments: dict[int, Any]) -> dict[int, Any]:
        others = {shard: (each,) for shard, each in arguments.items() if shard != self.own}
        answers = self.fleet.ask(job, others)
        if self.own in arguments:
            answers[self.own] = job(self.store, arguments[self.own])
        return answers

    def gather(self, job: Job, keys: Keys) -> Floats:
        """`job(store, places)` for sorted keys, wherever their rows are."""
        shards = np.unique(keys >> 32).tolist() or [self.own]
        answers = self.ask(job, {s: keys[keys >> 32 == s].astype(np.int32) for s in shards})
        return np.concatenate([answers[shard] for shard in shards])

    def neighbours(self, points: Floats, router: Router | None, limit: float) -> Any:
        """Keys and radii of the nearest rows other than copies, and each shard's remoteness."""
        found = _keyed(self.own, _nearest(self.store, points))
        remote = np.zeros((len(points), len(self.fleet)), np.float32)
        if router is not None:
            remote = remoteness(router.from_rows(points), found[1][:, -1])
        asked = {s: np.flatnonzero(remote[:, s] <= limit) for s in range(len(self.fleet))}
        asked = {shard: rows for shard, rows in asked.items() if len(rows) and shard != self.own}
        answers = self.ask(_nearest, {shard: points[rows] for shard, rows in asked.items()})
        for shard, answer in answers.items():
            merge_into(found, asked[shard], _keyed(shard, answer))
        return *found, remote


def _link(store: Store, shard: int, fleet: Fleet, router: Router | None) -> None:
    """Draft the first estimates of the new rows, and their edges."""
    peers, rows, known = _Peers(store, shard, fleet), store.distinct, store.values
    new = np.arange(len(known), rows.state.live_count)
    limit = np.inf
    if router is not None and len(new) > _PILOTS:
        keys, _, remote = peers.neighbours(
            rows.vectors_at(new[:: len(new) // _PILOTS]), router, limit
        )
        needed = np.take_along_axis(remote, keys >> 32, axis=1)
        limit = float(np.quantile(needed, 1 - _MISSED, method="higher"))
    parts = [new[part] for part in block_slices(len(new), rows.state.vectors.dim)]
    blocks = [_estimated(peers, rows.vectors_at(part), router, limit) for part in parts]
    empty = np.empty(0, np.float32), np.empty(0, np.int32), np.empty(0, np.int64), known[:0]
    first, degrees, targets, weights = map(np.concatenate, zip(empty, *blocks, strict=True))
    columns = targets - (shard << 32) - len(known)
    outside = (columns < 0) | (columns >= len(new))
    halo, inverse = np.unique(targets[outside], return_inverse=True)
    columns[outside] = len(new) + inverse
    starts = np.cumsum(np.pad(degrees, (1, len(halo))))
    graph = sparse.csr_array((weights, columns, starts), shape=(len(starts) - 1,) * 2)
    store.draft = _Draft(np.append(known, first), np.pad(first, (0, len(halo))), graph, halo)


def _estimated(peers: _Peers, points: Floats, router: Router | None, limit: float) -> Any:
    """Per point, its first estimate and its degree; per edge, its target's key and its weight."""
    keys, radii, _ = peers.neighbours(points, router, limit)
    k = int(np.isfinite(radii).sum(axis=1).min())
    if k < 3:  # too few points to span more than a line or a plane
        values = np.full(len(points), max(k, 1), np.float32)
        return values, np.zeros(len(points), np.int32), keys[:0, 0], values[:0]
    met, ids = np.unique(keys[:, :k], return_inverse=True)
    near = Neighbourhood(
        vectors=Vectors(peers.gather(_vectors_at, met)),
        ids=ids.astype(np.int32),
        radii=radii[:, :k],
        queries=points,
    )
    edges = into_weights(near.spanner("hsp"), SMOOTHING_POWER)
    return run_estimator("mle", near), np.diff(edges.indptr), met[edges.indices], edges.data


def _nearest(store: Store, points: Floats) -> Any:
    return store.distinct.neighbours(points, NEIGHBOURS)


def _keyed(shard: int, found: Any) -> tuple[Keys, Floats]:
    places, radii = found
    return places.clip(0).astype(np.int64) + (shard << 32), radii


def _vectors_at(store: Store, places: Any) -> Floats:
    return store.distinct.vectors_at(places)


def _draft_of(store: Store) -> _Draft:
    if store.draft is None:
        raise _Interrupted(_DYING)
    return store.draft


def _values_at(store: Store, places: Any) -> Floats:
    return _draft_of(store).values[places]


def _read_halo(store: Store, shard: int, fleet: Fleet) -> None:
    draft = _draft_of(store)
    values = _Peers(store, shard, fleet).gather(_values_at, draft.halo)
    draft.first[len(draft.first) - len(values) :] = values


def _smooth(store: Store) -> float:
    """Smooth with the halo held still, as rows without edges are. Returns how much that changed."""
    draft = _draft_of(store)
    old = draft.values[len(store.values) :]
    if len(old) == 0:
        return 0
    new = smoothed(draft.first, draft.weights)[: len(old)]
    change = float(np.mean(np.abs(new - old) / new))
    old[:] = new
    return change


def _commit(store: Store) -> None:
    store.keep_values(_draft_of(store).values)
    store.draft = None


def _measured(store: Store, step: int) -> Floats:
    if store.unmeasured():
        raise _Interrupted(_DYING)
    return store.values[::step]
