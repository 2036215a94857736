"""Each refusal of a host names a way out. Following it gives what the host was meant to give."""

import re

import faiss
import numpy as np
import pytest
from hosts.samples import DIM, IDS, QUERIES, ROWS, can_make, faiss_host, hnswlib_host, saved
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import sid_index

BITS = np.packbits(ROWS > 0, axis=1)


def refusal(call, *arguments, **options):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as raised:
        call(*arguments, **options)
    return str(raised.value)


def built_as_advised(host, vectors):
    (call,) = re.findall(r"sid_index\.build\(.*?\)", refusal(sid_index.augment, host))
    return eval(call, {"sid_index": sid_index, "vectors": vectors})


@pytest.mark.parametrize("prefix", ["", "IDMap,", "L2norm,"])
@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_an_unsupported_class_is_rebuilt_with_its_metric(prefix, metric):
    host = faiss_host(f"{prefix}IVF1,FlatDedup", metric, ROWS[:300])
    index = built_as_advised(host, ROWS[:300])
    rows = (
        np.searchsorted(IDS, found) if (found := host.search(QUERIES, 3)[1]).min() > 300 else found
    )
    assert_array_equal(index.search(QUERIES, 3, recall=1)[1], rows)


@pytest.mark.parametrize("factory", ["BHash4", "BHash2x4"])
def test_an_unsupported_binary_class_is_rebuilt_for_hamming_distance(factory):
    index = built_as_advised(faiss.index_binary_factory(DIM, factory), BITS)
    hamming = np.sort(cdist(ROWS[:20] > 0, ROWS > 0, "cityblock"))[:, :5]
    assert_array_equal(index.search(BITS[:20], 5, recall=1)[0], hamming)


def test_another_metric_goes_through_multistep():
    host = faiss.IndexFlat(DIM, faiss.METRIC_L1)
    host.add(ROWS)
    assert "sid_index.multistep" in refusal(sid_index.augment, host)
    scores, labels = host.search(QUERIES[:1], len(ROWS))
    found = sid_index.multistep(
        zip(labels[0], scores[0] * 0.999, strict=True),
        lambda row: np.abs(ROWS[row] - QUERIES[0]).sum(),
        3,
    )
    assert_array_equal(found.ids, labels[0, :3])


@pytest.mark.parametrize("factory", [*filter(can_make, ["PQ2x9np", "SQtq4"])])
def test_codes_that_need_their_originals_take_them(factory):
    host = faiss.index_factory(DIM, factory)
    host.train(ROWS)
    host.add(ROWS)
    assert "vectors=" in refusal(sid_index.augment, host, engine="graph")
    index = sid_index.augment(host, vectors=ROWS, engine="graph")
    assert_array_equal(index.search(ROWS, 1, recall=1)[1][:, 0], np.arange(len(ROWS)))
    assert index.to_host().ntotal == len(ROWS)


@pytest.mark.parametrize(
    ("rows", "factory", "options"),
    [(ROWS, "HNSW8,PQ4", {"metric": "ip"}), (ROWS[:5], "IVF64,Flat", {}), (ROWS[:50], "NSG8", {})],
)
def test_the_index_that_build_suggests_can_be_built(rows, factory, options):
    suggested = re.findall(r"'([^' ]+)'", refusal(sid_index.build, rows, factory, **options))[-1]
    assert sid_index.build(rows, suggested, **options).ntotal == len(rows)


def test_an_id_map_lets_a_compressed_ivf_repeat_ids():
    assert "'IDMap,'" in refusal(sid_index.build, ROWS, "IVF4,SQ8", ids=IDS[::-1] // 9)
    index = sid_index.build(ROWS, "IDMap,IVF4,SQ8", ids=IDS[::-1] // 9)
    assert_array_equal(index.search(ROWS, 1, recall=1)[1][:, 0], IDS[::-1] // 9)


def test_each_way_to_choose_ids_works():
    advice = refusal(sid_index.build(ROWS[:9]).add_with_ids, ROWS[9:], IDS[9:])
    assert "ids= to sid_index.build" in advice and "empty host in faiss.IndexIDMap2" in advice
    wrapped = faiss.IndexIDMap2(faiss.IndexHNSWFlat(DIM, 8))
    for index in (sid_index.build(ROWS[:9], ids=IDS[:9]), sid_index.augment(wrapped)):
        index.add_with_ids(ROWS[9:20], IDS[9:20])
        assert index.search(ROWS[12:13], 1)[1] == IDS[12]


def test_a_file_in_the_wrong_call_opens_in_the_one_that_is_named(tmp_path):
    path = saved(hnswlib_host("ip"), tmp_path)
    assert "sid_index.augment" in refusal(sid_index.load, path)
    assert "metric=" in refusal(sid_index.augment, path)
    assert "'ip'" in refusal(sid_index.augment, path, metric="cosine")
    sid_index.augment(path, metric="ip").save(path)
    assert "sid_index.load" in refusal(sid_index.augment, path)
    distances = sid_index.load(path).knn_query(QUERIES, recall=1)[1][:, 0]
    assert_allclose(distances, 1 - (QUERIES @ ROWS.T).max(axis=1), rtol=1e-5)
