import tracemalloc

import faiss
import hnswlib
import numpy as np
import pytest
from dimension.shapes import DIMENSIONS, ESTIMATORS, gaussian, nearest, sphere
from scipy.stats import ortho_group

import sid_index
from sid_index import Neighbourhood, estimate, neighbourhood
from sid_index.kernels.threads import using_threads

POINTS = gaussian(500, 6)
QUERIES = gaussian(40, 6, seed=1)
ROTATION = ortho_group.rvs(6, random_state=0)


@pytest.fixture(scope="module")
def plain():
    return estimate(POINTS, ESTIMATORS)


@pytest.mark.parametrize(
    "change",
    [
        lambda points: points * 1e-30,
        lambda points: points * 1e25,
        lambda points: points * 37,
        lambda points: points @ ROTATION,
        lambda points: points + 1e8,
        lambda points: np.pad(points, ((0, 0), (0, 3)), constant_values=1e12),
        lambda points: np.asfortranarray(points),
        lambda points: points.tolist(),
    ],
)
def test_results_ignore_scale_rotation_offset_and_constant_columns(plain, change):
    for name, values in estimate(change(POINTS.astype(float)), ESTIMATORS).items():
        np.testing.assert_allclose(values, plain[name], rtol=2e-3, err_msg=name)


def test_copies_count_once_and_share_a_value(plain):
    rows = np.concatenate([np.arange(500), np.full(100, 7), np.arange(50)])
    for name, values in estimate(POINTS[rows], ESTIMATORS).items():
        np.testing.assert_allclose(values, plain[name][rows], rtol=1e-4, err_msg=name)


def test_copies_that_differ_by_rounding_do_not_drag_values_down(plain):
    points = np.vstack([POINTS, np.nextafter(POINTS[:50], np.float32(9))])
    for name, values in estimate(points, DIMENSIONS).items():
        assert values[:50].mean() == pytest.approx(plain[name][:50].mean(), rel=0.1), name


def test_rows_that_float32_cannot_tell_apart_bring_a_warning():
    with pytest.warns(RuntimeWarning, match="one at a time"):
        estimate(np.vstack([POINTS, POINTS.astype(float) + 1e9]))


def test_a_query_that_is_a_stored_point_gets_its_value(plain):
    for name, values in estimate(POINTS, ESTIMATORS, queries=POINTS[:30]).items():
        np.testing.assert_allclose(values, plain[name][:30], rtol=1e-4, err_msg=name)


def test_outside_queries_read_the_part_of_the_data_that_they_fall_in():
    low = np.pad(sphere(1050, 2), ((0, 0), (0, 6)))
    high = sphere(1050, 8) + 5
    names = [name for name in ESTIMATORS if name != "rknn"]
    queries = np.vstack([low[:50], high[:50]])
    for name, values in estimate(np.vstack([low[50:], high[50:]]), names, queries=queries).items():
        assert 1.5 * values[:50].mean() < values[50:].mean(), name


@pytest.mark.parametrize("queries", [None, QUERIES])
@pytest.mark.parametrize("metric", ["l2", "cosine", "angle"])
def test_neighbours_match_brute_force(metric, queries):
    ids, radii = nearest(POINTS, 9, queries, "euclidean" if metric == "l2" else "cosine")
    expected = {"l2": radii, "cosine": np.sqrt(2 * radii)}.get(metric)
    near = neighbourhood(POINTS, 9, metric=metric, queries=queries)
    assert (near.ids == ids).all()
    assert near.radii == pytest.approx(np.arccos(1 - radii) if expected is None else expected, 1e-4)


def test_inner_products_are_lifted():
    near = neighbourhood(POINTS, 9, metric="ip", queries=QUERIES)
    bound = np.linalg.norm(POINTS, axis=1).max() * np.linalg.norm(QUERIES, axis=1)[:, None]
    lifted = np.sort(bound - QUERIES @ POINTS.T, axis=1)[:, :9]
    assert near.radii**2 == pytest.approx(2 * lifted / bound, rel=1e-4)


def test_equal_distances_read_the_dimension_that_the_neighbours_span():
    grid = np.pad(np.indices((12, 12)).reshape(2, -1).T, ((0, 0), (0, 4))) @ ROTATION
    for name in ("mle", "mom", "twonn", "lpca", "abid"):
        assert np.median(estimate(grid, name, k=4)) == pytest.approx(2, rel=1e-3), name
    for name, values in estimate(np.arange(100)[:, None], DIMENSIONS).items():
        assert ((values > 0.5) & (values < 1.5)).all(), name
    for name, values in estimate(np.eye(50), DIMENSIONS).items():
        # ESS has no ceiling but (k - 1)², which a regular simplex reaches.
        assert ((values > 1) & (values <= (842 if name == "ess" else 50))).all(), name


def test_fewer_points_than_k_use_all_there_are():
    for name, values in estimate(POINTS[:8], ESTIMATORS).items():
        assert (values == estimate(POINTS[:8], name, k=7)).all() and (values > 0).all()


def test_hosts_and_their_files(plain, tmp_path):
    host = faiss.IndexHNSWFlat(6, 8)
    host.add(POINTS)
    faiss.write_index(host, str(tmp_path / "host.faiss"))
    assert (estimate(host) == plain["structural"]).all()
    assert (estimate(tmp_path / "host.faiss") == plain["structural"]).all()
    assert (estimate(host, queries=QUERIES) == estimate(POINTS, queries=QUERIES)).all()


@pytest.mark.parametrize("factory", ["SQ8", "PQ3x4", "IVF4,SQ8"])
def test_a_compressed_host_is_measured_on_its_decoded_vectors(factory):
    host = faiss.index_factory(6, factory)
    host.train(POINTS)
    host.add(POINTS)
    expected = np.sort(estimate(host.reconstruct_n(0, 500), "mle"))
    for data in (host, neighbourhood(host)):
        assert np.sort(estimate(data, "mle")) == pytest.approx(expected, rel=1e-3)


def test_a_host_brings_its_metric_and_leaves_out_deleted_rows():
    host = hnswlib.Index("cosine", 6)
    host.init_index(500)
    host.add_items(POINTS, num_threads=1)
    host.mark_deleted(0)
    assert estimate(host, "mle") == pytest.approx(
        estimate(POINTS[1:], "mle", metric="cosine"), 1e-4
    )


def test_an_augmented_index(plain):
    host = faiss.IndexFlatL2(6)
    host.add(POINTS)
    assert (estimate(sid_index.augment(host)) == plain["structural"]).all()


def test_a_binary_host_is_measured_in_hamming_distance():
    codes = np.random.default_rng(0).integers(256, size=(300, 3), dtype=np.uint8)
    host = faiss.IndexBinaryFlat(24)
    host.add(codes[20:])
    assert (neighbourhood(host, 9, queries=codes[:20]).radii == host.search(codes[:20], 9)[0]).all()


@pytest.mark.parametrize("copies", [0, 3000])
def test_a_memory_map_is_not_copied(tmp_path, copies):
    rows = gaussian(30_000, 3) @ gaussian(3, 1024)
    rows[:copies] = rows[-1]
    np.save(tmp_path / "rows.npy", rows)
    estimate(rows[-100:])
    tracemalloc.start()
    with using_threads(1):
        values = estimate(tmp_path / "rows.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * rows.nbytes
    assert np.median(values) == pytest.approx(3, rel=0.1)


def test_precomputed_neighbours(plain):
    squares, ids = faiss.knn(POINTS, POINTS, 31)
    radii = np.sqrt(squares)
    assert estimate(Neighbourhood(ids=ids, radii=radii), "mle") == pytest.approx(plain["mle"], 1e-3)
    near = Neighbourhood(ids=ids, radii=radii, vectors=POINTS)
    assert estimate(near) == pytest.approx(plain["structural"], rel=1e-3)
    assert estimate(near, "mle", k=10) == pytest.approx(estimate(POINTS, "mle", k=10), rel=1e-3)


IDS, RADII = nearest(POINTS, 10)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (POINTS[:3], {}, "4 distinct points"),
        (np.ones((50, 3)), {}, "one distinct point"),
        (POINTS[:0], {}, "no rows"),
        (POINTS[0], {}, "shape"),
        (np.vstack([POINTS, np.full(6, np.nan)]), {}, "Row 500"),
        (np.vstack([np.full(6, np.inf), POINTS]), {"metric": "cosine"}, "Row 0"),
        (np.vstack([POINTS, np.zeros(6)]), {"metric": "cosine"}, "all zeros"),
        (POINTS, {"metric": "hamming"}, "unpackbits"),
        (POINTS, {"metric": "l1"}, "Choose from"),
        (POINTS, {"queries": POINTS[:, :4]}, "dimension 4"),
        (POINTS, {"queries": QUERIES * np.nan}, "Row 0 of queries"),
        (POINTS, {"estimator": "mlee"}, "Choose from"),
        (POINTS, {"estimator": "ged", "rank": 3}, "options are"),
        (POINTS, {"estimator": "ged", "ranks": (5, 99)}, "at most 30"),
        (POINTS, {"estimator": "ged", "ranks": 5}, "a first and a last"),
        (POINTS, {"strenght": 3}, "options are"),
        (POINTS, {"k": 2}, "at least 3"),
        (Neighbourhood(ids=IDS, radii=RADII), {}, "needs the vectors"),
        (Neighbourhood(ids=IDS, radii=RADII), {"k": 11}, "has 10 neighbours"),
        (Neighbourhood(ids=IDS, radii=RADII**2, vectors=POINTS), {}, "square roots"),
        (Neighbourhood(ids=IDS - 1, radii=RADII), {}, "not found"),
        (Neighbourhood(ids=IDS, radii=RADII[:, ::-1]), {}, "rise"),
        (Neighbourhood(ids=RADII, radii=IDS), {}, "swapped"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimate(data, **options)
