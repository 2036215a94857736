import numpy as np
import pytest
from dimension.shapes import DIMENSIONS, gaussian

import sid_index
from sid_index import estimate, near_duplicates

POINTS = gaussian(1000, 12)


def with_copies(sources, noise=1e-4):
    return np.vstack([POINTS, POINTS[sources] + noise * gaussian(len(sources), 12, seed=1)])


@pytest.mark.parametrize(
    "sources", [np.arange(1000), np.arange(11_000) % 1000, np.arange(1200) % 20, np.array([7])]
)
def test_near_copies_are_grouped_and_leave_estimates_as_they_were(sources):
    points, firsts = with_copies(sources), np.append(np.arange(1000), sources)
    assert (near_duplicates(points).representatives == firsts).all()
    plain = estimate(POINTS, DIMENSIONS)
    for name, values in estimate(points, DIMENSIONS).items():
        np.testing.assert_allclose(values, plain[name][firsts], rtol=1e-4, err_msg=name)


def test_queries_samples_and_partitions_are_not_dragged_down():
    points, plain = with_copies(np.arange(3000) % 1000), estimate(POINTS, "mle")
    assert estimate(points, "mle", queries=points[-50:]) == pytest.approx(plain[-50:], rel=0.01)
    assert sid_index.percentiles(points, 50).values == pytest.approx(np.median(plain), rel=0.05)
    labels = sid_index.partition(points)
    assert (labels[:1000] == sid_index.partition(POINTS)).all()
    assert (labels.assign(points[-50:]) == labels[-50:]).all()


def test_groups_come_largest_first_with_equal_rows_among_them():
    found = near_duplicates(np.vstack([with_copies([9, 3, 9]), POINTS[[9, 5]]]))
    assert [rows.tolist() for rows in found.groups] == [[9, 1000, 1002, 1003], [3, 1001], [5, 1004]]
    assert found.keep.sum() == 1000 and "5 of 1,005 rows" in repr(found)


@pytest.mark.parametrize(
    "points",
    [
        gaussian(5000, 1).astype(float),
        gaussian(5000, 2),
        POINTS * np.random.default_rng(0).random((1000, 1)),  # a dense core
        0.05 * gaussian(3000, 12, 1) + POINTS[:50].repeat(60, axis=0),  # small, tight clusters
    ],
)
def test_chance_pairs_cores_and_clusters_are_no_copies(points):
    assert near_duplicates(points).keep.sum() == len(np.unique(points, axis=0))


def test_the_neighbourhood_itself_keeps_near_copies():
    assert sid_index.neighbourhood(with_copies([7]), 5).ids[7, 0] == 1000
