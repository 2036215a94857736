"""The stated recall holds on the inputs that fool a calibration on stored points."""

import pickle

import faiss
import numpy as np
import pytest
from steering.cases import (
    QUERIES,
    QUERY_TOPICS,
    ROWS,
    TOPICS,
    alone,
    assert_holds,
    assert_same,
    exact_recalls,
    host_of,
    host_recalls,
    noise,
    steered,
    topics,
)


def near_copies():
    basis = noise(6, 32)
    rows = (noise(2000, 6, seed=1) @ basis).repeat(3, 0) + 1e-3 * noise(6000, 32, seed=2)
    return rows, noise(400, 6, seed=3) @ basis


def new_topics():
    rows = noise(200, 32).repeat(30, 0) + 0.1 * noise(6000, 32, seed=1)
    return rows, noise(400, 32, seed=2)


def noisy_queries():
    centres = noise(200, 32)
    rows = centres.repeat(30, 0) + 0.01 * noise(6000, 32, seed=1)
    return rows, centres.repeat(2, 0) + 0.05 * noise(400, 32, seed=2)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("case", [near_copies, new_topics, noisy_queries])
def test_every_query_is_safe_without_the_live_check(case, given):
    rows, queries = case()
    host = host_of("IVF48,PQ16x4fs", rows)
    index = steered(host, vectors=rows if given else None)
    for k in (1, 10):
        ids = index.search(queries, k)[1]
        assert_holds(
            exact_recalls(rows, queries, ids) if given else host_recalls(host, queries, ids)
        )


def test_short_residual_codes_hold_the_recall_of_real_queries():
    """Their decoded rows hug the centroids, and need far fewer lists than real queries."""
    spectrum = np.geomspace(1, 0.2, 64, dtype=np.float32)
    rows, queries = noise(6000, 64) * spectrum, noise(500, 64, seed=1) * spectrum
    host = host_of("IVF64,PQ4x5np", rows)
    assert_holds(host_recalls(host, queries, steered(host).search(queries, 10)[1]))


def test_every_partition_holds_with_fewer_lists_than_one_setting_needs():
    (rows, _), (queries, _) = topics(12_000, 3), topics(1500, 4)
    host = host_of("IVF64,Flat", rows)
    index = steered(host)
    recalls = exact_recalls(rows, queries, index.search(queries, 10)[1])
    nearest = faiss.knn(queries, rows, 1)[1][:, 0]

    for partition in range(5):
        assert_holds(recalls[index.partitions[nearest] == partition])
    assert index.audit(queries).recall == pytest.approx(recalls.mean(), abs=1e-3)
    host.nprobe = int(np.ceil(index.explain(queries).estimates.mean() / len(rows) * 64))
    assert exact_recalls(rows, queries, host.search(queries, 10)[1]).mean() < recalls.mean()


def test_filters_and_removals_that_exclude_the_querys_topic():
    index = steered(host_of("IVF32,PQ8x4fs"), vectors=ROWS)
    index.set_attributes(np.arange(len(ROWS)), topic=TOPICS)
    kept, queries = np.flatnonzero(TOPICS < 14), QUERIES[QUERY_TOPICS >= 14]
    selector = faiss.SearchParameters(sel=faiss.IDSelectorBatch(kept))

    for only in ({"params": selector}, {"where": {"topic": {"$lt": 14}}}):
        found = index.search(queries, 10, **only)
        assert_holds(exact_recalls(ROWS, queries, found[1], kept))
        assert_same(alone(index, queries, 10, **only), found)
    index.remove_ids(np.flatnonzero(TOPICS >= 17))
    for each in (index, pickle.loads(pickle.dumps(index))):
        ids = each.search(queries, 10)[1]
        assert_holds(exact_recalls(ROWS, queries, ids, np.flatnonzero(TOPICS < 17)))


@pytest.mark.parametrize("factory", ["IVF32,SQ8", "IVF32,PQ8x4fsr"])
def test_the_live_check_measures_the_recall_that_queries_get(factory):
    host = host_of(factory)
    index = steered(host, recall=0.8, adapt=True)
    recalls = host_recalls(host, QUERIES, alone(index, QUERIES, 10)[1])
    index.maintain()

    assert index.stats()["recall"] == pytest.approx(recalls.mean(), abs=0.04)
    assert index.stats()["raises"] == 0


def test_real_queries_raise_an_effort_that_falls_short_and_it_is_saved():
    host = host_of("IVF32,SQ8")
    index = steered(host)
    table = index._engine.state.fit.table
    table.rounds[:, :-3] = table.rounds[:, 1:2]  # all but the highest recalls get a low effort
    assert host_recalls(host, QUERIES, index.search(QUERIES, 10)[1]).mean() < 0.93

    index.calibrate(topics(500, 7)[0])
    assert_holds(
        host_recalls(host, QUERIES, pickle.loads(pickle.dumps(index)).search(QUERIES, 10)[1])
    )
