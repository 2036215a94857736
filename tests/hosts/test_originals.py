import numpy as np
import pytest
from hosts.samples import QUERIES, ROWS, faiss_host, floats_of, hnswlib_host
from numpy.testing import assert_allclose, assert_array_equal

from sid_index.hosts.reading import codec_for, read_host, write_host

FACTORIES = [
    "Flat",
    "HNSW8,SQ4",
    "PQ2x9np",
    "IVF8,PQ4x4np",
    "IVF8,PQ8x4fs",
    "IDMap,PCA8,IVF8,SQ8",
    "PCA8,HNSW8",
    "PQ4x4np,Refine(SQ8)",
]


@pytest.mark.parametrize("factory", FACTORIES)
def test_originals_replace_the_codes_and_must_match_them(factory):
    host = faiss_host(factory)
    contents = read_host(host, vectors=ROWS)
    codec = codec_for(contents.blueprint)

    assert contents.blueprint.truth == "originals"
    assert_array_equal(floats_of(contents), ROWS)
    assert not np.shares_memory(contents.vectors.data, ROWS)
    assert_array_equal(codec.encode(codec.to_stored(QUERIES)).data, QUERIES)
    assert_array_equal(write_host(contents).search(QUERIES, 5)[1], host.search(QUERIES, 5)[1])
    read_host(host, vectors=ROWS.astype(np.float16))

    swapped = ROWS.copy()
    swapped[[20, 600]] = ROWS[[600, 20]]
    with pytest.raises(ValueError, match=r"Row (20|600) of vectors="):
        read_host(host, vectors=swapped)
    for wrong in (ROWS[1:], ROWS[:, 1:]):
        with pytest.raises(ValueError, match="700 rows of dimension 16"):
            read_host(host, vectors=wrong)


def test_a_memory_map_is_used_in_place(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert np.shares_memory(read_host(faiss_host("SQ4"), vectors=mapped).vectors.data, mapped)


def test_originals_are_normalised_if_the_host_normalises():
    contents = read_host(faiss_host("L2norm,PCA8,SQ8", "ip"), vectors=ROWS)
    assert_allclose(floats_of(contents), ROWS / np.linalg.norm(ROWS, axis=1)[:, None], atol=1e-6)


@pytest.mark.parametrize("space", ["l2", "cosine"])
def test_hnswlib_takes_originals_in_order_of_id(space):
    order = np.random.default_rng(0).permutation(len(ROWS))
    host = hnswlib_host(space, ROWS[order], order)
    contents = read_host(host, vectors=ROWS)

    assert_array_equal(contents.labels, np.arange(len(ROWS)))
    assert_array_equal(write_host(contents).knn_query(QUERIES, 5)[0], host.knn_query(QUERIES, 5)[0])
    with pytest.raises(ValueError, match="ascending order of id"):
        read_host(host, vectors=ROWS[order])
