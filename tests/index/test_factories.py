"""Every kind of FAISS host, against FAISS itself."""

import faiss
import numpy as np
import pytest
from hosts.samples import faiss_host, ids_for
from index.scenes import QUERIES, ROWS, costs_of, found, judged, sheet

import sid_index
from sid_index.multi_step.hosts import CandidateSource

FACTORIES = [
    *("Flat", "HNSW16,Flat", "IDMap,HNSW8,Flat", "IDMap2,Flat"),
    *("IVF16,Flat", "IVF16_HNSW4,Flat", "IVF16,SQ8", "IVF16,PQ16x4np", "IVF16,PQ16x4fs"),
    *("HNSW16,SQ8", "HNSW16_PQ16x4np", "PQ16x4np", "PQ16x4fs", "SQ4", "SQfp16"),
    *("PCA16,HNSW16,Flat", "OPQ4_16,PQ4x4np", "L2norm,Flat", "IDMap2,PCA16,IVF16,SQ8"),
    *("IVF16,PQ16x4fs,RFlat", "PQ16x4np,Refine(SQ8)", "PCA16,IDMap2,Flat"),
]
CASES = [(f, m) for f in FACTORIES for m in ("l2", "ip") if (f, m) != ("HNSW16_PQ16x4np", "ip")]


def stored_by(host):
    """The rows in the space where FAISS compares them, and a function that takes queries there."""
    inner, steps = host, []
    while hasattr(inner, "index"):
        if hasattr(inner, "chain"):
            steps += [inner.chain.at(step) for step in range(inner.chain.size())]
        inner = faiss.downcast_index(inner.index)

    def mapped(queries):
        for step in steps:
            queries = step.apply(queries)
        return queries

    if not isinstance(inner, faiss.IndexIVF):
        return inner.reconstruct_n(0, inner.ntotal), mapped
    inner.set_direct_map_type(faiss.DirectMap.Hashtable)
    keys = ids_for(ROWS) if inner is host else np.arange(inner.ntotal)
    return inner.reconstruct_batch(keys), mapped


def exhaustive(host):
    for name, value in (("nprobe", 16), ("efSearch", 200), ("k_factor_rf", 50)):
        try:  # noqa: SIM105
            faiss.ParameterSpace().set_index_parameter(host, name, value)
        except RuntimeError:
            pass  # not a setting of this host
    return host


@pytest.mark.parametrize(("factory", "metric"), CASES)
def test_every_host_keeps_recall_distances_and_ids_and_comes_back(factory, metric):
    host = faiss_host(factory, metric, ROWS)
    if "Refine" in factory:  # whose first stage comes back encoded from the second
        host.k_factor = 50
    index = sid_index.augment(host, engine="graph")
    has_ids = "IDMap" in factory or (factory.startswith("IVF") and ",R" not in factory)
    ids = ids_for(ROWS) if has_ids else np.arange(len(ROWS))
    for ours, theirs in zip(
        index.to_host().search(QUERIES, 5), host.search(QUERIES, 5), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)

    assert (index.d, index.ntotal, index.metric_type) == (host.d, host.ntotal, host.metric_type)
    rows, mapped = stored_by(host)
    assert judged(found(index, QUERIES, 10), mapped(QUERIES), rows, ids, metric) >= 0.94
    assert judged(found(index, QUERIES, 10, recall=1), mapped(QUERIES), rows, ids, metric) == 1

    more, more_ids = sheet(80, 5), np.arange(80)
    for each in (index, host):
        each.add_with_ids(more, more_ids) if has_ids else each.add(more)
    back = index.to_host()
    assert isinstance(back, type(host))
    assert back.ntotal == host.ntotal
    distances = [exhaustive(each).search(more, 5)[0] for each in (back, host)]
    assert np.isclose(*distances, rtol=1e-3, atol=1e-3).mean() >= 0.95


@pytest.mark.parametrize("factory", ["IVF16,PQ16x4np", "HNSW16,SQ4", "PCA4,Flat"])
def test_build_refers_recall_to_the_originals(factory):
    ids = np.arange(len(ROWS))[::-1]
    index = sid_index.build(ROWS, factory, ids=ids)
    assert judged(found(index, QUERIES, 10), QUERIES, ROWS, ids) >= 0.94
    np.testing.assert_array_equal(index.reconstruct(0), ROWS[-1])


def test_build_can_stay_compressed():
    index = sid_index.build(ROWS[:500], "PQ16x4np", keep_originals=False)
    assert index.live_vectors().data.nbytes == 500 * 8


@pytest.mark.parametrize("factory", ["HNSW16,Flat", "SQ8", "hnswlib"])
def test_build_uses_a_memory_map_in_place(factory, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS[:500])
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    index = sid_index.build(mapped, factory)
    assert np.shares_memory(index.live_vectors().data, mapped)
    assert judged(found(index, QUERIES, 5), QUERIES, ROWS[:500], np.arange(500)) == 1


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("ids", [None, np.arange(500)[::-1] * 2])
def test_a_flat_index_over_a_memory_map_needs_no_host_rows(metric, ids, tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", ROWS[:500])
    with monkeypatch.context() as patch:
        for name in ("add", "add_with_ids"):
            for kind in (faiss.IndexFlat, faiss.IndexIDMap2, faiss.IndexPreTransform):
                patch.setattr(kind, name, None)
        mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
        index = sid_index.build(mapped, "Flat", metric=metric, ids=ids)
    labels = np.arange(500) if ids is None else ids
    for each in (index, index.to_host()):
        assert judged(found(each, QUERIES, 5), QUERIES, ROWS[:500], labels, metric) == 1


@pytest.mark.parametrize("factory", ["BFlat", "BHNSW16"])
def test_binary_indexes_answer_in_hamming_distance(factory):
    codes, queries = np.packbits(ROWS > 0.05, axis=1), np.packbits(QUERIES > 0.05, axis=1)
    host, exact = faiss.index_binary_factory(256, factory), faiss.IndexBinaryFlat(256)
    for each in (host, exact):
        each.add(codes[:2900])
    index = sid_index.augment(host)
    for each in (index, exact):
        each.add(codes[2900:])
        assert each.remove_ids(faiss.IDSelectorRange(10, 30)) == 20
    distances, labels = index.search(queries, 10)
    truth = exact.search(queries, 10)[0]

    assert (index.d, index.code_size, distances.dtype) == (256, 32, np.int32)
    vectors = index.search_and_reconstruct(queries, 10)[2]
    np.testing.assert_array_equal(np.bitwise_count(vectors ^ queries[:, None]).sum(2), distances)
    np.testing.assert_array_equal(vectors[0, 0], exact.reconstruct(int(labels[0, 0])))
    assert (distances <= truth[:, -1:]).mean() >= 0.94
    np.testing.assert_array_equal(index.search(queries, 10, recall=1)[0], truth)
    np.testing.assert_array_equal(
        index.search(queries[:2], 3000)[0], exact.search(queries[:2], 3000)[0]
    )
    np.testing.assert_array_equal(
        index.range_search(queries, 25, recall=1)[0], exact.range_search(queries, 25)[0]
    )
    stream = CandidateSource(index, None).stream(queries[0], thorough=True)
    assert next(stream)[1] == pytest.approx(truth[0, 0], rel=1e-4)
    back = index.to_host()
    assert type(back) is type(host)
    assert (back.search(queries, 10)[0] <= truth[:, -1:]).mean() >= 0.9
    with pytest.raises(TypeError, match="packbits"):
        index.search(QUERIES[:, :32], 1)


@pytest.mark.parametrize(
    ("metric", "share"), [("l2", 0.001), ("l2", 0.03), ("l2", 0.6), ("ip", 0.01)]
)
def test_range_search_keeps_the_recall(metric, share):
    host = faiss_host("Flat", metric, ROWS)
    index, sign = sid_index.augment(host), 1 if metric == "l2" else -1
    costs = costs_of(QUERIES, ROWS, metric)
    radius = float(np.quantile(costs, share))
    limits, distances, labels = index.range_search(QUERIES, sign * radius)
    theirs = host.range_search(QUERIES, sign * radius)

    assert [each.dtype for each in (limits, distances, labels)] == [each.dtype for each in theirs]
    owners = np.repeat(np.arange(len(QUERIES)), np.diff(limits).astype(int))
    np.testing.assert_allclose(sign * distances, costs[owners, labels], rtol=1e-3, atol=1e-4)
    assert (sign * distances < radius).all()
    assert len(np.unique(owners * len(ROWS) + labels)) == len(labels) >= 0.95 * len(theirs[2])
    exact = index.range_search(QUERIES, sign * radius, recall=1)
    assert len(exact[2]) == pytest.approx(len(theirs[2]), rel=1e-3)
