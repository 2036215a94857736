"""Every kind of host keeps the recall, survives changes and a save, and comes back as it was."""

import pickle

import faiss
import hnswlib
import numpy as np
import pytest
from hosts.samples import can_make
from numpy.testing import assert_allclose, assert_array_equal
from steering.cases import (
    DIM,
    QUERIES,
    ROWS,
    alone,
    assert_holds,
    assert_same,
    exact_recalls,
    exhaustive,
    host_of,
    host_recalls,
    steered,
)

import sid_index
from sid_index.engines.registry import name_of

IP, L2 = faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2
NEW = QUERIES[:40] * np.float32(1.01)


def assert_survives_changes(index, queries=QUERIES, new=NEW):
    count = index.ntotal
    index.add(new)
    exact = index.search(queries[:60], 5, recall=1)
    assert (exact[1] >= count).any()
    odd = faiss.SearchParameters(sel=faiss.IDSelectorBatch(np.arange(1, count, 20)))
    assert (index.search(queries[:20], 5, params=odd)[1] % 20 == 1).all()
    assert index.remove_ids(np.arange(100)) == 100
    loaded = pickle.loads(pickle.dumps(index))
    assert loaded.ntotal == index.to_host().ntotal == count + len(new) - 100
    assert_same(loaded.search(queries, 5), index.search(queries, 5))
    assert len(loaded.structural_id) == loaded.ntotal


@pytest.mark.parametrize(
    ("factory", "metric"),
    [
        ("IVF32,PQ8x5np", L2),
        ("IVF32,PQ8x4fs", IP),
        ("IVF32,PQ8x4fsr", L2),
        ("IVF32,SQ4", IP),
        ("IVF32,SQ8fs", L2),
        ("IVF32,RaBitQ", L2),
        ("IVF32,RaBitQfs4", L2),
        ("IVF32,RQ2x3", L2),
        ("IVF32,RQ4x4fs_Nrq2x4", L2),
        ("PCA12,IVF32_HNSW8,Flat", L2),
        ("IMI2x3,PQ4x4np", L2),
    ],
)
def test_lists_give_the_hosts_own_exhaustive_answer(factory, metric):
    if not can_make(factory):
        pytest.skip("this release of FAISS lacks it")
    host = host_of(factory, metric=metric)
    before, index = faiss.serialize_index(host), steered(host)

    assert_holds(host_recalls(host, QUERIES, index.search(QUERIES, 10)[1]))
    expected = exhaustive(host, QUERIES, 5)[0]
    assert_allclose(index.search(QUERIES, 5, recall=1)[0], expected, rtol=2e-3, atol=2e-3)
    assert_array_equal(exhaustive(index.to_host(), QUERIES, 5)[0], expected)
    if "PCA" not in factory and "RQ" not in factory:  # their BLAS rounds otherwise in a batch
        assert_same(alone(index, QUERIES[:50], 10), index.search(QUERIES[:50], 10))
    assert_survives_changes(index)
    assert_array_equal(faiss.serialize_index(host), before)


@pytest.mark.parametrize(
    ("factory", "metric", "given"),
    [
        ("IVF32,PQ8x4fs", L2, True),
        ("PCA12,IVF32,RaBitQ", IP, True),
        ("IVF32,PQ8x4fs,RFlat", IP, False),
        ("PQ8x4fs,RFlat", L2, False),
        ("HNSW8,SQ4", L2, True),
        ("HNSW8,Flat", IP, False),
        ("NSG8,Flat", L2, False),
    ],
)
def test_recall_and_distances_refer_to_the_originals(factory, metric, given):
    if not can_make(factory):
        pytest.skip("this release of FAISS lacks it")
    host = host_of(factory, metric=metric)
    index = steered(host, vectors=ROWS if given else None)

    distances, ids = index.search(QUERIES, 10)
    assert_holds(exact_recalls(ROWS, QUERIES, ids, by_product=metric == IP))
    gaps = (ROWS[ids], QUERIES[:, None]) if metric == IP else (ROWS[ids] - QUERIES[:, None],) * 2
    assert_allclose(distances, np.vecdot(*gaps), rtol=1e-4, atol=1e-4)
    assert_array_equal(index.to_host().search(QUERIES, 5)[1], host.search(QUERIES, 5)[1])
    assert_survives_changes(index)


@pytest.mark.parametrize("factory", ["BIVF32", "BHNSW8"])
def test_binary_hosts_hold_the_recall_by_hamming_distance(factory):
    planes = np.random.default_rng(0).standard_normal((DIM, 64))
    bits, asked = ROWS @ planes > 0, QUERIES @ planes > 0
    rows, queries = np.packbits(bits, axis=1), np.packbits(asked, axis=1)
    host = faiss.index_binary_factory(64, factory)
    host.train(rows)
    host.add(rows)
    index = steered(host)

    distances, ids = index.search(queries, 10)
    assert_holds(exact_recalls(bits, asked, ids))
    assert_array_equal(distances, (bits[ids] != asked[:, None]).sum(axis=2))
    assert_survives_changes(index, queries, queries[:40])


def test_shards_that_were_trained_apart_answer_as_one():
    host, parts = faiss.IndexShards(DIM, False, False), np.array_split(np.arange(len(ROWS)), 2)
    shards = [host_of("IVF16,SQ8", ROWS[rows], ids=rows) for rows in parts]
    for shard in shards:
        shard.nprobe = shard.nlist
        host.add_shard(shard)
    index = sid_index.augment(host, adapt=False)

    distances, truth = host.search(QUERIES, 10)
    assert index.stats()["engine"] == "host"
    assert_holds((index.search(QUERIES, 10)[0] <= distances[:, -1:] * 1.00001).mean(axis=1))
    assert_array_equal(index.to_host().search(QUERIES, 10)[1], truth)
    assert_survives_changes(index)


def test_hnswlib_is_steered_with_its_marks():
    host = hnswlib.Index("l2", DIM)
    host.init_index(len(ROWS) + 10, M=8)
    host.add_items(ROWS, num_threads=1)
    for label in range(50):
        host.mark_deleted(label)
    index = pickle.loads(pickle.dumps(steered(host)))

    ids = index.knn_query(QUERIES, 10)[0].astype(np.int64)
    assert_holds(exact_recalls(ROWS, QUERIES, ids, slice(50, None)))
    index.unmark_deleted(7)
    index.add_items(QUERIES[:1], [5000])
    assert index.knn_query(np.vstack([ROWS[7], QUERIES[0]]), 1)[0].ravel().tolist() == [7, 5000]
    with pytest.raises(RuntimeError):
        index.to_host().get_items([8])


@pytest.mark.parametrize("how", ["mapped", "on disk"])
def test_lists_on_disk_stay_there_and_stay_as_they_are(how, tmp_path):
    ids, path = np.arange(len(ROWS)) * 7 + 2**40, tmp_path / "host"
    plain = host_of("IVF32,SQ8", ids=ids)
    if how == "mapped":
        faiss.write_index(plain, str(path))
        host = faiss.read_index(str(path), faiss.IO_FLAG_MMAP)
    else:
        host = faiss.clone_index(plain)
        lists = faiss.OnDiskInvertedLists(32, host.code_size, str(path))
        lists.merge_from(host.invlists, 0)
        host.replace_invlists(lists)
    before, index = path.read_bytes(), steered(host)

    assert index.stats()["bytes"] < 12 * len(ROWS)
    assert_holds(host_recalls(plain, QUERIES, index.search(QUERIES, 10)[1]))
    few = faiss.SearchParameters(sel=faiss.IDSelectorBatch(ids[:30]))
    assert np.isin(index.search(QUERIES, 5, params=few)[1], ids[:30]).all()
    index.add_with_ids(QUERIES[:1], np.array([3]))
    assert index.search(QUERIES[:1], 1)[1] == 3
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("factory", "expected"),
    [("IVF8,PQ4x4fs", "host"), ("IVF8,Flat", "graph"), ("PQ4x4fs", "graph"), ("PQ1x9np", "host")],
)
def test_auto_steers_what_a_graph_would_swell_or_cannot_hold(factory, expected):
    host = host_of(factory, ROWS[:600])
    assert name_of(sid_index.augment(host)._engine) == expected


def test_build_keeps_the_graph_with_its_originals():
    def engine(**options):
        return name_of(sid_index.build(ROWS[:600], "IVF8,PQ4x4fs", **options)._engine)

    assert [engine(), engine(keep_originals=False), engine(engine="host")] == [
        "graph",
        *["host"] * 2,
    ]
    with pytest.raises(ValueError, match="engine must be one of"):
        engine(engine="lists")
