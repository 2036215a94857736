import numpy as np
import pytest
from dimension.shapes import gaussian, sphere
from skdim.datasets import BenchmarkManifolds
from sklearn.neighbors import kneighbors_graph

from sid_index import Neighbourhood, global_dimension, neighbourhood


def test_the_benchmark_manifolds():
    maker = BenchmarkManifolds(random_state=7)
    found = [global_dimension(points, sample=1000) for points in maker.generate().values()]
    truths = maker.truth["Intrinsic Dimension"].to_numpy(float)
    assert np.abs(np.array([float(each) for each in found]) / truths - 1).mean() < 0.06
    assert sum(each.low <= d <= each.high for each, d in zip(found, truths, strict=True)) >= 21
    assert np.median([each.high / each.low for each in found]) < 1.2
    assert not any(each.is_mixture for each in found)


@pytest.mark.parametrize(
    ("points", "truth"),
    [
        (gaussian(200, 30), 30),
        (sphere(1500, 11)[:, :10], 10),  # a ball, most of whose points lie near its surface
        (np.pad(sphere(1500, 2), ((0, 0), (0, 30))) + 0.015 * gaussian(1500, 33, 1), 2),
        (np.indices((30, 30)).reshape(2, -1).T, 2),
        (np.arange(100)[:, None], 1),
        (np.tile(sphere(500, 6), (4, 1)) + 1e-4 * gaussian(2000, 7, 1), 6),
    ],
)
def test_few_points_edges_noise_lattices_and_near_copies(points, truth):
    found = global_dimension(points)
    assert float(found) == pytest.approx(truth, rel=0.06) and found.low <= truth <= found.high


def test_a_mixture_is_called_one():
    points = np.vstack([np.pad(sphere(1400, 2), ((0, 0), (0, 7))), sphere(600, 9) + 5])
    found = global_dimension(points)
    assert found.is_mixture and "mixture of 2.0 (70%), 9.0 (30%)" in repr(found)
    assert found.low <= 2 < float(found) < 9 <= found.high


def test_clusters_of_one_dimension_are_no_mixture():
    found = global_dimension(np.vstack([gaussian(1000, 6), gaussian(1000, 6, 1) / 30 + 20]))
    assert not found.is_mixture and float(found) == pytest.approx(6, rel=0.05)


@pytest.mark.parametrize("dimension", [3, 25])
def test_distances_alone_are_corrected_for_the_small_sample(dimension):
    graph = kneighbors_graph(gaussian(1500, dimension, seed=3), 10, mode="distance")
    found = global_dimension(graph, metric="precomputed")
    assert float(found) == pytest.approx(dimension, rel=0.08)
    assert found.low < dimension < found.high


def test_a_neighbourhood_serves_with_or_without_its_vectors():
    near = neighbourhood(points := gaussian(1000, 5))
    assert global_dimension(near) == global_dimension(points)
    bare = Neighbourhood(ids=near.ids, radii=near.radii)
    assert float(global_dimension(bare)) == pytest.approx(5, rel=0.1)


def test_too_few_points_are_refused():
    with pytest.raises(ValueError, match="at least 20 distinct"):
        global_dimension(np.tile(gaussian(10, 3), (9, 1)))
