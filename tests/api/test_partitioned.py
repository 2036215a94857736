import pickle

import numpy as np
import pytest
from dimension.shapes import gaussian, nearest
from scipy.spatial.distance import cdist

import sid_index


def sources(count, seed=0):
    """A flat of 4 dimensions beside a cloud of 24."""
    flat = gaussian(count, 4, seed) @ gaussian(4, 24, seed=9) / 2 + 3
    return np.vstack([flat, gaussian(count, 24, seed + 1)])


def recalls(found, truth):
    return (found[:, :, None] == truth[:, None]).any(axis=2).mean(axis=1)


@pytest.fixture(scope="module")
def mixed():
    points = sources(3000)
    return points, sid_index.partitioned(points, ids=np.arange(6000) + 100)


def test_a_flat_group_is_held_in_its_own_dimensions_and_others_are_skipped(mixed):
    points, index = mixed
    assert [part.to_host().d for part in index.parts] == [4, 24]
    queries = sources(200, seed=5)
    assert index._searcher.unchecked(queries, 10, None).visits.mean() < 1.6
    distances, ids = index.search(queries, 10)
    found = recalls(ids - 100, nearest(points, 10, queries)[0])
    assert min(found[:200].mean(), found[200:].mean()) >= 0.95
    assert index.audit(queries).recall == pytest.approx(found.mean(), abs=0.002)
    true = np.take_along_axis(cdist(queries, points, "sqeuclidean"), ids - 100, axis=1)
    np.testing.assert_allclose(distances, true, rtol=1e-3, atol=1e-4)


def test_queries_far_from_the_sample_visit_every_part(mixed):
    points, index = mixed
    queries = 8 * gaussian(100, 24, seed=3) + 1.5
    assert (
        recalls(index.search(queries, 10)[1] - 100, nearest(points, 10, queries)[0]).mean() >= 0.95
    )


def test_a_pickle_answers_alike(mixed):
    points, index = mixed
    again = pickle.loads(pickle.dumps(index))
    np.testing.assert_array_equal(again.search(points[:9], 5)[1], index.search(points[:9], 5)[1])


@pytest.mark.parametrize("split", [3, np.arange(12_000) % 2])
def test_parts_that_interleave_keep_the_recall(split):
    points, queries = gaussian(12_000, 12), gaussian(600, 12, seed=1)
    index, truth = sid_index.partitioned(points, split, recall=0.9), nearest(points, 10, queries)[0]
    found = recalls(index.search(queries, 10)[1], truth)
    for part in index.parts:
        assert found[np.isin(truth[:, 0], part.ids)].mean() >= 0.9


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_recall_1_is_exact_through_an_embedding(metric):
    points, queries = sources(300), gaussian(30, 24, seed=4) + 1
    index = sid_index.partitioned(points, np.repeat(["a", "b"], 300), metric=metric)
    assert index.parts[0].embedding is not None
    costs = {
        "l2": cdist(queries, points, "sqeuclidean"),
        "ip": -queries @ points.T,
        "cosine": cdist(queries, points, "cosine") - 1,
    }[metric]
    distances, ids = index.search(queries, 700, recall=1)
    expected = np.sort(costs)[:, :600] * (1 if metric == "l2" else -1)
    np.testing.assert_allclose(distances[:, :600], expected, rtol=1e-4, atol=1e-3)
    assert (ids[:, :3] == costs.argsort()[:, :3]).all() and (ids[:, 600:] == -1).all()


def test_one_row_off_the_flat_keeps_its_dimension():
    points = sources(2000)[:2000]
    points[7, 0] += 0.01
    assert sid_index.partitioned(points, 1, index="Flat").parts[0].to_host().d == 5


def test_each_part_exports_as_a_plain_host_with_its_ids():
    points = sources(300)
    index = sid_index.partitioned(points, np.repeat([0, 1], 300), index=["hnswlib", "HNSW8"])
    flat, cloud = index.parts
    labels, _ = flat.to_host().knn_query(flat.embed(points[:20]), 1)
    assert labels.ravel().tolist() == list(range(20))
    _, labels = cloud.to_host().search(cloud.embed(points[300:320]), 1)
    assert labels.ravel().tolist() == list(range(300, 320))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": [0, 1]}, "one a row"),
        ({"split": np.arange(100)}, "at most 64"),
        ({"split": 2, "index": ["Flat"]}, "2 parts, but 1 hosts"),
        ({"ids": [1]}, "one a row"),
        ({"queries": gaussian(3, 5)}, "dimension 5"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sid_index.partitioned(gaussian(100, 4), **options)
