import numpy as np
import pytest
from dimension.shapes import gaussian
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from sid_index.search.kmeans import kmeans, nearest_centroid


@pytest.mark.parametrize("offset", [0, 10_000])
def test_it_fits_as_well_as_scikit_learn(offset):
    points = gaussian(2000, 6) + np.float32(offset)
    centroids = kmeans(points, 40, np.random.default_rng(0))
    squares = cdist(points, centroids, "sqeuclidean")
    peer = KMeans(40, init="random", n_init=1, max_iter=10, random_state=0).fit(points)
    assert squares.min(axis=1).sum() < 1.03 * peer.inertia_
    assert (nearest_centroid(points, centroids) == squares.argmin(axis=1)).all()


def test_a_pile_of_copies_does_not_hold_the_centroids():
    points = np.vstack([np.zeros((500, 4), np.float32), gaussian(500, 4)])
    assert len(np.unique(kmeans(points, 20, np.random.default_rng(0)), axis=0)) >= 19


def test_too_few_points_repeat():
    points = gaussian(3, 4)
    assert (kmeans(points, 5, np.random.default_rng(0)) == points[[0, 1, 2, 0, 1]]).all()
