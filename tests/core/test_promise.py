"""The stated recall, judged by brute force on queries that calibration never saw."""

import copy
import pickle
from functools import cache

import faiss
import numpy as np
import pytest

import sid_index
from sid_index.search.effort import Effort
from sid_index.search.walk import Walk

DIM, COUNT, ASKED = 192, 24_000, 1500


def mixture(count, seed):
    """Three overlapping clouds, of 6, 14 and 28 dimensions."""
    spans, rng = np.random.default_rng(0), np.random.default_rng(seed)
    clouds = [
        rng.standard_normal((count // 3, d)) @ spans.standard_normal((d, DIM)) / np.sqrt(d * DIM)
        + spans.standard_normal(DIM) / 15
        for d in (6, 14, 28)
    ]
    return rng.permutation(np.vstack(clouds)).astype(np.float32)


ROWS, QUERIES = mixture(COUNT, 1), mixture(ASKED, 2)


def true_costs(queries, rows, metric="l2"):
    queries, rows = queries.astype(float), rows.astype(float)
    if metric == "ip":
        return -queries @ rows.T
    queries, rows = queries - rows[0], rows - rows[0]
    return np.square(rows).sum(axis=1) - 2 * queries @ rows.T


def recalls(ids, costs):
    kth = np.partition(costs, ids.shape[1] - 1)[:, ids.shape[1] - 1, None]
    assert (ids >= 0).all() and (np.diff(np.sort(ids)) > 0).all()
    return (np.take_along_axis(costs, ids, 1) <= kth + 1e-9 * np.abs(kth)).mean(axis=1)


def assert_walks_at_target(index, queries, rows, k=10, metric="l2"):
    index.maintain()  # a refit that ended later would start a new probation
    assert recalls(index.search(queries, k)[1], true_costs(queries, rows, metric)).mean() > 0.945
    assert (index.explain(queries, k).reason == "expansion test").mean() > 0.9


@cache
def _saved():
    return pickle.dumps(sid_index.build(ROWS))


def untaught():
    """An index that has answered no query."""
    return pickle.loads(_saved())


@cache
def usual():
    """One that has learnt to trust queries like the rows."""
    (index := untaught()).search(QUERIES, 10)
    return index, true_costs(QUERIES, ROWS)


@pytest.mark.parametrize("target", [0.9, 0.95, 0.99])
@pytest.mark.parametrize("k", [1, 7, 10, 100])
def test_every_partition_gets_the_target(k, target):
    index, costs = usual()
    each = recalls(index.search(QUERIES, k, recall=target)[1], costs)
    partitions = index.partitions[costs.argmin(axis=1)]
    assert each.mean() >= target
    for members in (each[partitions == partition] for partition in range(5)):
        assert members.mean() >= target - 2 * members.std() / np.sqrt(len(members))


def test_hard_partitions_get_more_work_and_the_audit_agrees_with_brute_force():
    index, costs = usual()
    each, explained = recalls(index.search(QUERIES, 10)[1], costs), index.explain(QUERIES)
    assert index.audit(QUERIES).recall == pytest.approx(each.mean(), abs=1e-3)
    assert each.mean() < 0.99
    easy, hard = (explained.estimates[explained.partition == end].mean() for end in (0, 4))
    assert 2 * easy < hard < COUNT / 5


def test_recall_one_is_exact():
    index, costs = usual()
    assert recalls(index.search(QUERIES, 10, recall=1)[1], costs).mean() > 0.9999


def test_real_queries_keep_the_target_with_less_work():
    index, costs = usual()
    tuned = copy.deepcopy(index)
    tuned.calibrate(mixture(3000, 3))
    assert recalls(tuned.search(QUERIES, 10)[1], costs).mean() >= 0.95
    assert tuned.explain(QUERIES).estimates.mean() < index.explain(QUERIES).estimates.mean()


def test_trusted_queries_repeat_exactly_alone_and_after_a_load():
    index = copy.deepcopy(usual()[0])
    first = index.search(QUERIES, 10)[1]
    for each in (index, copy.deepcopy(index)):
        alone = np.concatenate([each.search(query, 10)[1] for query in QUERIES[:, None]])
        np.testing.assert_array_equal(alone, first)


@pytest.mark.parametrize("shaped", [lambda query: query, lambda query: query[None]])
def test_lone_queries_earn_the_quicker_effort(shaped):
    index = untaught()
    careful = index.explain(QUERIES[:100]).estimates.mean()
    for query in QUERIES[:1100]:
        index.search(shaped(query), 10)
    index.maintain()
    assert index.explain(QUERIES[:100]).estimates.mean() < 0.9 * careful


@pytest.mark.parametrize("size", [1, ASKED])
@pytest.mark.parametrize("rows", [2, 3])
def test_a_turn_to_unlike_queries_gets_the_target_and_leaves_no_mark(size, rows):
    index, rng = copy.deepcopy(usual()[0]), np.random.default_rng(4)
    unlike = rng.choice(ROWS, (ASKED, rows)).sum(axis=1) / np.float32(np.sqrt(rows))
    before = index.search(QUERIES, 10)[1]
    batches = np.array_split(unlike, ASKED // size)
    ids = np.concatenate([index.search(batch, 10)[1] for batch in batches])
    assert recalls(ids, true_costs(unlike, ROWS)).mean() > 0.945
    np.testing.assert_array_equal(index.search(QUERIES, 10)[1], before)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1000), (1e-6, 0), (1e6, 0)])
def test_scale_and_offset_do_not_matter(scale, offset):
    rows, queries = (each * scale + offset for each in (ROWS[:9000], QUERIES))
    assert_walks_at_target(sid_index.build(rows, "Flat"), queries, rows)


@pytest.mark.parametrize("factory", ["Flat", "HNSW16,Flat"])
def test_inner_products_with_uneven_norms_before_and_after_growth(factory):
    rows = ROWS * np.random.default_rng(5).uniform(0.3, 1.5, (COUNT, 1)).astype(np.float32)
    index = sid_index.build(rows[:22_000], factory, metric="ip")
    assert_walks_at_target(index, QUERIES, rows[:22_000], 100, "ip")
    index.add(rows[22_000:])
    assert_walks_at_target(index, QUERIES, rows, 10, "ip")


def test_a_few_far_rows_do_not_spoil_the_codes():
    rows = ROWS[:6000].copy()
    rows[[5, 77]] *= 1e6
    assert_walks_at_target(sid_index.build(rows, "Flat"), QUERIES, rows)


def test_zero_rows_and_copies_are_worked_around():
    rows = np.vstack([ROWS[:9000], np.zeros((500, DIM), np.float32), *[ROWS[:100]] * 49])
    index = sid_index.build(rows)
    assert_walks_at_target(index, QUERIES, rows)


def test_a_host_with_few_links_and_islands_is_mended():
    rows, host = ROWS[:12_000], faiss.IndexHNSWFlat(DIM, 4)
    host.add(rows)
    links = faiss.vector_to_array(host.hnsw.neighbors)
    lowest = np.flatnonzero(faiss.vector_to_array(host.hnsw.levels) == 1)
    links[np.isin(links, lowest[::8])] = lowest[1]
    faiss.copy_array_to_vector(links, host.hnsw.neighbors)
    index = sid_index.augment(host)
    assert_walks_at_target(index, QUERIES, rows)


def test_growth_from_empty_then_into_another_region_then_removal():
    index, rows = sid_index.build(ROWS[:0], "IDMap,Flat"), np.vstack([ROWS[:9000], -ROWS[-9000:]])
    for ids in np.array_split(np.arange(len(rows)), 12):
        index.add_with_ids(rows[ids], ids)
        assert (index.search(rows[ids[:50]], 1)[1][:, 0] == ids[:50]).all()
    for queries in (QUERIES, -QUERIES):
        assert_walks_at_target(index, queries, rows)
    index.remove_ids(np.arange(9000, len(rows)))
    assert_walks_at_target(index, QUERIES, rows[:9000])


def test_unlike_queries_teach_links_that_serve_other_such_queries():
    rng, index = np.random.default_rng(6), copy.deepcopy(usual()[0])
    means = rng.choice(ROWS[:300], (6000, 2)).sum(axis=1) / np.float32(np.sqrt(2))
    means += rng.standard_normal(means.shape, np.float32) / 500
    sample, unseen = means[:5400], means[5400:]
    graph, costs = index._engine.state.graph, true_costs(unseen, ROWS)

    def short_walk():
        return recalls(Walk(graph, 10, Effort.fixed(1.05, 0.05)).run(unseen).rows, costs).mean()

    links, before = graph.links.copy(), short_walk()
    index.calibrate(sample)
    assert 1 - short_walk() < 0.8 * (1 - before)
    np.testing.assert_array_equal(graph.links[links >= 0], links[links >= 0])
    assert recalls(index.search(unseen, 10)[1], costs).mean() > 0.945


def test_a_host_whose_graph_is_in_islands_is_walked_and_not_scanned():
    host = faiss.IndexHNSWFlat(DIM, 4)
    host.add(ROWS)
    links, rows = faiss.vector_to_array(host.hnsw.neighbors), np.arange(COUNT)[:, None]
    firsts = faiss.vector_to_array(host.hnsw.offsets)[:-1, None].astype(int)
    links[firsts + np.arange(8)] = rows // 200 * 200 + (rows + np.arange(1, 9) ** 2) % 200
    faiss.copy_array_to_vector(links, host.hnsw.neighbors)
    index = sid_index.augment(host)
    assert recalls(index.search(QUERIES, 10)[1], true_costs(QUERIES, ROWS)).mean() >= 0.95
    assert index.stats()["scans"] < ASKED / 10


@pytest.mark.parametrize("seed", [1, 6])
def test_new_topics_among_trusted_queries_survive_the_codes_error(seed):
    """By product, a stored point's best row wins clearly, and a new topic's does not."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((10, 8)) @ rng.standard_normal((8, 256)) / 8**0.5
    offsets = rng.standard_normal((2000, 16)) @ rng.standard_normal((16, 256)) / 70
    points = (centres[np.arange(2000) % 10] + offsets) * rng.lognormal(0, 0.03, (2000, 1))
    rows = np.float32(points[:600].repeat(30, axis=0) + rng.normal(0, 1e-3, (18_000, 256)))
    index = sid_index.build(rows, "Flat", metric="ip", recall=0.9)
    middle = points.mean(axis=0)
    queries = np.float32(middle + rng.standard_normal((300, 16)) @ (points[:16] - middle) / 4)
    plan = index._engine.searcher.plan(index._engine.state, 1, None, trusted=True)
    assert plan.walks
    assert recalls(plan.run(queries).rows, true_costs(queries, rows, "ip")).mean() >= 0.9


def test_by_product_a_turn_to_shorter_queries_starts_a_new_probation():
    """Their directions show nothing, and yet means of two rows need a deeper walk."""
    lengths = np.random.default_rng(0).lognormal(0, 0.1, (9000, 1)).astype(np.float32)
    index = sid_index.build(ROWS[:9000] * lengths, "Flat", metric="ip")
    index.search(QUERIES, 10)
    assert index._engine.searcher.check.levels.trusts
    for query in QUERIES[:100] * np.float32(0.7):
        index.search(query, 10)
    assert index._engine.searcher.on_probation


def test_a_small_clump_that_is_near_to_everything_does_not_trap_the_walks():
    """As the untrained tokens of a language model are: few, alike and at the centre."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((20_500, 20)) @ rng.standard_normal((20, 256))
    rows, queries = np.split(
        np.float32(points + 2.5 * rng.standard_normal((20_500, 256))), [20_000]
    )
    rows[:60] = 0.1 * rng.standard_normal((60, 256))
    index = sid_index.build(rows, "Flat")
    assert len(index._engine.state.nodes) == len(rows) - 59
    assert recalls(index.search(queries, 10)[1], true_costs(queries, rows)).mean() >= 0.95
