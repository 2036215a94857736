"""Small hosts, and brute force to judge them by."""

import faiss
import numpy as np
import pytest

import sid_index

DIM = 16


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def topics(count, seed):
    """Overlapping clusters of uneven widths, and the cluster of each row."""
    topic = np.random.default_rng(seed).integers(20, size=count)
    widths = np.linspace(0.4, 1, 20, dtype=np.float32)[topic, None]
    return noise(20, DIM, seed=99)[topic] + widths * noise(count, DIM, seed=seed), topic


(ROWS, TOPICS), (QUERIES, QUERY_TOPICS) = topics(2400, 1), topics(300, 2)


def host_of(factory, rows=ROWS, metric=faiss.METRIC_L2, ids=None):
    host = faiss.index_factory(rows.shape[1], factory, metric)
    host.train(rows[:: len(rows) // 2000 + 1].copy())
    host.add(rows) if ids is None else host.add_with_ids(rows, ids)
    return host


def steered(host, **options):
    try:
        return sid_index.augment(host, engine="host", **{"adapt": False} | options)
    except ValueError as error:
        if "needs FAISS" in str(error):
            pytest.skip(str(error))
        raise


def exact_recalls(rows, queries, ids, passing=slice(None), by_product=False):
    """Per query, against float64 brute force over the passing rows. Ties are hits."""
    wide, asked = rows.astype(np.float64), queries.astype(np.float64)
    costs = -asked @ wide.T if by_product else (wide**2).sum(1) - 2 * asked @ wide.T
    kth = np.partition(costs[:, passing], ids.shape[1] - 1)[:, ids.shape[1] - 1, None]
    assert np.isin(ids, np.arange(len(rows))[passing]).all(), "a missing or excluded id"
    assert np.diff(np.sort(ids)).all(), "a repeated id"
    return (np.take_along_axis(costs, ids, 1) <= kth + 1e-9).mean(1)


def exhaustive(host, queries, k):
    """The host's own answer with every list probed."""
    lists = faiss.try_extract_index_ivf(host)
    before, lists.nprobe = lists.nprobe, lists.nlist
    try:
        return host.search(queries, k)
    finally:
        lists.nprobe = before


def host_recalls(host, queries, ids):
    """Against the host's exhaustive answer. Ties are hits."""
    k, sign = ids.shape[1], -1 if host.metric_type == faiss.METRIC_INNER_PRODUCT else 1
    distances, truth = exhaustive(host, queries, 4 * k + 50)
    costs, kth = sign * distances, sign * distances[:, k - 1, None]
    right = np.where(costs <= kth + 1e-5 * np.abs(kth), truth, -2)
    return (ids[:, :, None] == right[:, None]).any(axis=2).mean(axis=1)


def assert_holds(recalls, target=0.95):
    assert recalls.mean() + 2 * recalls.std() / np.sqrt(len(recalls)) >= target


def alone(index, queries, k, **options):
    found = [index.search(query[None], k, **options) for query in queries]
    return tuple(map(np.vstack, zip(*found, strict=True)))


def assert_same(found, expected):
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], expected[0])
