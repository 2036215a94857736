"""Changes, saving and sizes."""

import pickle
import threading

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.stats import spearmanr
from steering.cases import (
    DIM,
    QUERIES,
    ROWS,
    assert_holds,
    assert_same,
    exact_recalls,
    host_of,
    noise,
    steered,
    topics,
)

import sid_index
from sid_index.steering import measuring

LABELS = st.lists(st.sampled_from([*range(12), 2**33, -5]), min_size=1, max_size=4, unique=True)
CHANGES = st.lists(
    st.tuples(st.sampled_from(["add", "upsert", "remove", "save"]), LABELS), max_size=8
)
EMPTY = faiss.index_factory(DIM, "IVF4,Flat")
EMPTY.train(ROWS[:200])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from([[], [0, 1, 2, 3], [9, 4, 4, 1], [2**33, 5]]), CHANGES)
def test_changes_leave_what_a_list_of_rows_would_hold(tmp_path_factory, first, changes):
    host, fresh = faiss.clone_index(EMPTY), iter(ROWS)
    held = [(label, next(fresh)) for label in first]
    host.add_with_ids(ROWS[: len(first)], np.array(first, np.int64))
    index = steered(host)
    for kind, labels in changes:
        rows, ids = np.array([next(fresh) for _ in labels]), np.array(labels)
        if kind == "save":
            index.save(path := tmp_path_factory.getbasetemp() / "changed")
            index = sid_index.load(path, mmap=len(labels) % 2 == 0)
            continue
        if kind != "add":
            held = [(label, row) for label, row in held if label not in labels]
        if kind == "remove":
            index.remove_ids(ids)
        else:
            index.upsert(ids, rows) if kind == "upsert" else index.add_with_ids(rows, ids)
            held += zip(labels, rows, strict=True)

    held.sort(key=lambda each: np.square(each[1] - QUERIES[0]).sum())
    expected = [label for label, _ in held] + [-1] * (40 - len(held))
    plain = index.to_host()
    plain.nprobe = 4
    assert index.search(QUERIES[:1], 40)[1][0].tolist() == expected
    assert plain.search(QUERIES[:1], 40)[1][0].tolist() == expected
    for label in set(index.ids.tolist()):
        assert any((index.reconstruct(label) == row).all() for own, row in held if own == label)


def test_a_reader_sees_each_upsert_whole_while_a_refit_runs():
    index = sid_index.augment(host_of("IVF32,SQ8"))
    spot, done, seen = QUERIES[:1], threading.Event(), []
    index.upsert([5], spot)

    def read():
        while not done.is_set():
            seen.append(index.search(spot, 3)[1][0].tolist())

    reader, more = threading.Thread(target=read), topics(1500, 5)[0]
    reader.start()
    try:
        for step in range(30):
            index.upsert([5], spot + np.float32(1e-3 * step))
            index.add_with_ids(more[50 * step :][:50], len(ROWS) + 50 * step + np.arange(50))
    finally:
        done.set()
        reader.join()
    index.maintain()

    assert seen and all(ids[0] == 5 and ids.count(5) == 1 and -1 not in ids for ids in seen)
    assert (index.stats()["refits"], index.ntotal) == (1, len(ROWS) + len(more))
    rows = index.reconstruct_n(0, index.ntotal)
    assert_holds(exact_recalls(rows, QUERIES, index.search(QUERIES, 10)[1]))


def test_an_add_that_is_cut_short_leaves_no_trace(monkeypatch):
    index = steered(host_of("IVF8,SQ8", ROWS[:500]))
    before = index.search(QUERIES, 5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):

        def interrupt(*_):
            raise KeyboardInterrupt

        patch.setattr("sid_index.steering.labels.RowLabels.followed_by", interrupt)
        index.add(QUERIES)

    assert_same(index.search(QUERIES, 5), before)
    index.add(ROWS[600:601])
    assert (index.search(ROWS[600:601], 1)[1], index.to_host().ntotal) == (500, 501)


def test_a_removed_vector_does_not_reach_the_file(tmp_path):
    index = steered(host_of("IVF8,Flat", ROWS[:500]))
    index.remove_ids(np.array([3]))
    index.save(tmp_path / "index")
    saved = (tmp_path / "index").read_bytes()
    assert ROWS[4].tobytes() in saved and ROWS[3].tobytes() not in saved


def test_the_file_is_little_larger_than_the_hosts(tmp_path):
    rows = noise(24_000, 32)
    host = host_of("IVF16,SQ8", rows)
    index = sid_index.augment(host)
    index.save(tmp_path / "index")

    size = len(faiss.serialize_index(host))
    assert max((tmp_path / "index").stat().st_size, index.stats()["bytes"]) < 1.06 * size
    queries = noise(50, 32, seed=1)
    assert_same(
        sid_index.load(tmp_path / "index", mmap=True).search(queries, 10), index.search(queries, 10)
    )


@pytest.mark.parametrize("measured", [10_000, 1500])
def test_structural_id_by_regions_agrees_with_that_of_all_rows(measured, monkeypatch):
    monkeypatch.setattr(measuring, "_REGION_ROWS", 1000)
    monkeypatch.setattr(measuring, "MOST_MEASURED", measured)
    widths = np.repeat([2, 5, 9, 14], 750)
    rows = (
        noise(3000, DIM) * (np.arange(DIM) < widths[:, None]) + 3 * noise(15, DIM, seed=1)[widths]
    )
    index = steered(host_of("IVF32,Flat", rows))

    assert spearmanr(index.structural_id, sid_index.estimate(rows)).statistic > 0.9
    assert np.bincount(index.partitions).tolist() == pytest.approx([600] * 5, abs=30)


def test_bad_queries_are_refused_and_odd_ones_answered():
    index = steered(host_of("IVF32,PQ8x4fs", metric=faiss.METRIC_INNER_PRODUCT))
    with pytest.raises(ValueError, match="NaN"):
        index.search(np.full((1, DIM), np.nan, np.float32), 5)
    assert index.search(QUERIES[:0], 5)[1].shape == (0, 5)
    assert (index.search(np.vstack([1e6 * QUERIES[0], 1e-6 * QUERIES[0]]), 5)[1] >= 0).all()
    assert (index.search(np.zeros((1, DIM), np.float32), 5)[1] >= 0).all()
    assert_array_equal(np.sort(index.search(QUERIES[:1], 2500)[1][0])[100:], np.arange(2400))


def test_the_report_is_made_on_the_host_engine():
    report = steered(host_of("IVF32,PQ8x4fs")).report(QUERIES)
    assert "IndexIVFPQFastScan" in str(report)


@pytest.mark.parametrize("factory", ["IVF32,SQ8", "IDMap,HNSW8,SQ8"])
def test_an_empty_host_is_calibrated_once_it_has_grown_and_can_be_emptied_again(factory):
    host = faiss.index_factory(DIM, factory)
    host.train(ROWS)
    index = steered(host)
    assert (index.search(QUERIES[:2], 3)[1] == -1).all()

    index.add_with_ids(ROWS, np.arange(len(ROWS)))
    assert "first round" in index.explain(QUERIES).reason
    rows = index.reconstruct_n(0, len(ROWS))
    assert_holds(exact_recalls(rows, QUERIES, index.search(QUERIES, 10)[1]))
    index.reset()
    assert (pickle.loads(pickle.dumps(index)).search(QUERIES[:2], 3)[1] == -1).all()
