"""What sample queries truly have in each shard, and how much of it a shard's search finds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.calibration.sampling import without_own
from sid_index.core.planning import Plan
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.store import Store

# The recalls that a shard can be asked for. They are mere settings here: what counts is measured.
LEVELS = (0.5, 0.7, 0.8, 0.9, 0.94, 0.96, 0.97, 0.98, 0.99, 0.995, 0.998, 1.0)


@dataclass(frozen=True, eq=False)
class Truth:
    """The exact answers of every shard."""

    queries: Floats
    costs: Floats  # (m, shards, k)
    own_rows: NDArray[np.int32]  # (m, shards) the row that a stored query must not find, or -1
    dimensions: Floats  # (m,) the structural ID of the nearest neighbour

    @classmethod
    def of(cls, fleet: Fleet, queries: Floats, stored: NDArray[np.bool_], k: int) -> "Truth":
        """Queries that are `stored` rows find neither themselves nor their copies."""
        answers = zip(*fleet.ask_all(_exact, queries, stored, k), strict=True)
        costs, own_rows, dimensions = (np.stack(each, axis=1) for each in answers)
        nearest = costs[:, :, 0].argmin(axis=1)
        return cls(queries, costs, own_rows, dimensions[np.arange(len(queries)), nearest])

    def merged(self, k: int) -> Floats:
        """The k least costs (m, k) in the whole index."""
        return np.sort(self.costs[:, :, :k].reshape(len(self.costs), -1), axis=1)[:, :k]

    def probed(
        self, fleet: Fleet, k: int, ceilings: Floats
    ) -> tuple[NDArray[np.int16], NDArray[np.float64]]:
        """The true neighbours found (m, shards, levels), and the time of a visit at each level."""
        bounds = self.merged(k)[:, -1:]
        held = (self.costs[:, :, :k] <= bounds[:, None]).sum(axis=2)
        asked = dict(enumerate(map(np.flatnonzero, held.T)))
        calls = {
            shard: (
                self.queries[rows],
                self.own_rows[rows, shard],
                ceilings[rows, shard],
                bounds[rows],
                held[rows, shard],
                k,
            )
            for shard, rows in asked.items()
        }
        hits, times = np.zeros((*held.shape, len(LEVELS)), np.int16), np.zeros(len(LEVELS))
        for shard, (found, time) in fleet.ask(_hits_by_level, calls).items():
            hits[asked[shard], shard] = found
            times += time / len(fleet)
        return hits, times


def stored_sample(fleet: Fleet, count: int, rng: np.random.Generator) -> Floats:
    """Distinct stored rows, from all the shards alike and in random order."""
    sizes = np.array(fleet.ask_all(_distinct_count))
    shares = rng.multinomial(count, sizes / sizes.sum()) if count < sizes.sum() else sizes
    calls = dict(enumerate(zip(np.minimum(shares, sizes), rng.spawn(len(fleet)), strict=True)))
    return rng.permutation(np.concatenate(list(fleet.ask(_sample, calls).values())))


def _distinct_count(store: Store) -> int:
    return len(store.distinct.representatives)


def _sample(store: Store, count: int, rng: np.random.Generator) -> Floats:
    rows = store.distinct
    return rows.state.vectors.take(rng.choice(rows.representatives, count, replace=False))


def _exact(store: Store, queries: Floats, stored: NDArray[np.bool_], k: int) -> Any:
    distinct, state = store.distinct, store.distinct.state
    by_product = state.settings.metric != "l2"
    found = Scanner(state.vectors, distinct.representatives, by_product).search(queries, k + 1)
    own_costs = -np.vecdot(queries, queries) * by_product
    own_rows = np.where(stored, _equal_rows(state.vectors, queries, found, own_costs), -1)
    rows, costs = without_own(found, own_rows)
    copies = np.where(rows < 0, k, distinct.copies[rows])
    repeats = np.diff(copies.cumsum(axis=1).clip(max=k), axis=1, prepend=0)
    # Rows that a restart left unmeasured fall back on the shard's own estimate.
    values = np.concatenate(
        [store.values, state.structural_id[state.live_in_order[len(store.values) :]]]
    )
    dimensions = np.append(values, np.float32(0))[distinct.places[rows[:, 0]]]
    return np.repeat(costs, repeats.ravel()).reshape(-1, k), own_rows.astype(np.int32), dimensions


def _equal_rows(vectors: Vectors, queries: Floats, found: Any, own_costs: Floats) -> NDArray[Any]:
    """The row among those found that equals each query, or -1."""
    rows, costs = found
    likeliest = rows[np.arange(len(rows)), np.abs(costs - own_costs[:, None]).argmin(axis=1)]
    real = np.flatnonzero(likeliest >= 0)
    likeliest[real[(vectors.take(likeliest[real]) != queries[real]).any(axis=1)]] = -1
    return likeliest


def _hits_by_level(
    store: Store,
    queries: Floats,
    own_rows: Any,
    ceilings: Floats,
    bounds: Floats,
    held: Any,
    k: int,
) -> Any:
    """A query that has found all that the shard holds for it is not run at the higher levels."""
    state = store.core.settled()
    hits = np.repeat(held[:, None], len(LEVELS), axis=1).astype(np.int16)
    times = np.full(len(LEVELS), scan_cost(state.live_count, state.vectors.dim, k))
    short = np.arange(len(queries))
    for level, recall in enumerate(LEVELS):
        plan = Plan(state, k, (recall, recall))
        if not (plan.walks and state.graph):
            break
        times[level] = walk_cost(state.graph, plan.work)
        costs = plan.run(queries[short], own_rows[short], ceilings[short]).costs
        hits[short, level] = np.minimum((costs <= bounds[short]).sum(axis=1), held[short])
        short = short[hits[short, level] < held[short]]
    return hits, times
