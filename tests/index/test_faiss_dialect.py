import faiss
import numpy as np
import pytest
from hosts.samples import faiss_host
from index.scenes import DIM, IDS, QUERIES, ROWS, built, found, judged

import sid_index

FEW = ROWS[:60]


def pair(factory, metric="l2", rows=FEW):
    host = faiss_host(factory, metric, rows)
    return sid_index.augment(host), host


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=1e-3 * (a.dtype.kind == "f"), atol=1e-4)


def test_the_shared_data_is_walked():
    assert (built().explain(QUERIES).reason != "scan").all()


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("count", [0, 1, 60])
def test_short_answers_are_padded_as_faiss_pads_them(metric, count):
    index, host = pair("Flat", metric, FEW[:count])
    for queries in (QUERIES[:0], QUERIES[:1], QUERIES[:5]):
        assert_same(index.search(queries, 70), host.search(queries, 70))
        assert_same(
            index.search_and_reconstruct(queries, 70), host.search_and_reconstruct(queries, 70)
        )
        assert_same(index.range_search(queries, 1.0)[:1], host.range_search(queries, 1.0)[:1])


def test_removal_renumbers_as_flat_does():
    (index, _), host = pair("HNSW16,Flat"), faiss_host("Flat", rows=FEW)
    for each in (index, host):
        assert each.remove_ids(np.array([3, 3, 17, 900])) == 2
        each.add(ROWS[100:105])
        assert each.remove_ids(faiss.IDSelectorRange(50, 61)) == 11
    assert_same(index.search(QUERIES, 5), host.search(QUERIES, 5))
    np.testing.assert_array_equal(index.reconstruct_n(), host.reconstruct_n())
    np.testing.assert_array_equal(index.reconstruct_n(4, 9), host.reconstruct_n(4, 9))
    np.testing.assert_array_equal(index.assign(QUERIES, 2), host.assign(QUERIES, 2))


def test_a_repeated_id_keeps_both_vectors_and_loses_both():
    index, host = pair("IDMap2,Flat")
    for each in (index, host):
        each.add_with_ids(ROWS[100:102], np.array([5, 5]))
    np.testing.assert_array_equal(index.reconstruct(5), host.reconstruct(5))
    _, labels, vectors = index.search_and_reconstruct(ROWS[100:102], 1)
    assert labels.tolist() == [[5], [5]]
    np.testing.assert_array_equal(vectors[:, 0], ROWS[100:102])
    assert index.remove_ids([5]) == 2
    with pytest.raises(RuntimeError, match="5 is not found"):
        index.reconstruct(5)


def test_ivf_keeps_ids_and_warns_before_repeating_one():
    index = sid_index.build(ROWS[:200], "IVF2,Flat")
    index.remove_ids([0])
    np.testing.assert_array_equal(index.reconstruct(199), ROWS[199])
    with pytest.warns(UserWarning, match="repeats ids"):
        index.add(ROWS[200:201])


def test_output_arrays_are_filled():
    index, host = pair("Flat")
    distances, labels, row = np.empty((3, 4), "f4"), np.empty((3, 4), "i8"), np.empty(DIM, "f4")
    index.search(QUERIES[:3], 4, D=distances, I=labels)
    index.reconstruct(7, row)
    assert_same((distances, labels, row), (*host.search(QUERIES[:3], 4), FEW[7]))


@pytest.mark.parametrize("factory", ["Flat", "IDMap2,Flat", "L2norm,Flat"])
@pytest.mark.parametrize("augmented", [False, True])
def test_merging_moves_the_vectors(factory, augmented):
    index, host = pair(factory)
    other, plain = pair(factory, rows=ROWS[100:130])
    other = other if augmented else faiss_host(factory, rows=ROWS[100:130])
    index.merge_from(other)
    host.merge_from(plain)
    assert (index.ntotal, other.ntotal) == (90, 0)
    assert_same(index.search(QUERIES[:9], 5), host.search(QUERIES[:9], 5))


def test_reset_leaves_an_index_that_fills_again():
    index = built("HNSW16,Flat")
    index.reset()
    assert index.ntotal == index.to_host().ntotal == len(index.ids) == 0
    index.train(ROWS)
    index.add(ROWS)
    assert judged(found(index, QUERIES, 10), QUERIES, ROWS, np.arange(len(ROWS))) >= 0.94


@pytest.mark.parametrize("share", [0.2, 0.5])
def test_a_host_after_removals_searches_as_well_as_a_fresh_one(share):
    index, gone = built(), int(share * len(ROWS))
    index.remove_ids(IDS[:gone])
    rows, ids = ROWS[gone:], IDS[gone:]
    fresh = faiss.index_factory(DIM, "IDMap,HNSW16,Flat")
    fresh.add_with_ids(rows, ids)
    ours, theirs = (
        judged(found(h, QUERIES, 10), QUERIES, rows, ids) for h in (index.to_host(), fresh)
    )
    assert ours >= theirs - 0.01


def test_a_host_for_uneven_inner_products_searches_as_well_as_a_fresh_one():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2500, DIM), np.float32) * 0.03 + ROWS[:2500]
    rows *= rng.lognormal(0, 0.3, (2500, 1)).astype(np.float32)
    index = sid_index.build(rows, metric="ip")
    index.remove_ids(np.arange(100))
    hosts, ids = (index.to_host(), faiss_host("HNSW16,Flat", "ip", rows[100:])), np.arange(2400)
    ours, theirs = (judged(found(h, QUERIES, 10), QUERIES, rows[100:], ids, "ip") for h in hosts)
    assert ours >= theirs - 0.01


def test_effort_settings_are_told_once_and_kept_for_the_host():
    index = built("HNSW16,Flat")
    before = index.search(QUERIES, 10)
    with pytest.warns(UserWarning, match="recall target") as told:
        index.hnsw.efSearch = 1
        index.hnsw.efSearch = 2
        after = index.search(QUERIES, 10, params=faiss.SearchParametersHNSW(efSearch=1))
    assert [warning.filename for warning in told] == [__file__]
    assert_same(after, before)
    assert index.hnsw.efSearch == index.to_host().hnsw.efSearch == 2
    assert not hasattr(index, "nprobe")

    index, _ = pair("IVF2,Flat", rows=ROWS[:100])
    with pytest.warns(UserWarning, match="nprobe"):
        index.nprobe = 2
    assert index.to_host().nprobe == index.nlist == 2
    assert not hasattr(index, "hnsw")


def test_faiss_functions_see_every_change(tmp_path):
    index, _ = pair("IDMap2,HNSW16,Flat")
    faiss.downcast_index(index.index).hnsw.efSearch = 40
    faiss.ParameterSpace().set_index_parameter(index, "efSearch", 40)
    index.add_with_ids(ROWS[100:101], [77])
    faiss.write_index(index, str(tmp_path / "index"))
    assert faiss.read_index(str(tmp_path / "index")).search(ROWS[100:101], 1)[1] == 77
    assert 77 in faiss.vector_to_array(index.id_map)
    assert sid_index.augment(index, recall=0.8).ntotal == 61


def test_a_plain_index_that_merges_from_ours_leaves_it_whole():
    index, _ = pair("Flat")
    (host := index.to_host()).merge_from(index)
    assert (host.ntotal, faiss.clone_index(index).ntotal) == (120, 60)
