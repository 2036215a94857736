"""The stated recall on hard inputs, from the first query on, on shards and on local parts alike."""

import pickle

import numpy as np
import pytest
from sharding.rig import exact_costs, local_index, local_load, mixture, recalls

import sid_index
from sid_index.composite import routes


def noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def near_copies():
    basis = noise(0, 8, 48)
    rows = (noise(1, 1000, 8) @ basis).repeat(6, 0) + 1e-3 * noise(2, 6000, 48)
    return rows, {"alike": noise(3, 400, 8) @ basis}


def tight_clusters():
    centres = noise(0, 200, 32)
    queries = {
        "noisier": np.tile(centres, (2, 1)) + 0.3 * noise(2, 400, 32),
        "new topics": noise(3, 400, 32),
    }
    return centres.repeat(30, 0) + 0.01 * noise(1, 6000, 32), queries


def flats():
    rows = mixture(6000, 24)
    return rows, {"means of two rows": (rows[:400] + rows[400:800]) / 2}


@pytest.fixture(params=["sharded", "partitioned"])
def made(request, tmp_path):
    """Gives a function that loads the index anew."""

    def make(rows):
        if request.param == "partitioned":
            saved = pickle.dumps(sid_index.partitioned(rows, rows[:, :6].argmax(1), index="Flat"))
            return lambda: pickle.loads(saved)
        local_index(tmp_path, rows, 6, adapt=True)[0].save(tmp_path / "saved")
        names = iter(range(100, 200))
        return lambda: local_load(tmp_path / "saved", tmp_path / str(next(names)))

    return make


@pytest.mark.parametrize("data", [near_copies, tight_clusters, flats])
def test_the_first_queries_after_a_load_keep_the_recall(made, data):
    rows, kinds = data()
    load = made(rows)
    for kind, queries in kinds.items():
        costs = exact_costs(rows, queries)
        for k in (1, 10):
            index = load()
            alone = np.vstack([index.search(query[None], k)[1] for query in queries[:100]])
            assert recalls(costs[:100], alone).mean() >= 0.93, (kind, k)
            assert recalls(costs, load().search(queries, k)[1]).mean() >= 0.95, (kind, k)


def test_a_query_whose_topic_was_removed_is_safe_among_trusted_ones(tmp_path):
    centres, topics = noise(0, 60, 32), np.arange(6000) % 60
    rows = centres[topics] + 0.2 * noise(1, 6000, 32)
    index, _ = local_index(tmp_path, rows, 6)
    index.calibrate(centres[topics[:600]] + 0.2 * noise(2, 600, 32))
    gone = index.search(centres[:1], 100)[1][0]
    before = index._searcher.calibration
    index.remove_ids(gone)
    assert before.levels.trusts and index._searcher.calibration.routes is before.routes
    kept, queries = index.ids, centres[0] + 0.2 * noise(3, 100, 32)
    found = np.searchsorted(kept, index.search(queries, 10)[1])
    assert recalls(exact_costs(rows[kept], queries), found).mean() >= 0.95


def test_walks_in_farther_shards_keep_the_recall_once_a_query_s_topic_is_gone(tmp_path):
    centres, topics = noise(0, 30, 32), np.arange(30_000) % 30
    rows, kept = centres[topics] + 0.35 * noise(1, 30_000, 32), np.flatnonzero(topics < 24)
    index, fleet = local_index(tmp_path, rows, 3)
    index.remove_ids(np.flatnonzero(topics >= 24))
    assert any(store.engine.state.graph is not None for store in fleet.stores)
    queries = centres[24 + topics[:300] % 6] + 0.35 * noise(2, 300, 32)
    found = np.searchsorted(kept, index.search(queries, 10)[1])
    assert recalls(exact_costs(rows[kept], queries), found).mean() >= 0.95


def test_a_long_new_row_is_found_from_every_region(tmp_path):
    rows = mixture(3000, 16)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    index, _ = local_index(tmp_path, rows, 6, "ip")
    index.add(long := 50 * rows[:1])
    costs = exact_costs(np.vstack([rows, long]), rows[:500], "ip")
    assert recalls(costs, index.search(rows[:500], 1)[1]).mean() >= 0.95


@pytest.fixture
def careless(monkeypatch):
    """Routes that are fitted for far less than they say, which only real queries can show."""
    cheapest = routes._Choices.cheapest
    monkeypatch.setattr(
        routes._Choices, "cheapest", lambda self, asked, groups: cheapest(self, asked**20, groups)
    )


def test_the_live_check_raises_the_effort_and_that_lasts(tmp_path, careless):
    rows, queries = noise(0, 3000, 16), noise(1, 3000, 16)
    index, _ = local_index(tmp_path, rows, 6, adapt=True)
    costs, found = exact_costs(rows, queries), []
    assert index.stats()["recall"] is None
    for batch in np.split(queries, 30):
        found.append(index.search(batch, 10)[1])
        index.maintain()
    by_query, stats = recalls(costs, np.vstack(found)), index.stats()
    assert by_query[:100].mean() < 0.9 < 0.94 < by_query[-500:].mean()
    assert stats["raises"] > 0 and (stats["queries"], stats["rows"]) == (3000, 3000)
    assert stats["recall"] == pytest.approx(by_query.mean(), abs=0.02)
    index.save(tmp_path / "saved")
    loaded = local_load(tmp_path / "saved", tmp_path / "work")
    loaded.calibrate()
    assert recalls(costs[:200], loaded.search(queries[:200], 10)[1]).mean() > 0.94


def test_a_sample_sets_the_effort_and_is_not_saved(careless):
    rows, queries = noise(0, 3000, 16), noise(1, 1000, 16)
    options = {"split": rows[:, :6].argmax(1), "index": "Flat", "adapt": False}
    saved = pickle.dumps(sid_index.partitioned(rows, queries=queries[:600], **options))
    assert not any(query.tobytes() in saved for query in queries[:600])
    costs, plain = exact_costs(rows, queries[600:]), sid_index.partitioned(rows, **options)
    tuned, untuned = (each.search(queries[600:], 10)[1] for each in (pickle.loads(saved), plain))
    assert recalls(costs, untuned).mean() < 0.9 < 0.94 < recalls(costs, tuned).mean()
    plain.maintain()
    assert plain.stats()["checks"] == 0


def test_a_near_copy_takes_the_structural_id_of_its_group(tmp_path):
    rows, _ = near_copies()
    values = local_index(tmp_path, rows, 3)[0].structural_id
    assert np.median(values) == pytest.approx(np.median(sid_index.estimate(rows[::6])), rel=0.15)
