"""Files and pickles that the first release wrote open whole. See released/write.py."""

import lzma
import pickle
from pathlib import Path

import faiss
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import sid_index

FOLDER = Path(__file__).parent / "released/version-1"
HELD = dict(np.load(FOLDER / "contents.npz"))
IDS, REMOVED = HELD["ids"], [20, 21]
LIVE = np.delete(np.arange(len(IDS)), REMOVED)
QUERIES = np.random.default_rng(1).integers(0, 256, (200, 8)).astype(np.uint8)
HOSTS = {
    "hnsw": faiss.IndexIDMap2,
    "hnsw-ip": faiss.IndexIDMap2,
    "ivf": faiss.IndexIVFFlat,
    "pq": faiss.IndexIVFPQ,
    "fast-scan": faiss.IndexIVFPQFastScan,
    "binary": faiss.IndexBinaryIDMap2,
}


def content_of(name):
    return lzma.decompress((FOLDER / f"{name}.xz").read_bytes())


@pytest.fixture(params=["file", "mapped", "pickle", "saved again"])
def opened(request, tmp_path):
    def open_index(name):
        if request.param == "pickle":
            return pickle.loads(content_of(f"{name}.pickle"))
        (path := tmp_path / "index").write_bytes(content_of(f"{name}.sid"))
        if request.param == "saved again":
            sid_index.load(path).save(path)
        return sid_index.load(path, mmap=request.param == "mapped")

    return open_index


def costs_between(queries, rows, name):
    if name == "binary":
        return cdist(np.unpackbits(queries, axis=1), np.unpackbits(rows, axis=1), "cityblock")
    if name == "hnsw-ip":
        return -queries.astype(float) @ rows.T
    return cdist(queries, rows, "cosine" if name == "hnswlib" else "sqeuclidean")


def assert_found(search, costs, ids):
    """`search(recall)` gives labels and costs: all true, and as many of the best as asked."""
    best = np.sort(costs, axis=1)[:, :10]
    for recall in (1, 0.95):
        labels, found = search(recall)
        assert np.isin(labels, ids).all()
        true = np.take_along_axis(costs, np.searchsorted(ids, labels), axis=1)
        assert_allclose(found, true, rtol=1e-4, atol=1e-5)
        assert (true <= best[:, -1:] + 1e-5 * np.abs(best[:, -1:])).mean() >= recall


@pytest.mark.parametrize("name", HOSTS)
def test_a_faiss_index_opens_whole(name, opened):
    index, rows = opened(name), HELD.get(name, HELD["rows"])
    queries = QUERIES if name == "binary" else QUERIES.astype(np.float32)

    def search(recall):
        distances, labels = index.search(queries, 10, recall=recall)
        return labels, -distances if name == "hnsw-ip" else distances

    assert (index.recall, index.ntotal) == (0.95, len(LIVE))
    assert_array_equal(np.sort(index.ids), IDS[LIVE])
    assert len(index.structural_id) == len(index.partitions) == len(LIVE)
    assert_allclose(index.reconstruct_batch(IDS[LIVE]), rows[LIVE], atol=1e-3)
    assert_found(search, costs_between(queries, rows[LIVE], name), IDS[LIVE])

    host = index.to_host()
    assert (type(host), host.ntotal) == (HOSTS[name], len(LIVE))
    assert np.isin(host.search(queries, 1)[1], IDS[LIVE]).all()
    index.add_with_ids(queries[:1], [7])
    assert index.remove_ids(IDS) == len(LIVE)
    assert index.search(queries[:1], 1)[1] == 7


def test_an_hnswlib_index_opens_with_its_marks(opened):
    index, costs = opened("hnswlib"), costs_between(QUERIES, HELD["rows"], "hnswlib")

    def search(recall):
        labels, distances = index.knn_query(QUERIES, 10, recall=recall)
        return labels.astype(np.int64), distances

    assert sorted(index.get_ids_list()) == IDS.tolist()
    assert sorted(index.to_host().get_ids_list()) == IDS[LIVE].tolist()
    assert_found(search, costs[:, LIVE], IDS[LIVE])
    for label in IDS[REMOVED].tolist():
        index.unmark_deleted(label)
    assert_found(search, costs, IDS)


def test_a_pickled_partitioned_index_opens_whole():
    index, rows = pickle.loads(content_of("partitioned.pickle")), HELD["partitioned"]
    queries = rows + np.random.default_rng(0).normal(0, 5, rows.shape).astype(np.float32)

    assert [part.embed(rows).shape[1] for part in index.parts] == [2, 8]
    assert_array_equal(np.concatenate([part.ids for part in index.parts]), IDS)
    costs = costs_between(queries, rows, "partitioned")
    assert_found(lambda recall: index.search(queries, 10, recall=recall)[::-1], costs, IDS)
