"""Corners of FAISS's and hnswlib's behaviour that programs rely on, checked against them."""

import gc
import subprocess
import sys
import warnings
from functools import partial
from importlib.util import find_spec

import faiss
import hnswlib
import numpy as np
import pytest
from hosts.samples import DIM, IDS, QUERIES, ROWS, can_make, faiss_host, hnswlib_host, saved
from numpy.testing import assert_allclose, assert_array_equal

import sid_index


def test_a_part_keeps_its_owner_alive():
    index = sid_index.augment(faiss_host("IDMap2,Flat"))
    ids, inner = index.id_map, index.index
    index.add_with_ids(QUERIES, np.arange(len(QUERIES)))
    assert faiss.deserialize_index(faiss.serialize_index(index)).ntotal == 740
    assert index.id_map.size() == 740
    del index
    gc.collect()
    assert_array_equal(faiss.vector_to_array(ids), IDS)
    assert inner.search(ROWS[5:6], 1)[1] == 5


LENT = ["IDMap2,HNSW8", "IDMap,NSG16", "IVF8,Flat", "IVF8,PQ8x4fs", "IVF8,SQ8fs", "PQ8x4fs,RFlat"]


@pytest.mark.parametrize("factory", list(filter(can_make, LENT)))
def test_a_bare_pointer_into_the_copy_stays_good_and_sees_later_rows(factory, request):
    request.addfinalizer(partial(faiss.omp_set_num_threads, faiss.omp_get_max_threads()))
    faiss.omp_set_num_threads(1)  # on more, two builds of an NSG differ
    index = sid_index.augment(faiss_host(factory), engine="graph")
    pointer = faiss.downcast_index(index)
    index.remove_ids(index.ids[:300])
    written = faiss.serialize_index(index)

    assert pointer.ntotal == 400
    assert_array_equal(written.size, faiss.serialize_index(index.to_host()).size)
    assert_array_equal(pointer.search(QUERIES, 3)[1], index.to_host().search(QUERIES, 3)[1])


@pytest.mark.parametrize(
    "tune",
    [
        lambda index: faiss.ParameterSpace().set_index_parameter(index, "nprobe", 5),
        lambda index: setattr(faiss.extract_index_ivf(index), "nprobe", 5),
    ],
)
@pytest.mark.parametrize(
    "use",
    [lambda index: index.search(QUERIES, 1), lambda index: index.nprobe, faiss.serialize_index],
)
def test_nprobe_set_through_faiss_is_kept_with_a_warning(tune, use):
    index = sid_index.augment(faiss_host("PCA8,IVF8,Flat"))
    with pytest.warns(UserWarning, match="nprobe does not affect"):
        tune(index)
        use(index)
    index.add_with_ids(QUERIES[:1], [1])
    host = index.to_host()
    assert index.nprobe == faiss.extract_index_ivf(host).nprobe == 5
    index.nprobe = 3
    assert index.nprobe == faiss.extract_index_ivf(index).nprobe == 3


def test_lending_a_copy_alone_gives_no_warning():
    index = sid_index.augment(faiss_host("HNSW8"))
    with warnings.catch_warnings(action="error"):
        faiss.serialize_index(index)
        index.search(QUERIES, 1)


@pytest.mark.parametrize("factory", ["Flat", "SQ6", "PQ8x4fs", "IVF8,Flat", "IVF8,PQ4x4np"])
def test_float_indexes_have_the_hosts_attributes(factory):
    host = faiss_host(factory)
    index = sid_index.augment(host)
    assert (index.code_size, index.metric_arg) == (host.code_size, host.metric_arg)
    index.add(ROWS[:0], numeric_type=0)
    assert_array_equal(index.search(QUERIES, 2, numeric_type=0), index.search(QUERIES, 2))


def test_ivf_reconstructs_across_a_removed_id():
    host = faiss.index_factory(DIM, "IVF8,Flat")
    host.train(ROWS)
    host.add(ROWS)
    index, filled = sid_index.augment(host), []
    for each in (host, index):
        each.remove_ids(np.array([3]))
        filled.append(each.reconstruct_n(1, 5, np.full((5, DIM), 7, np.float32)))
    assert_array_equal(*filled)
    assert np.isnan(index.reconstruct_n()).all(axis=1).nonzero()[0].tolist() == [3]


def test_get_items_takes_what_hnswlibs_does():
    host = hnswlib_host(labels=IDS)
    index = sid_index.augment(host)
    for ids in (host.knn_query(QUERIES, 1)[0], [], None, IDS[:0]):
        ours, theirs = index.get_items(ids), host.get_items(ids)
        assert_array_equal(ours, theirs, strict=True)
    for each in (host, index):
        with pytest.raises(ValueError, match="list"):
            each.get_items(int(IDS[0]))


def test_a_cosine_distance_is_never_negative():
    index = sid_index.augment(hnswlib_host("cosine"))
    alone = [index.knn_query(row)[1] for row in ROWS[:200]]
    assert np.min(alone) == index.knn_query(ROWS)[1].min() == 0


@pytest.mark.parametrize("scale", [1e-21, 1e-25, 1e-35])
@pytest.mark.parametrize(
    "kind", ["HNSW8", "IVF4,SQ8", "hnswlib", "added", "FAISS host", "hnswlib host", "hnswlib file"]
)
def test_a_tiny_row_is_found_by_cosine(kind, scale, tmp_path):
    rows = ROWS.copy()
    rows[7] *= scale
    if kind == "added":
        index = sid_index.build(ROWS[:7], "Flat", metric="cosine")
        index.add(rows[7:])
    elif kind == "FAISS host":
        index = sid_index.augment(faiss_host("L2norm,Flat", "ip", rows))
    elif kind.startswith("hnswlib "):
        host = hnswlib.Index("cosine", DIM)
        host.init_index(len(rows))
        host.add_items(rows)
        index = sid_index.augment(
            saved(host, tmp_path) if "file" in kind else host, metric="cosine"
        )
    else:
        index = sid_index.build(rows, kind, metric="cosine")
    for query in (ROWS[7:8], rows[7:8]):
        if "hnswlib" in kind:
            label, distance = index.knn_query(query, recall=1)
        else:
            similarity, label = index.search(query, 1, recall=1)
            distance = 1 - similarity
        assert label == 7
        assert_allclose(distance, 0, atol=1e-5)


WITH_TORCH = """
import faiss, faiss.contrib.torch_utils, numpy as np, torch
import sid_index

rows = torch.randn(600, 8, generator=torch.manual_seed(0))
host = faiss.index_factory(8, "IVF4,PQ4x4np")
host.train(rows)
host.add(rows)
host.nprobe = 4
for engine in ("graph", "auto"):
    index = sid_index.augment(host, engine=engine, recall=1)
    for call in (
        lambda each: each.search(rows[:5], 1),
        lambda each: each.search(rows[:5].numpy(), 1),
        lambda each: each.search(rows[:5].clone().requires_grad_(), 1),
        lambda each: each.search(rows[:5], 1, D=torch.empty(5, 1)),
        lambda each: each.search_and_reconstruct(rows[:5], 1),
        lambda each: each.range_search(rows[:5], 2.0)[:1],
        lambda each: [each.reconstruct_n(3, 4)],
    ):
        for ours, theirs in zip(call(index), call(host), strict=True):
            assert (type(ours), ours.dtype) == (type(theirs), theirs.dtype)
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
    index.add_with_ids(rows[:9], torch.arange(9) + 1000)
    assert index.to_host().ntotal == 609
    assert index.audit(rows[:50]).recall == 1
assert sid_index.build(rows, "IVF4,PQ4x4np").search(rows[:1], 1)[1] == 0
"""


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_tensors_give_tensors_once_faiss_is_told_to_use_torch():
    # In a process of its own, since that import changes FAISS's classes for good.
    subprocess.run([sys.executable, "-c", WITH_TORCH], check=True)
