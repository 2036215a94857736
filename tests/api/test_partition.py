import pickle

import numpy as np
import pytest
from dimension.shapes import gaussian
from sklearn.metrics import adjusted_rand_score

import sid_index


def clusters(sizes, dimensions, gap=3.0, seed=0):
    """As in Table 1 of the paper: a direction from a cube, times a uniform radius."""
    rng, parts = np.random.default_rng(seed), []
    for place, (size, dimension) in enumerate(zip(sizes, dimensions, strict=True)):
        points = rng.uniform(-1, 1, (size, dimension))
        points *= rng.random((size, 1)) / np.linalg.norm(points, axis=1, keepdims=True)
        points[:, 0] += gap * place
        parts.append(np.pad(points, ((0, 0), (0, 20 - dimension))))
    return np.vstack(parts).astype(np.float32), np.repeat(np.arange(len(sizes)), sizes)


@pytest.fixture(scope="module")
def mixed():
    return clusters((1000, 1000), (3, 12))[0]


def test_natural_groups_recover_table_1_and_place_new_points():
    points, truth = clusters((20_000, 15_000, 15_000), (20, 10, 5))
    labels = sid_index.partition(points, "auto")
    assert adjusted_rand_score(truth, labels) >= 0.95
    assert len(labels.cuts) == 2
    new, new_truth = clusters((200, 200, 200), (20, 10, 5), seed=1)
    assert (labels.assign(new) == 2 - new_truth).mean() > 0.98


def test_natural_groups_divide_clusters_that_overlap():
    points, truth = clusters((3000, 3000), (20, 5), gap=1)
    assert adjusted_rand_score(truth, sid_index.partition(points, "auto")) >= 0.95


@pytest.mark.parametrize(
    "points",
    [gaussian(3000, 2), gaussian(3000, 15), gaussian(5, 3), clusters((1000,) * 3, (6,) * 3)[0]],
)
def test_data_of_one_dimension_is_one_group(points):
    assert not sid_index.partition(points, "auto").any()


def test_equal_shares_are_the_quantiles_of_the_estimate(mixed):
    labels, values = sid_index.partition(mixed, 4), sid_index.estimate(mixed)
    np.testing.assert_array_equal(labels.structural_id, values)
    np.testing.assert_array_equal(labels, values.argsort().argsort() // 500)


def test_cuts_divide_by_dimension(mixed):
    values = sid_index.estimate(mixed, "mle")
    labels = sid_index.partition(mixed, cuts=[4, 8], estimator="mle")
    np.testing.assert_array_equal(labels, (values > 4).astype(int) + (values > 8))


@pytest.mark.parametrize("options", [{}, {"partitions": "auto"}, {"metric": "cosine"}])
def test_a_stored_point_is_assigned_its_own_label(mixed, options):
    labels = sid_index.partition(mixed, **options)
    np.testing.assert_array_equal(labels.assign(mixed[::7]), labels[::7])


def test_new_points_fill_the_shares_evenly(mixed):
    assigned = sid_index.partition(mixed, 2).assign(clusters((200, 200), (3, 12), seed=1)[0])
    assert assigned[:200].mean() < 0.1 and assigned[200:].mean() > 0.9


def test_an_index_gives_its_own_partitions(mixed):
    index = sid_index.build(mixed, estimator="mle")
    np.testing.assert_array_equal(sid_index.partition(index), index.partitions)


def test_labels_act_as_a_plain_array(mixed):
    labels = sid_index.partition(sid_index.neighbourhood(mixed))
    assert np.bincount(labels).tolist() == [400] * 5
    assert type(labels.max()) is np.int64
    for derived in labels == 0, labels[:5], pickle.loads(pickle.dumps(labels)):
        assert type(derived) is np.ndarray


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partitions": 0}, "at least 1"),
        ({"partitions": "many"}, "whole number or 'auto'"),
        ({"cuts": [5, 3]}, "rising"),
        ({"cuts": [np.nan]}, "finite"),
        ({"cuts": [5], "partitions": 2}, "Leave one out"),
        ({"partitions": "auto", "estimator": "rknn"}, "only ranks"),
    ],
)
def test_bad_options_are_refused(mixed, options, message):
    with pytest.raises(ValueError, match=message):
        sid_index.partition(mixed, **options)
