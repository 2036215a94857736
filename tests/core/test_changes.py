"""Changes in place: churn, mended links, copies, odd norms, upserts, and what a file keeps."""

import threading
import tracemalloc
from collections import deque

import numpy as np
import pytest
from index.scenes import COUNT, IDS, QUERIES, ROWS, built, found, judged, sheet, unit

import sid_index

FACTORY = "IDMap2,Flat"


def drifting(count):
    """Rows that move along the sheet, so that a window leaves its old region behind."""
    direction = sheet(1, 5) - 0.05
    return sheet(count, 4) + np.linspace(0, 8, count, dtype=np.float32)[:, None] * unit(direction)


def assert_links_lead_to_held_rows(index):
    state = index._engine.state
    links = state.graph.links[state.nodes]
    assert np.isin(links[links >= 0], state.nodes).all()
    assert np.isin(state.graph.entries.rows, state.nodes).all()


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_a_sliding_window_keeps_its_recall_and_its_size(metric):
    rows = drifting(4 * COUNT)
    rows *= (
        1 if metric == "l2" else np.linalg.norm(ROWS, axis=1)[np.arange(len(rows)) % COUNT, None]
    )
    index = sid_index.build(rows[:COUNT], FACTORY, metric=metric, ids=np.arange(COUNT), adapt=False)
    size = index.stats()["bytes"]
    for start in range(0, 3 * COUNT, 50):
        index.remove_ids(np.arange(start, start + 50))
        ids = np.arange(start + COUNT, start + COUNT + 50)
        index.add_with_ids(rows[ids], ids)
        if start % 1000 == 950:
            ids = np.arange(start + 50, start + COUNT + 50)
            queries = rows[ids[::10]] + 0.1 * (QUERIES - 0.05)
            assert judged(found(index, queries, 10), queries, rows[ids], ids, metric) >= 0.94
            assert index.stats()["bytes"] < 1.4 * size
            np.testing.assert_array_equal(index.ids, ids)
    index.maintain()
    assert_links_lead_to_held_rows(index)


def test_churn_of_like_rows_needs_no_refit():
    index, rows = built(), sheet(2 * COUNT, 8)
    for start in range(0, len(rows), 100):
        index.upsert(IDS[start % COUNT :][:100], rows[start : start + 100])
        if start % 500 == 0:
            index.maintain()
    assert index.stats()["refits"] == 0
    assert judged(found(index, QUERIES, 10), QUERIES, rows[COUNT:], IDS) >= 0.94


def test_the_few_rows_that_remain_of_a_removed_region_are_found():
    index, region = built(), np.argsort(ROWS[:, 0])[:900]
    index.remove_ids(IDS[np.delete(region, np.s_[::30])])
    index.maintain()
    assert index.stats()["refits"] == 0
    assert_links_lead_to_held_rows(index)
    np.testing.assert_array_equal(index.search(ROWS[region[::30]], 1)[1][:, 0], IDS[region[::30]])


@pytest.mark.parametrize("noise", [0, 1e-5])
def test_copies_are_found_whichever_of_them_are_removed(noise):
    rng, rows = np.random.default_rng(0), np.vstack([ROWS, *[ROWS[:100]] * 5])
    rows += noise * rng.standard_normal(rows.shape, np.float32)
    index, held = sid_index.build(rows, FACTORY, ids=np.arange(len(rows))), dict(enumerate(rows))
    originals = {label: label % COUNT % 100 for label in [*range(100), *range(COUNT, len(rows))]}
    for step in range(12):
        gone = rng.choice(list(originals), 150, replace=False)
        index.remove_ids(gone)
        for label in gone:
            del held[label], originals[label]
        ids, of = 10**6 + 150 * step + np.arange(150), rng.integers(100, size=150)
        new = ROWS[of] + noise * rng.standard_normal(ROWS[of].shape, np.float32)
        for part in np.split(np.arange(150), [1, 2, 3]):
            index.add_with_ids(new[part], ids[part])
        held.update(zip(ids, new, strict=True))
        originals.update(zip(ids, of, strict=True))
        if step % 3 == 2:
            index.maintain()
        labels, vectors = np.array(list(held)), np.array(list(held.values()))
        assert judged(found(index, ROWS[:100], 10), ROWS[:100], vectors, labels) >= 0.95
    assert_links_lead_to_held_rows(index)


@pytest.mark.parametrize("even", [True, False])
def test_rows_of_other_norms_are_found_at_once_without_a_refit(even):
    rows = unit(ROWS) if even else ROWS
    index = sid_index.build(rows, FACTORY, metric="ip", ids=IDS)
    odd = np.vstack([0 * QUERIES[:1], 0.5 * unit(QUERIES[1:3]), 40 * unit(QUERIES[3:6])])
    index.add_with_ids(odd, -2 - np.arange(6))
    index.remove_ids([-7])
    every = np.vstack([rows, odd[:5]]), np.append(IDS, -2 - np.arange(5))
    assert judged(found(index, QUERIES, 2), QUERIES, *every, "ip") >= 0.95
    assert index.stats()["refits"] == 0
    index.add_with_ids(longer := 50 * unit(QUERIES[100:200]), 10**6 + np.arange(100))
    every = np.vstack([every[0], longer]), np.append(every[1], 10**6 + np.arange(100))
    assert judged(found(index, QUERIES, 10), QUERIES, *every, "ip") >= 0.95
    index.maintain()
    assert (index.stats()["refits"], index.stats()["pending"]) == (1, 0)
    assert judged(found(index, QUERIES, 10), QUERIES, *every, "ip") >= 0.94


@pytest.mark.parametrize("factory", ["IDMap2,HNSW16,Flat", "hnswlib"])
def test_a_reader_sees_the_old_vector_or_the_new_one(factory):
    index, done, seen = built(factory), threading.Event(), []
    versions = ROWS[0] + np.float32([[0], [1e-3]])

    def read():
        while not done.is_set():
            labels, costs = found(index, versions[:1], 5)
            seen.append(costs[labels == IDS[0]].tolist())

    reader = threading.Thread(target=read)
    reader.start()
    for turn in range(600):
        index.upsert(IDS[[0, turn + 1]], [versions[turn % 2], ROWS[turn + 1]])
    done.set()
    reader.join()
    assert {len(each) for each in seen} == {1}
    assert {round(each[0] * 1e6) for each in seen} <= {0, 256}


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("held_for", [1, 7, 40, 300])
@pytest.mark.parametrize("hot", [0, 1, 2])
def test_old_versions_that_a_reader_holds_never_hide_the_new_one(hot, held_for, metric):
    index = sid_index.build(ROWS, FACTORY, metric=metric, ids=IDS, adapt=False)
    versions, held = ROWS[hot] + np.float32([[0], [1e-3]]), deque(maxlen=held_for)
    for turn in range(300):
        held.append(index._engine.state)
        index.upsert(IDS[[hot, turn + 3]], [versions[turn % 2], ROWS[turn + 3]])
        assert index.search(versions[:1], 5)[1][0, 0] == IDS[hot]


@pytest.mark.parametrize("where", [None, {"kept": True}])
def test_a_search_that_many_upserts_overtake_still_finds_the_old_vector(where, monkeypatch):
    index = built()
    index.set_attributes(IDS, kept=[True] * COUNT)
    plan, held = index._engine.searcher.plan, index._engine.state  # no version leaves the graph

    def rewrite():
        for _ in range(60):
            index.upsert(IDS[:5], ROWS[:5])

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        rewrite()
        return plan(*arguments, **options)

    rewrite()
    monkeypatch.setattr(index._engine.searcher, "plan", overtaken)
    np.testing.assert_array_equal(index.search(ROWS[:5], 3, where=where)[1][:, 0], IDS[:5])
    assert index._engine.state.arrived == held.arrived + 600


def test_upsert_replaces_all_rows_of_an_id_and_the_last_given_counts():
    index = built()
    index.add_with_ids(QUERIES[:2], [-2, -2], attributes={"a": [1, 1]})
    index.upsert([-2, -3, -3], QUERIES[2:5], attributes={"b": [5, 6, 7]})
    assert index.ntotal == COUNT + 2
    np.testing.assert_array_equal(index.reconstruct_batch([-2, -3]), QUERIES[[2, 4]])
    for where, label in (({"a": 1, "b": 5}, -2), ({"b": 7}, -3)):
        assert index.search(QUERIES[:1], 2, where=where)[1].tolist() == [[label, -1]]
    with pytest.raises(RuntimeError, match="row numbers"):
        built("HNSW16,Flat").upsert([0], QUERIES[:1])


def test_a_held_state_keeps_its_rows_while_their_slots_are_wanted():
    index = built()
    points = index._engine.points()
    for start in range(0, 900, 100):
        index.upsert(IDS[start : start + 100], sheet(100, start))
        index.maintain()
    np.testing.assert_array_equal(points.labels, IDS)
    np.testing.assert_array_equal(points.take(np.arange(COUNT)), ROWS)


@pytest.mark.parametrize("count", [300, COUNT])
def test_a_file_has_no_trace_of_removed_rows_and_gives_the_same_answers(count, tmp_path):
    index, secret = built(count=count), 0x1234_5678_9ABC_DEF
    index.add_with_ids(np.vstack([QUERIES[:1], ROWS[:5]]), [secret, *range(-6, -1)])
    state, gone = index._engine.state, np.arange(5, count, 7)  # a reader still holds this state
    index.remove_ids(np.append(IDS[gone], [secret, *IDS[:5]]))
    index.save(tmp_path / "index")
    data, traces = (tmp_path / "index").read_bytes(), [*ROWS[gone], QUERIES[0], np.int64(secret)]
    traces += [] if state.graph is None else list(state.graph.codes[gone])
    assert not any(trace.tobytes() in data for trace in traces[::4] + traces[len(gone) :][:2])
    assert ROWS[0].tobytes() in data
    for mmap in (False, True):
        loaded = sid_index.load(tmp_path / "index", mmap=mmap)
        np.testing.assert_array_equal(found(loaded, QUERIES, 10), found(index, QUERIES, 10))
        np.testing.assert_array_equal(loaded.structural_id, index.structural_id)


def test_small_changes_allocate_nothing_that_grows_with_the_index():
    count = 60_000
    rows = np.random.default_rng(0).random((count + 400, 4), np.float32)
    index = sid_index.build(rows[:count], "hnswlib", adapt=False, partitions=1)
    index.resize_index(2 * count)

    def change(first):
        for label in range(first, first + 20):
            index.add_items(rows[count + label], count + label)
            index.mark_deleted(label)
            index.knn_query(rows[label], 1)
            index.unmark_deleted(label)
            index.upsert([label], rows[count + label + 200, None])
            index.knn_query(rows[label], 1)

    change(0)
    tracemalloc.start()
    change(20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * count + 100_000
