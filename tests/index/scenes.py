"""Data on which a walk pays, cached indexes over it, and a brute-force judge of answers."""

import copy
from functools import cache

import faiss
import numpy as np
from scipy.spatial.distance import cdist

import sid_index

DIM, COUNT = 256, 3000
_SPAN = np.random.default_rng(99).standard_normal((6, DIM)).astype(np.float32) / 16


def sheet(count, seed):
    """Points of intrinsic dimension 6, off the origin."""
    return np.random.default_rng(seed).standard_normal((count, 6), np.float32) @ _SPAN + 0.05


ROWS, QUERIES = sheet(COUNT, 0), sheet(300, 1)
IDS = np.random.default_rng(2).permutation(COUNT) * 3 + 7


@cache
def _built(factory, metric, count):
    has_ids = factory == "hnswlib" or factory.startswith(("IDMap", "IVF"))
    return sid_index.build(
        ROWS[:count], factory, metric=metric, ids=IDS[:count] if has_ids else None
    )


def built(factory="IDMap2,HNSW16,Flat", metric="l2", count=COUNT):
    """A copy of its own for each test. ID maps, IVF and hnswlib have IDS as labels."""
    return copy.deepcopy(_built(factory, metric, count))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def costs_of(queries, rows, metric="l2"):
    if metric == "l2":
        return cdist(queries, rows, "sqeuclidean")
    if metric == "cosine":
        queries, rows = unit(queries), unit(rows)
    return -(queries.astype(np.float64) @ rows.T)


def found(index, queries, k, **options):
    """Labels and costs, from a plain or augmented index of either dialect."""
    if hasattr(index, "knn_query"):
        labels, distances = index.knn_query(queries, k, **options)
        return labels.astype(np.int64), distances if index.space == "l2" else distances - 1
    distances, labels = index.search(queries, k, **options)
    return labels, distances if index.metric_type == faiss.METRIC_L2 else -distances


def judged(answer, queries, rows, ids, metric="l2"):
    """The recall of an answer, once its labels are known to be distinct and its costs right."""
    labels, costs = answer
    truth, order = costs_of(queries, rows, metric), np.argsort(ids)
    assert np.isin(labels, ids).all()
    assert (np.diff(np.sort(labels), axis=1) > 0).all()
    actual = np.take_along_axis(truth, order[np.searchsorted(ids, labels, sorter=order)], axis=1)
    np.testing.assert_allclose(costs, actual, rtol=1e-3, atol=1e-4)
    assert (np.diff(costs, axis=1) >= 0).all()
    k = labels.shape[1]
    return (actual <= np.partition(truth, k - 1)[:, k - 1 : k] + 1e-5).mean()
