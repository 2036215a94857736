import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from usearch.index import Index

import sid_index

_RANDOM = np.random.default_rng(0)
_SHEET = _RANDOM.standard_normal((3200, 6)) @ _RANDOM.standard_normal((6, 256)) / 16 + 0.05
ROWS, QUERIES = np.split(_SHEET.astype(np.float32), [3000])
KEYS = _RANDOM.permutation(len(ROWS)).astype(np.uint64) * 3 + 2**63
FEW = 300


def host_of(metric="l2sq", dtype="f32", count=FEW, **options):
    host = Index(ndim=ROWS.shape[1], metric=metric, dtype=dtype, expansion_add=32, **options)
    if count:
        host.add(KEYS[:count], ROWS[:count], threads=1)
    return host


@pytest.mark.parametrize("metric", ["l2sq", "ip", "cos"])
def test_recall_holds_against_brute_force(metric):
    index = sid_index.augment(host_of(metric, count=len(ROWS)))
    costs = 1 - QUERIES @ ROWS.T
    if metric != "ip":
        costs = cdist(QUERIES, ROWS, {"l2sq": "sqeuclidean", "cos": "cosine"}[metric])
    found = index.search(QUERIES, 10)
    true = np.take_along_axis(
        costs, np.argsort(KEYS)[np.searchsorted(np.sort(KEYS), found.keys)], 1
    )

    assert_allclose(found.distances, true, atol=1e-4)
    assert (true <= np.sort(costs)[:, 9:10] + 1e-6).mean() >= 0.95
    index.remove(KEYS[:10])
    assert (index.to_host().search(QUERIES, 1).keys == index.search(QUERIES, 1).keys).mean() > 0.9


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "i8"])
@pytest.mark.parametrize("metric", ["l2sq", "cos"])
def test_every_type_gives_the_hosts_distances_and_comes_back(metric, dtype, tmp_path):
    host = host_of(metric, dtype)
    host.save(tmp_path / "host")
    expected = host.search(QUERIES, 5, exact=True).distances
    close = {"rtol": 0.02, "atol": 0.02 if dtype == "i8" else 2e-3}
    for source in (host, tmp_path / "host"):
        index = sid_index.augment(source)
        assert_allclose(index.search(QUERIES, 5, exact=True).distances, expected, **close)
        again = index.to_host()
        assert (again.dtype, again.metric_kind, len(again)) == (host.dtype, host.metric_kind, FEW)
        if metric == "l2sq":
            assert_array_equal(again.search(QUERIES, 5).keys, host.search(QUERIES, 5).keys)
        assert_allclose(again.search(QUERIES, 5, exact=True).distances, expected, **close)

    index.add([1, 2], QUERIES[:2])
    assert_array_equal(index.to_host().search(QUERIES[:2], 1, exact=True).keys, [[1], [2]])
    originals = ROWS[np.argsort(KEYS[:FEW])]
    assert sid_index.augment(host, vectors=originals).audit(QUERIES).truth == "the original vectors"
    with pytest.raises(ValueError, match="not the vector"):
        sid_index.augment(host, vectors=originals[::-1])


def test_bits_are_searched_by_hamming_distance():
    rows, host = np.packbits(ROWS[:FEW] > 0, axis=1), Index(ndim=256, metric="hamming")
    host.add(KEYS[:FEW], rows)
    index = pickle.loads(pickle.dumps(sid_index.augment(host)))
    for each in (host, index):
        each.add(5, ~rows[0])
    expected = host.search(rows, 4, exact=True).distances
    for each in (index, index.to_host()):
        assert_array_equal(each.search(rows, 4, exact=True).distances, expected)
        assert_array_equal(each.get(5), ~rows[0])


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("multi", [False, True])
def test_calls_answer_as_the_hosts_do(count, multi):
    host = host_of(count=count, multi=multi)
    index = sid_index.augment(host)
    for call in (
        lambda each: each.search(QUERIES[:2], 5).distances,
        lambda each: each.add([7, 8], QUERIES[:2]),
        lambda each: each.add(7 if multi else 9, QUERIES[2]),
        lambda each: each.search(QUERIES[0], 9).keys,
        lambda each: each.search(QUERIES[:2], 9).counts,
        lambda each: [each.count(7), 8 in each, each.get(99) is None, len(each)],
        lambda each: each.contains([7, 99]),
        lambda each: np.sort(each[7], axis=0),
        lambda each: [each.remove(99), each.remove([7, 99]), each.size],
        lambda each: np.sort(np.asarray(each.keys)),
    ):
        assert_allclose(call(index), call(host), rtol=1e-4, atol=1e-5)
    if not multi:
        with pytest.raises(RuntimeError, match="Duplicate"):
            index.add([30, 8], QUERIES[:2])
        assert 30 not in index


def test_removed_vectors_are_left_behind_and_the_hosts_file_is_untouched(tmp_path):
    host = host_of(path=tmp_path / "own", expansion_search=99)
    host.remove(KEYS[:50])
    sid_index.augment(host).save(tmp_path / "saved")
    index = sid_index.load(tmp_path / "saved")

    assert_array_equal(index.keys, KEYS[50:FEW])
    assert_array_equal(index.vectors, ROWS[50:FEW])
    assert not (tmp_path / "own").exists()
    assert index.to_host().expansion_search == 99
    assert (index.to_host().search(ROWS[50:FEW], 1).keys[:, 0] == KEYS[50:FEW]).mean() > 0.98


def test_a_host_is_built_by_name_and_compared_in_the_report():
    index = sid_index.build(ROWS[:FEW], "usearch", metric="cosine", ids=KEYS[:FEW])
    assert index.search(3 * ROWS[5], 1).keys[0] == KEYS[5]
    assert "expansion_search" in str(index.report(QUERIES[:50]))


def test_damaged_and_unsupported_files_are_refused(tmp_path):
    whole = bytes(host_of(count=20).save())
    for size in range(len(whole) - 1, 20 * 1024, -97):
        (path := tmp_path / str(size)).write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            sid_index.augment(path)
    with pytest.raises(TypeError, match=r"E4M3.*build\(vectors, metric='ip'\)"):
        sid_index.augment(host_of("ip", "e4m3"))
    with pytest.raises(TypeError, match=r"Pearson.*multistep"):
        sid_index.augment(host_of("pearson"))


@pytest.mark.parametrize(("metric", "dtype"), [("l2sq", "f32"), ("cos", "i8")])
def test_the_host_engine_steers_it(metric, dtype):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((2700, 16), "f4"), [2500])
    host = Index(ndim=16, metric=metric, dtype=dtype, connectivity=8)
    host.add(np.arange(2500), rows, threads=1)
    index = sid_index.augment(host, engine="host", vectors=rows, adapt=False)
    index.add(np.array([7000]), queries[:1])
    index = pickle.loads(pickle.dumps(index))

    held = rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cos" else rows
    truth = np.argsort(np.square(held).sum(axis=1) - 2 * queries @ held.T, axis=1)[1:, :10]
    keys = index.search(queries, 10).keys
    assert keys[0, 0] == 7000
    assert (keys[1:, :, None] == truth[:, None]).any(axis=2).mean() >= 0.95
    assert set(index.explain(queries).reason) != {"scan"}
