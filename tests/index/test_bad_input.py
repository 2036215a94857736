import faiss
import numpy as np
import pytest
from index.scenes import DIM, QUERIES, ROWS, built, found

import sid_index

KINDS = [
    ("IDMap2,HNSW16,Flat", "l2", 3000),
    ("IDMap2,HNSW16,Flat", "l2", 0),
    ("IDMap2,Flat", "cosine", 100),
    ("IDMap2,PCA8,Flat", "l2", 300),
    ("hnswlib", "cosine", 3000),
    ("hnswlib", "ip", 100),
]


def spoilt(value, count):
    rows = QUERIES[:count].copy()
    rows[-1, 5] = value
    return rows


BAD_VECTORS = [
    (QUERIES[:2, :-1].copy(), "dimension 255"),
    (QUERIES[0, :-1].copy(), "dimension 255"),
    (QUERIES[:2, None].copy(), "shape"),
    (np.array(1, np.float32), "shape"),
    ([[1.0] * DIM, [1.0]], "same length"),
    (QUERIES[:2].astype(complex), "real numbers"),
    ("text", "real numbers"),
    (None, "real numbers"),
    *((spoilt(value, n), f"Row {n - 1} .*finite") for value in (np.nan, np.inf) for n in (1, 50)),
    (spoilt(0, 2) + np.float64(1e300), "finite"),
]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_bad_vectors_are_refused_and_change_nothing(kind):
    index = built(*kind)
    add = index.add_items if kind[0] == "hnswlib" else index.add_with_ids
    filtered = {"params": faiss.SearchParameters(sel=faiss.IDSelectorRange(0, 5000))}
    for rows, cause in BAD_VECTORS:
        for call in (
            lambda rows: found(index, rows, 3),
            lambda rows: found(index, rows, 3, recall=1),
            lambda rows: found(
                index, rows, 3, **{"filter": bool} if kind[0] == "hnswlib" else filtered
            ),
            lambda rows: add(rows, [1, 2]),
            index.calibrate,
        ):
            with pytest.raises((ValueError, TypeError), match=cause):
                call(rows)
    assert len(index.ids) == kind[2]


@pytest.mark.parametrize("factory", ["IDMap2,HNSW16,Flat", "hnswlib"])
def test_bad_requests_are_refused(factory):
    index = built(factory)
    for k in (0, -1, 2.5, "3", None, True, 10**12):
        with pytest.raises((ValueError, TypeError), match="k must"):
            found(index, QUERIES[:1], k)
    for recall in (0, -0.1, 1.01, 95, np.nan, "high"):
        with pytest.raises((ValueError, TypeError), match=r"recall must .*\(0, 1\]"):
            found(index, QUERIES[:1], 1, recall=recall)
    add = index.add_items if factory == "hnswlib" else index.add_with_ids
    for ids in ([1], [1.5, 2], ["a", "b"], [[1, 2]], [2**70, 1], [np.nan, 1], [True, False]):
        with pytest.raises((ValueError, TypeError), match="ids must"):
            add(ROWS[:2], ids)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind[2]], ids=str)
def test_any_real_array_is_a_query(kind):
    index, whole = built(*kind), np.rint(QUERIES[:20] * 4)
    frozen = whole.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(bytearray(b"\0" + whole.tobytes()), np.float32, offset=1)
    wanted, before = found(index, whole, 5, recall=1)[0], whole.copy()
    for queries in (
        *(whole.astype(dtype) for dtype in ("f8", "f2", "i8", "i1", ">f4")),
        *(whole.tolist(), np.asfortranarray(whole), np.repeat(whole, 2, axis=1)[:, ::2], frozen),
        unaligned.reshape(whole.shape),
    ):
        np.testing.assert_array_equal(found(index, queries, np.int64(5), recall=1)[0], wanted)
    np.testing.assert_array_equal(whole, before)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sid_index.augment(ROWS), "sid_index.build"),
        (lambda: sid_index.augment(faiss.IndexLSH(8, 8)), "IndexLSH is not supported"),
        (lambda: sid_index.augment(faiss.IndexFlat(8, faiss.METRIC_L1)), "METRIC_L1"),
        (lambda: sid_index.augment(faiss.IndexFlat(8), recall=2), "recall must"),
        (lambda: sid_index.augment(faiss.IndexFlat(8), partitions=0), "partitions must"),
        (lambda: sid_index.augment(faiss.IndexFlat(8), estimator="?"), "Choose from"),
        (lambda: sid_index.augment(__file__), "not a FAISS or hnswlib index file"),
        (lambda: sid_index.build(ROWS, metric="l1"), "not supported"),
        (lambda: sid_index.build(ROWS, queries=QUERIES[:, :3]), "dimension 3"),
        (lambda: sid_index.build(ROWS[:99], "IVF2,SQ8", ids=[1] * 99), "repeated id"),
        (lambda: built().add(ROWS), "Use add_with_ids"),
        (lambda: built("Flat", count=9).add_with_ids(ROWS[:1], [1]), "IndexIDMap2"),
        (lambda: built("Flat", count=9).reconstruct(-1), "not found"),
        (lambda: built("Flat", count=9).reconstruct_n(0, 10**15), "not among"),
        (lambda: built().merge_from(faiss.IndexFlat(8)), "dimension 8"),
        (lambda: built().search(QUERIES, 1, params=5), "SearchParameters"),
        (lambda: built().range_search(QUERIES, np.nan), "radius"),
        (lambda: built("hnswlib").knn_query(QUERIES, filter={1}), "function"),
    ],
)
def test_errors_name_their_cause(call, cause):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=cause):
        call()
