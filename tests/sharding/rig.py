"""Data, a brute-force oracle, and shards that run in this process, where Ray adds only time."""

from contextlib import ExitStack

import numpy as np

from sid_index.composite.router import Router, as_points
from sid_index.core.fitting import fit
from sid_index.core.state import Settings
from sid_index.hosts.making import make_host
from sid_index.hosts.reading import codec_for, read_host
from sid_index.search.vectors import Vectors
from sid_index.sharding import layout
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.index import ShardedIndex
from sid_index.sharding.layout import ShardMap
from sid_index.sharding.regions import draw_regions
from sid_index.sharding.store import Store


def mixture(count, dim, seed=0):
    """Overlapping flats of several dimensions. Every seed draws from the same ones."""
    shape, rng = np.random.default_rng(99), np.random.default_rng(seed)
    rows, kinds = np.empty((count, dim), np.float32), rng.integers(5, size=count)
    for kind, rank in enumerate((3, 5, 8, 11, 14)):
        basis, centre = shape.normal(size=(rank, dim)) / rank**0.5, shape.normal(size=dim)
        rows[kinds == kind] = rng.normal(size=((kinds == kind).sum(), rank)) @ basis + centre
    return rows


def exact_costs(base, queries, metric="l2"):
    base, queries = np.float64(base), np.float64(queries)
    if metric == "cosine":
        base, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (base, queries))
    if metric != "l2":
        return -queries @ base.T
    return (queries**2).sum(1)[:, None] - 2 * queries @ base.T + (base**2).sum(1)


def recalls(costs, found):
    """Per query, from all exact costs and the rows that were found. Ties are hits."""
    k = found.shape[1]
    assert (found >= 0).all() and (np.diff(np.sort(found), axis=1) > 0).all()
    bound = np.partition(costs, k - 1, axis=1)[:, k - 1 : k]
    return (np.take_along_axis(costs, found, 1) <= bound + 1e-6 * np.abs(bound)).mean(axis=1)


def lowest_partition(index, costs, found):
    """The least mean recall of a partition, plus two standard errors of this measurement."""
    by_query, partitions = recalls(costs, found), index.partitions[costs.argmin(axis=1)]
    groups = [by_query[partitions == each] for each in np.unique(partitions)]
    return min(group.mean() + 2 * group.std() / len(group) ** 0.5 for group in groups)


class LocalFleet(Fleet):
    def __init__(self, folder, shards):
        self.folder, self.tickets = folder, [None] * shards
        self.stores = [Store(folder / str(shard)) for shard in range(shards)]

    def restart(self, shard):
        self.stores[shard] = Store(self.folder / str(shard))

    def ask(self, job, calls):
        for shard in calls:
            self.stores[shard].recover(self.tickets[shard])
        return {shard: job(self.stores[shard], *arguments) for shard, arguments in calls.items()}


def local_index(folder, base, shards, metric="l2", at_random=False, adapt=False, recall=0.95):
    blueprint = read_host(make_host(base[:0], "IDMap2,Flat", metric)).blueprint
    rows, settings = codec_for(blueprint).to_stored(base), Settings(metric, recall, adapt=adapt)
    router, owners = None, np.arange(len(rows)) % shards
    if not at_random:
        radius = None if metric == "l2" else float(np.linalg.norm(rows, axis=1).max())
        router = Router.of(*draw_regions(as_points(rows[:6000], radius), shards, 0), shards, radius)
        owners = router.from_rows(rows).argmin(axis=1)
    fleet, calls = LocalFleet(folder, shards), {}
    for shard in range(shards):
        own = np.flatnonzero(owners == shard)
        state = fit(settings, Vectors.copy_of(rows[own]), own, np.zeros(len(own), np.uint8))
        calls[shard] = state, blueprint
    fleet.fill(Store.create, calls)
    plan = ShardMap(settings, blueprint, router, len(rows), np.zeros(shards, np.int64))
    return ShardedIndex(fleet, plan, None, ExitStack()), fleet


def local_load(saved, folder):
    plan, calibration, generation = layout.read(saved)
    folder.mkdir()
    fleet = LocalFleet(folder, len(plan.allowances))
    fleet.fill(Store.restore, {at: (generation / str(at), True) for at in range(len(fleet))})
    return ShardedIndex(fleet, plan, calibration, ExitStack())
