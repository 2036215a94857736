"""One query a call takes short cuts, which must not show in its answer."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sharding.rig import local_index, mixture

import sid_index
from sid_index.calibration.traffic import LOOK_EVERY
from sid_index.composite import visiting
from sid_index.composite.parts import LocalParts
from sid_index.composite.router import Router

SPREADS = np.where(np.arange(96) < 6, 1, 0.02)


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def alone(index, queries, k, **options):
    answers = [index.search(query[None], k, **options) for query in queries]
    return tuple(map(np.vstack, zip(*answers, strict=True)))


def assert_as_in_a_batch(index, queries, k, **options):
    (distances, ids), batch = (
        alone(index, queries, k, **options),
        index.search(queries, k, **options),
    )
    np.testing.assert_array_equal(ids, batch[1])
    np.testing.assert_allclose(distances, batch[0], rtol=1e-3, atol=1e-4)  # projections round


def flat_in_a_cloud(seed, count):
    """Parts that overlap, and of which the first has an embedding."""
    return np.vstack([noise(seed, count, 6) @ np.eye(6, 96), noise(seed + 1, count, 96) * SPREADS])


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_walks_answer_alone_as_in_a_batch(metric, monkeypatch):
    rows, queries = flat_in_a_cloud(0, 12_000), flat_in_a_cloud(2, 150)
    options = {"metric": metric, "ids": 7 * np.arange(24_000), "index": "Flat", "adapt": False}
    index = sid_index.partitioned(rows, np.arange(24_000) // 12_000, queries=queries, **options)
    assert index.parts[0].embedding is not None
    walk, walks = visiting.walk, []
    monkeypatch.setattr(visiting, "walk", lambda *asked: walks.append(1) or walk(*asked))
    for k, recall in [(1, None), (10, None), (10, 0.8), (10, 1)]:
        assert_as_in_a_batch(index, np.vstack([queries[::3], noise(4, 10, 96)]), k, recall=recall)
    assert len(walks) > 100
    expected = alone(index, queries, 10)[1]
    with ThreadPoolExecutor(3) as pool:
        for ids in pool.map(lambda _: alone(index, queries, 10)[1], range(3)):
            np.testing.assert_array_equal(ids, expected)


def test_shards_answer_alone_as_in_a_batch_across_changes(tmp_path):
    rows = mixture(3100, 16)
    index, _ = local_index(tmp_path, rows[:3000], 6)
    assert_as_in_a_batch(index, rows[3000:], 10)
    index.remove_ids(np.unique(index.search(rows[3000:], 1)[1]))
    index.add_with_ids(rows[3000:3020], np.arange(5000, 5020))
    assert_as_in_a_batch(index, rows[3000:], 10)


@pytest.fixture(scope="module")
def saved():
    rows = noise(0, 3000, 8) + 20 * np.eye(3, 8).repeat(1000, 0)
    return rows, pickle.dumps(sid_index.partitioned(rows, np.arange(3000) // 1000, index="Flat"))


def test_answers_are_writable_though_those_of_the_parts_are_not(saved, monkeypatch):
    index, ask = pickle.loads(saved[1]), LocalParts.ask

    def as_remote(self, job, calls):
        answers = ask(self, job, calls)
        for labels, costs in answers.values():
            labels.flags.writeable = costs.flags.writeable = False
        return answers

    monkeypatch.setattr(LocalParts, "ask", as_remote)
    assert all(each.flags.writeable for each in index.search(saved[0][:1], 10))


def test_lone_queries_of_a_new_kind_lose_the_trust(saved):
    index, queries = pickle.loads(saved[1]), saved[0][::5] + 0.3 * noise(1, 600, 8)
    index.search(queries, 10)
    alone(index, np.random.default_rng(0).permutation(queries)[: 3 * LOOK_EVERY], 10)
    assert index._searcher.calibration.levels.trusts
    for query in 50 * noise(2, LOOK_EVERY, 8):
        index.search(query[None], 10)
    assert not index._searcher.calibration.levels.trusts


@pytest.mark.parametrize("owners", [[0, 1, 1, 2], [0, 0, 2, 2], [0, 0, 1, 1]])
def test_a_part_is_as_far_as_its_nearest_centre_even_if_it_has_none(owners):
    centres, owners, queries = noise(0, 4, 5), np.array(owners), noise(1, 6, 5)
    router, gaps = Router.of(centres, owners, 3, None), queries[:, None] - centres
    to_cells = np.linalg.norm(gaps, axis=2)
    true = np.stack([to_cells[:, owners == at].min(1, initial=np.inf) for at in range(3)], axis=1)
    np.testing.assert_allclose(router.from_queries(queries), true, rtol=1e-5)
    np.testing.assert_allclose(router.from_queries(queries[:1]), true[:1], rtol=1e-5)
