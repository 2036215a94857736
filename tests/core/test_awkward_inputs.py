"""Inputs on which recall that is predicted from stored points fails, judged by brute force."""

import pickle
import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np
import pytest
from core.test_promise import recalls, true_costs

import sid_index


def noise_from(seed):
    rng = np.random.default_rng(seed)
    return rng, lambda *shape: rng.standard_normal(shape, dtype=np.float32)


def alone(index, queries, k, **options):
    return np.vstack([index.search(query, k, **options)[1] for query in queries[:, None]])


def assert_holds(ids, queries, rows, kept=None):
    costs = true_costs(queries, rows)
    if kept is not None:
        costs[:, np.setdiff1d(np.arange(len(rows)), kept)] = np.inf
        assert np.isin(ids, kept).all()
    each = recalls(ids, costs)
    assert each.mean() >= 0.95 - 2 * each.std() / np.sqrt(len(each))


def walked_share(index, queries, k=10):
    return (index.explain(queries, k).reason == "expansion test").mean()


@pytest.mark.parametrize(("copies", "blur"), [(2, 1e-3), (12, 1e-3), (3, 0.6)])
def test_near_copies(copies, blur):
    _, noise = noise_from(0)
    basis = noise(8, 64)
    items = noise(24_000 // copies, 8) @ basis
    rows, queries = items.repeat(copies, 0) + blur * noise(24_000, 64), noise(600, 8) @ basis
    index = sid_index.build(rows)
    for k in (1, 10):
        assert_holds(
            alone(pickle.loads(pickle.dumps(index)), queries[:200], k), queries[:200], rows
        )
        assert_holds(index.search(queries, k)[1], queries, rows)
    if blur < 0.01:
        assert walked_share(index, queries) > 0.9
        expected = np.median(sid_index.estimate(items))
        assert np.median(index.structural_id) == pytest.approx(expected, rel=0.05)
        assert index.audit(k=1).recall < 1  # a stand-in must not find its own copy


def test_calibration_on_real_queries_lasts_through_save_load_and_refit():
    _, noise = noise_from(1)
    basis = noise(8, 64)
    rows = (noise(12_000, 8) @ basis).repeat(2, 0) + 1e-3 * noise(24_000, 64)
    queries, sample = noise(600, 8) @ basis, noise(1000, 8) @ basis
    saved = pickle.dumps(sid_index.build(rows, queries=sample))
    assert sample[0].tobytes() not in saved
    index = pickle.loads(saved)
    index.remove_ids(np.arange(14_000, 24_000))
    index.maintain()
    assert index.stats()["refits"] == 1
    assert_holds(index.search(queries, 1)[1], queries, rows[:14_000])


@pytest.mark.parametrize("topics", [100, 1000])  # too large to pass for near copies, and not
def test_a_tenth_of_the_queries_on_new_topics(topics):
    rng, noise = noise_from(2)
    centres = noise(topics, 64)
    rows, usual, queries = (
        centres[rng.integers(topics, size=n)] + 0.1 * noise(n, 64) for n in (40_000, 1100, 1500)
    )
    queries[::10] = noise(150, 64)
    index = sid_index.build(rows)
    fresh = pickle.dumps(index)
    index.search(usual, 10)
    for saved in (fresh, pickle.dumps(index)):
        ids = alone(pickle.loads(saved), queries, 10)
        assert_holds(ids, queries, rows)
        assert_holds(ids[::10], queries[::10], rows)
        assert_holds(alone(pickle.loads(saved), queries[:200:10], 10), queries[:200:10], rows)


@pytest.mark.parametrize("topics", [100, 1000])
def test_tight_clusters_and_noisier_queries(topics):
    rng, noise = noise_from(3)
    centres = noise(topics, 64)
    rows = centres[rng.integers(topics, size=30_000)] + 0.01 * noise(30_000, 64)
    queries = centres[rng.integers(topics, size=1000)] + 0.05 * noise(1000, 64)
    assert_holds(sid_index.build(rows).search(queries, 10)[1], queries, rows)


def test_towns_in_a_plane_are_walked():
    rng, noise = noise_from(4)
    points = noise(50, 2)[rng.integers(50, size=41_000)] + noise(41_000, 2) / 200
    queries, rows = np.split(points, [1000])
    index = sid_index.build(rows)
    assert_holds(index.search(queries, 10)[1], queries, rows)
    assert np.median(index.explain(queries).estimates) < 400


def test_the_query_s_own_topic_is_filtered_out_or_removed():
    rng, noise = noise_from(5)
    centres, topics = noise(30, 32), rng.integers(30, size=30_000)
    rows, kept = centres[topics] + 0.35 * noise(30_000, 32), np.flatnonzero(topics < 24)
    queries = centres[rng.integers(24, 30, 600)] + 0.35 * noise(600, 32)
    index = sid_index.build(rows, "IDMap2,HNSW16", ids=np.arange(30_000), adapt=False)
    only = faiss.SearchParameters(sel=faiss.IDSelectorBatch(kept))
    together = index.search(queries, 10, params=only)[1]
    assert_holds(together, queries, rows, kept)
    np.testing.assert_array_equal(alone(index, queries, 10, params=only), together)
    index.remove_ids(np.flatnonzero(topics >= 24))
    assert_holds(index.search(queries, 10)[1], queries, rows, kept)


def test_a_few_random_mixtures():
    script = Path(__file__).parents[2] / "bench" / "mixtures.py"
    command = [sys.executable, script, "--draws", "4", "--first", "1000", "--rows", "24000"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
