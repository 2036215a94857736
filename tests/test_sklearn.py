import numpy as np
import pytest
from dimension.shapes import gaussian
from sklearn import neighbors
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from sid_index import estimate
from sid_index.sklearn import KNeighborsTransformer, LocalDimension


@parametrize_with_checks([LocalDimension(), LocalDimension("ged", k=10), KNeighborsTransformer()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_gives_what_estimate_gives():
    points, queries = gaussian(300, 5), gaussian(20, 5, seed=1)
    model = LocalDimension(options={"strength": 2})
    assert (model.fit_transform(points)[:, 0] == estimate(points, strength=2)).all()
    expected = estimate(points, queries=queries, strength=2)
    assert model.transform(queries)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "sqeuclidean"])
@pytest.mark.parametrize("change", [lambda x: x, lambda x: x + 1e4, lambda x: x * 1e-20])
def test_the_graph_is_scikit_learns(mode, metric, change):
    points, queries = gaussian(300, 5).astype(float), gaussian(20, 5, seed=1).astype(float)
    if metric != "cosine":
        points, queries = change(points), change(queries)
    options = {"mode": mode, "metric": metric, "n_neighbors": 7}
    ours = KNeighborsTransformer(**options)
    peer = neighbors.KNeighborsTransformer(**options)
    for get in (
        lambda model: model.fit_transform(points),
        lambda model: model.transform(queries),
        lambda model: model.kneighbors_graph(mode=mode),
    ):
        found, expected = get(ours), get(peer)
        assert type(found) is type(expected) and (found.indices == expected.indices).all()
        assert found.data == pytest.approx(expected.data, abs=1e-3 * expected.data.max())


def test_equal_rows_are_each_others_neighbours():
    points = np.tile(gaussian(50, 4), (2, 1))
    distances, ids = KNeighborsTransformer().fit(points).kneighbors(points, 2)
    assert not distances.any() and (ids == (np.arange(100)[:, None] + [0, 50]) % 100).all()


def test_a_large_graph_holds_the_recall():
    points = gaussian(26_000, 24)
    graph = KNeighborsTransformer(n_neighbors=10, recall=0.9).fit_transform(points)
    limits = neighbors.NearestNeighbors().fit(points).kneighbors(points[:2000], 11)[0][:, -1:]
    assert 0.9 <= np.mean(graph.data.reshape(-1, 11)[:2000, 1:] <= limits * (1 + 1e-5)) < 0.999


def test_it_feeds_a_pipeline():
    points, labels = make_blobs(400, centers=4, cluster_std=3, random_state=0)
    classifier = neighbors.KNeighborsClassifier(metric="precomputed")
    pipeline = make_pipeline(KNeighborsTransformer(), classifier).fit(points[:300], labels[:300])
    direct = neighbors.KNeighborsClassifier().fit(points[:300], labels[:300])
    assert (pipeline.predict(points[300:]) == direct.predict(points[300:])).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"metric": "l1"}, "cosine"), ({"mode": "x"}, "distance"), ({"n_neighbors": 9}, "Lower")],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsTransformer(**options).fit_transform(gaussian(9, 2))


def test_scanpy_takes_it_as_its_transformer():
    scanpy = pytest.importorskip("scanpy")
    ours, plain = (scanpy.AnnData(gaussian(500, 20)) for _ in range(2))
    exact = neighbors.KNeighborsTransformer(n_neighbors=15, algorithm="kd_tree")
    scanpy.pp.neighbors(ours, transformer=KNeighborsTransformer(n_neighbors=15))
    scanpy.pp.neighbors(plain, transformer=exact)
    for name in "distances", "connectivities":
        assert ours.obsp[name].nnz and abs(ours.obsp[name] - plain.obsp[name]).max() < 1e-3


def test_umap_takes_its_neighbours():
    umap = pytest.importorskip("umap")
    points, labels = make_blobs(500, 20, centers=4, random_state=0)
    distances, ids = KNeighborsTransformer(n_neighbors=15).fit(points).kneighbors(points)
    ours = umap.UMAP(precomputed_knn=(ids, distances), n_epochs=50).fit(points)
    assert ours._knn_indices is ids and silhouette_score(ours.embedding_, labels) > 0.7
