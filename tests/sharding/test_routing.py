"""Regions, routes and structural ID, against brute force and the unsharded estimate."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sharding.rig import exact_costs, local_index, lowest_partition, mixture, recalls

import sid_index
from sid_index.composite.router import NO_NEIGHBOUR_BEYOND, Router, remoteness
from sid_index.core.measuring import NEIGHBOURS
from sid_index.sharding.regions import draw_regions


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    """Shards that are large enough to have graphs."""
    base, queries = mixture(24_000, 128), mixture(1000, 128, seed=1)
    index, fleet = local_index(tmp_path_factory.mktemp("shards"), base, 3)
    assert any(store.engine.state.graph is not None for store in fleet.stores)
    return index, queries, exact_costs(base, queries)


@pytest.mark.parametrize(("k", "recall"), [(10, None), (1, 0.9), (7, 0.8), (10, 0.99), (33, 0.93)])
def test_the_merged_result_keeps_the_recall_in_every_partition(walked, k, recall):
    index, queries, costs = walked
    distances, ids = index.search(queries, k, recall=recall)
    assert lowest_partition(index, costs, ids) >= (recall or 0.95)
    assert distances == pytest.approx(np.take_along_axis(costs, ids, 1), rel=1e-4)
    assert (np.diff(distances, axis=1) >= 0).all()


def test_shards_are_skipped_and_more_are_visited_for_more_recall(walked):
    index, queries, _ = walked
    low, usual, full = (index.shards_visited(queries, recall=r).mean() for r in (0.5, 0.95, 1))
    assert 1 <= low <= usual < 1.6
    assert full == 3


@pytest.mark.parametrize(("k", "recall"), [(10, 1), (1500, None)])
def test_requests_beyond_the_table_are_exact(walked, k, recall):
    index, queries, costs = walked
    assert recalls(costs[:20], index.search(queries[:20], k, recall=recall)[1]).min() == 1


def test_an_audit_agrees_with_brute_force(walked):
    index, queries, costs = walked
    audit = index.audit(queries)
    assert audit.recall == pytest.approx(recalls(costs, index.search(queries, 10)[1]).mean(), 1e-3)
    assert (audit.partitions == index.partitions[costs.argmin(axis=1)]).mean() > 0.999
    assert 0.95 <= index.audit().recall < 1


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("copies", [1, 12])
def test_every_metric_keeps_the_recall_even_among_copies(tmp_path, metric, copies):
    lengths = np.random.default_rng(0).lognormal(0, 0.3, (6000 // copies, 1)).astype("f4")
    base = np.tile(mixture(len(lengths), 16) * lengths, (copies, 1))
    queries = mixture(600, 16, seed=1)
    index, _ = local_index(tmp_path, base, 6, metric)
    costs, (distances, ids) = exact_costs(base, queries, metric), index.search(queries, 10)
    assert recalls(costs, ids).mean() >= 0.95
    expected = np.take_along_axis(costs, ids, 1) * (1 if metric == "l2" else -1)
    assert distances == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_real_queries_of_another_kind_get_routes_of_their_own(tmp_path):
    base = mixture(6000, 16)
    queries = np.random.default_rng(0).normal(size=(1500, 16)).astype("f4")
    index, _ = local_index(tmp_path, base, 8)
    index.calibrate(queries[:750])
    costs = exact_costs(base, queries[750:])
    assert lowest_partition(index, costs, index.search(queries[750:], 10)[1]) >= 0.95


@pytest.mark.parametrize("at_random", [False, True])
def test_structural_id_is_that_of_the_whole_data_at_the_borders_too(tmp_path, at_random):
    base = np.random.default_rng(0).normal(size=(4000, 8)).astype("f4")
    index, fleet = local_index(tmp_path, base, 5, at_random=at_random)
    whole = sid_index.estimate(base, k=NEIGHBOURS)
    apart = np.empty_like(whole)
    for store in fleet.stores:
        apart[store.labels()] = store.engine.state.structural_id
    assert np.abs(index.structural_id / whole - 1).mean() < 0.015 < np.abs(apart / whole - 1).mean()
    assert spearmanr(index.structural_id, whole).statistic > 0.98
    assert np.ptp(np.bincount(index.partitions)) <= 1
    assert (index.shards_visited(base[:50]) == 5).all() == at_random


def test_a_hard_region_gets_fewer_rows_than_an_easy_one():
    rng = np.random.default_rng(0)
    easy, hard = np.pad(rng.random((3000, 4)), ((0, 0), (0, 12))) + 9, rng.random((3000, 16))
    rows = np.vstack([easy, hard]).astype("f4")
    owners = Router.of(*draw_regions(rows, 4, 0), 4, None).from_rows(rows).argmin(axis=1)
    loads, sizes = np.bincount(owners, sid_index.estimate(rows)), np.bincount(owners)
    assert loads.max() < 1.2 * loads.min()
    assert sizes.max() > 2 * sizes.min()


def test_remoteness_bounds_the_distance_to_a_shard_even_far_from_the_origin():
    rng = np.random.default_rng(0)
    centres, rows, queries = (1e4 + rng.random((n, 3), np.float32) for n in (40, 2000, 100))
    router = Router.of(centres, np.arange(40) % 4, 4, None)
    owners = router.from_rows(rows).argmin(axis=1)
    assert (owners == cdist(rows, centres).argmin(axis=1) % 4).mean() > 0.999
    nearest = np.stack([cdist(queries, rows[owners == s]).min(axis=1) for s in range(4)], axis=1)
    gaps = remoteness(router.from_queries(queries), np.ones(100, np.float32))
    assert (gaps <= NO_NEIGHBOUR_BEYOND * nearest + 1e-3).all()


@pytest.mark.parametrize("base", [np.eye(3), np.ones((200, 3)), np.zeros((60, 3))])
@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_tiny_and_degenerate_data_is_searched_exactly(tmp_path, base, metric):
    index, _ = local_index(tmp_path, base.astype("f4"), 3, metric)
    distances, ids = index.search(base[:2], 250)
    assert (np.sort(ids[:, : len(base)]) == np.arange(len(base))).all()
    assert (ids[:, len(base) :] == -1).all() and np.isfinite(distances).all()
    assert index.search(base[:0], 1)[1].shape == (0, 1)
    assert index.audit(base[:2], 1).recall == 1
    assert np.isfinite(index.structural_id).all()
