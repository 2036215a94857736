"""Small data and hosts, built by FAISS and hnswlib themselves."""

import json
from dataclasses import replace

import faiss
import hnswlib
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import sid_index.storage.schema.hosts  # noqa: F401 (declares the keys of a blueprint)
from sid_index.hosts.contents import Blueprint
from sid_index.storage.records import decoded, encoded

DIM = 16
KINDS = {"l2": faiss.METRIC_L2, "ip": faiss.METRIC_INNER_PRODUCT}


def points(count, seed=0, dim=DIM):
    return np.random.default_rng(seed).standard_normal((count, dim), np.float32)


def ids_for(rows):
    return np.arange(len(rows)) * 3 + 10**12


ROWS, QUERIES = points(700), points(40, seed=1)
IDS = ids_for(ROWS)


def can_make(factory):
    """Older releases of FAISS lack some classes."""
    try:
        index = faiss.index_factory(DIM, factory)
    except RuntimeError:
        return False
    return "RaBitQfs" not in factory or hasattr(index, "get_block_stride")


def faiss_host(factory, metric="l2", rows=ROWS):
    host = faiss.index_factory(rows.shape[1], factory, KINDS[metric])
    if "OPQ" in factory:
        rotation = faiss.downcast_VectorTransform(host.chain.at(0))
        rotation.niter = rotation.niter_pq_0 = 1
    if factory.startswith("PQ") and "fs_" in factory:
        host.qbs = 1  # older releases cannot search wide blocks for several queries at once
    host.train(rows)
    if "IDMap" in factory or (factory.startswith("IVF") and ",R" not in factory):
        host.add_with_ids(rows, ids_for(rows))
    else:
        host.add(rows)
    return host


def hnswlib_host(space="l2", rows=ROWS, labels=None, m=8):
    host = hnswlib.Index(space, rows.shape[1])
    host.init_index(len(rows) + 50, M=m, ef_construction=100, allow_replace_deleted=True)
    host.set_num_threads(1)
    if len(rows):
        host.add_items(rows, labels)
    return host


def saved(host, folder):
    path = folder / "index"
    if isinstance(host, faiss.Index):
        faiss.write_index(host, str(path))
    elif isinstance(host, faiss.IndexBinary):
        faiss.write_index_binary(host, str(path))
    else:
        host.save_index(str(path))
    return path


def through_json(contents):
    arrays = []
    values = encoded(contents.blueprint, Blueprint, lambda a: arrays.append(a) or len(arrays) - 1)
    assert all(array.dtype != object for array in arrays)
    blueprint = decoded(json.loads(json.dumps(values)), Blueprint, lambda at, _: arrays[at], "")
    return replace(contents, blueprint=blueprint)


def assert_same_answers(host, other, queries=QUERIES):
    (distances, labels), (expected, expected_labels) = (
        other.search(queries, 5),
        host.search(queries, 5),
    )
    assert_allclose(distances, expected, rtol=1e-5, atol=1e-5)
    assert_array_equal(labels, expected_labels)


def floats_of(contents):
    return contents.vectors.take(slice(None))


def scores(queries, rows, metric):
    return cdist(queries, rows, "sqeuclidean") if metric == "l2" else queries @ rows.T


def recall(found, truth):
    return np.mean([np.isin(right, row).mean() for row, right in zip(found, truth, strict=True)])
