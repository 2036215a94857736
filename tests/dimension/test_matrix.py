import numpy as np
import pytest
from dimension.shapes import ESTIMATORS, gaussian, links_of, plain_hsp, sphere
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph

import sid_index
from sid_index import estimate

POINTS, QUERIES = gaussian(400, 5), gaussian(30, 5, seed=1)
DENSE = cdist(POINTS, POINTS)
OF_RADII = ["mle", "mom", "ged", "expansion", "twonn", "rknn"]


def assert_same(found, expected):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-3, err_msg=name)


@pytest.mark.parametrize("copies", [0, 50])
@pytest.mark.parametrize("queries", [None, QUERIES, POINTS[:9]])
def test_a_dense_matrix_gives_what_the_vectors_give(queries, copies):
    points, names = np.vstack([POINTS, POINTS[:copies]]), [n for n in ESTIMATORS if n != "hsp"]
    asked = None if queries is None else cdist(queries, points)
    found = estimate(cdist(points, points), names, metric="precomputed", queries=asked)
    assert_same(found, estimate(points, names, queries=queries))


@pytest.mark.parametrize(
    "graph",
    [
        kneighbors_graph(POINTS, 12, mode="distance"),
        KNeighborsTransformer(n_neighbors=12).fit_transform(POINTS).tocoo(),
        np.where(np.sort(DENSE)[:, 12:13] >= DENSE, DENSE, np.inf),
    ],
)
def test_a_graph_gives_as_many_neighbours_as_it_has(graph):
    assert_same(estimate(graph, OF_RADII, metric="precomputed"), estimate(POINTS, OF_RADII, k=12))
    structural = estimate(graph, metric="precomputed")
    assert structural == pytest.approx(estimate(POINTS, k=12), rel=0.15)


def test_sparse_queries():
    model = KNeighborsTransformer(n_neighbors=12).fit(POINTS)
    graph, asked = model.transform(POINTS), model.transform(QUERIES)
    found = estimate(graph, OF_RADII[:4], k=10, metric="precomputed", queries=asked)
    assert_same(found, estimate(POINTS, OF_RADII[:4], k=10, queries=QUERIES))


def test_the_spanner_is_the_plain_one():
    graph = sid_index.spanner(DENSE, k=20, metric="precomputed")
    assert links_of(graph) == list(plain_hsp(POINTS, 20))


def test_another_distance_reads_the_same_dimension():
    points = sphere(1500, 3)
    values = estimate(cdist(points, points, "cityblock"), metric="precomputed")
    assert np.median(values) == pytest.approx(3, rel=0.1)


def test_the_other_measures_take_distances():
    for measure in (
        lambda *given, **more: sid_index.percentiles(*given, sample=100, **more).values,
        lambda *given, **more: sid_index.partition(*given, **more).cuts,
        lambda *given, **more: sid_index.dimension_by_scale(*given, "decimation", **more).values,
        lambda *given, **more: float(sid_index.global_dimension(*given, **more)),
        sid_index.anomaly_scores,
    ):
        assert measure(DENSE, metric="precomputed") == pytest.approx(measure(POINTS), abs=1e-3)


GRAPH = kneighbors_graph(POINTS, 8, mode="distance")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.abs(POINTS), {}, "square"),
        (np.exp(-DENSE), {}, "similarities"),
        (-DENSE, {}, "from 0"),
        (np.where(DENSE > 6, np.nan, DENSE), {}, "nan"),
        (DENSE, {"queries": np.abs(QUERIES)}, "400 points"),
        (DENSE, {"estimator": "hsp"}, "needs the vectors"),
        (GRAPH, {"k": 9}, "8 other points"),
        (GRAPH, {"estimator": "ess"}, "needs the vectors"),
        (sparse.csr_array((9, 9)), {}, "0 other points"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        estimate(data, metric="precomputed", **options)
