import itertools
import math

import numpy as np
import pytest
import skdim
from dimension.shapes import DIMENSIONS, ESTIMATORS, gaussian, nearest, sphere, with_radii
from scipy import integrate, optimize, stats
from scipy.spatial.distance import cdist

import sid_index
from sid_index import estimate
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.spectrum import count_large_eigenvalues
from sid_index.search.vectors import Vectors

POINTS = gaussian(400, 8) * np.float32(0.7) ** np.arange(8, dtype=np.float32)
IDS, RADII = nearest(POINTS, 30)


pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:skdim")


def test_each_says_whether_it_gives_a_dimension():
    found = sid_index.estimators()
    assert [found[name].kind == "dimension" for name in ESTIMATORS] == [
        name in DIMENSIONS for name in ESTIMATORS
    ]


@pytest.mark.parametrize("dimension", [2, 3])
def test_dimensions_are_recovered_on_a_sphere(dimension):
    for name, values in estimate(sphere(3000, dimension), DIMENSIONS, k=60).items():
        assert np.median(values) == pytest.approx(dimension, rel=0.12), name


@pytest.mark.parametrize(
    ("name", "peer"),
    [("mle", skdim.id.MLE(unbiased=True)), ("mom", skdim.id.MOM()), ("tle", skdim.id.TLE())],
)
def test_agrees_with_scikit_dimension(name, peer):
    expected = peer.fit(POINTS.astype(float), n_neighbors=30).dimension_pw_
    assert estimate(POINTS, name) == pytest.approx(expected, rel=1e-3)


def test_lpca_agrees_with_scikit_dimension():
    expected = skdim.id.lPCA().fit_pw(POINTS.astype(float), n_neighbors=30).dimension_pw_
    assert (estimate(POINTS, "lpca") == expected).all()


def test_lpca_of_a_far_outlier_still_reads_its_neighbours():
    points = np.vstack([POINTS, np.full(8, 3e3, np.float32)])
    around = points[sid_index.neighbourhood(points).ids[-1]].astype(float)
    assert estimate(points, "lpca")[-1] == skdim.id.lPCA().fit(around).dimension_


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (2, 2), (3, 1), (30, 4), (30, 50), (9, 0)])
@pytest.mark.parametrize("share", [0.001, 0.05, 0.9])
def test_large_eigenvalues_are_counted_as_by_lapack(size, rank, share):
    factors = gaussian(150 * size, rank).reshape(150, size, rank)
    matrices = factors @ factors.transpose(0, 2, 1)
    matrices[::10] *= np.eye(size, dtype=np.float32)
    values = np.linalg.eigvalsh(matrices)
    expected = (values > share * values[:, -1:]).sum(axis=1)
    assert (count_large_eigenvalues(matrices, share) == expected).all()


def test_twonn_agrees_with_scikit_dimension():
    peer, values = skdim.id.TwoNN(0, dist=True, method="mle"), estimate(POINTS, "twonn")
    for row in range(20):
        assert values[row] == pytest.approx(peer.fit(RADII[[row, *IDS[row]], :2]).dimension_, 1e-4)
    globe = sphere(3000, 5)
    assert estimate(globe, "twonn").mean() == pytest.approx(
        skdim.id.TwoNN().fit(globe).dimension_, rel=0.06
    )


@pytest.mark.parametrize("diagonal", [True, False])
def test_abid_is_the_inverse_mean_squared_cosine(diagonal):
    values = estimate(POINTS, "abid", diagonal=diagonal)
    for row in range(20):
        offsets = POINTS[IDS[row]] - POINTS[row]
        squares = (1 - cdist(offsets, offsets, "cosine")) ** 2
        expected = 1 / squares[diagonal | ~np.eye(30, dtype=bool)].mean()
        assert values[row] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("first", "last"), [(1, 30), (5, 20)])
def test_ged_is_the_siegel_slope(first, last):
    ranks = np.arange(first, last + 1)
    expected = [stats.siegelslopes(np.log(ranks), np.log(row[ranks - 1])).slope for row in RADII]
    assert estimate(POINTS, "ged", ranks=(first, last)) == pytest.approx(expected, rel=1e-4)


def test_ged_reference_values():
    assert estimate(with_radii([1, 2, 3, 5, 8]), "ged")[0] == pytest.approx(0.7815853973)
    assert estimate(with_radii(np.arange(1, 21) ** (1 / 7)), "ged")[0] == pytest.approx(7, 1e-5)
    tied = [1, 2, 2, 2, 5, 8]
    expected = stats.siegelslopes(np.log(np.arange(1, 7)), np.log(tied)).slope
    assert estimate(with_radii(tied), "ged")[0] == pytest.approx(expected)


@pytest.mark.parametrize("percentile", [0, 30, 100])
def test_ged_takes_any_percentile(percentile):
    logs = np.log(RADII[0])
    tests = [
        [math.log((i + 1) / (j + 1)) / (logs[i] - logs[j]) for j in range(30) if j != i]
        for i in range(30)
    ]
    expected = np.percentile(np.percentile(tests, percentile, axis=1), percentile)
    assert estimate(POINTS, "ged", percentile=percentile)[0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("dimension", "widest"), [(2, 2.5), (7, 1e-5), (12, 1.4), (300, 1.5), (900, 0.3)]
)
def test_angle_ged_inverts_the_area_of_a_cap(dimension, widest):
    def area(angle):
        def rim(share):
            return (math.sin(share * widest) / math.sin(widest)) ** (dimension - 1)

        return integrate.quad(rim, 0, angle / widest, epsabs=0)[0]

    angles = [
        optimize.brentq(lambda a, n=n: area(a) / area(widest) - n / 10, 0, widest, xtol=1e-16)
        for n in range(1, 10)
    ]
    near = with_radii([*angles, widest], metric="angle")
    assert estimate(near, "ged")[0] == pytest.approx(dimension, rel=2e-3)


@pytest.mark.parametrize("k", [15, 60])
def test_hamming_ged_counts_every_tie_and_finds_the_cube(k):
    cube = np.array(list(itertools.product([0, 1], repeat=9)))
    codes = np.pad(np.vstack([cube, cube[:40]]), ((0, 0), (0, 23)))
    assert estimate(codes, "ged", metric="hamming", k=k) == pytest.approx(9, rel=2e-3)


def test_expansion_counts_the_ball_of_half_the_radius():
    assert estimate(with_radii([1, 2, 3, 4, 5, 5, 6]), "expansion")[0] == math.log2(8 / 4)


def test_rknn_counts_in_edges_and_offers_centralities():
    assert (estimate(POINTS, "rknn") == np.bincount(IDS.ravel(), minlength=400)).all()
    walk = np.zeros((400, 400))
    walk[np.arange(400)[:, None], IDS] = 1 / 30
    pagerank = np.linalg.solve(np.eye(400) - 0.85 * walk.T, np.full(400, 0.15))
    assert estimate(POINTS, "rknn", centrality="pagerank") == pytest.approx(pagerank, abs=1e-3)
    steady = estimate(POINTS, "rknn", centrality="eigenvector")
    assert steady == pytest.approx(np.linalg.matrix_power(walk, 4096).sum(axis=0), abs=5e-3)


@pytest.mark.parametrize("dimension", [3, 6])
def test_hsp_reads_as_a_dimension(dimension):
    points = np.random.default_rng(1).uniform(-1, 1, (20_000, dimension))
    ball = points[np.linalg.norm(points, axis=1) < 1][:1000]
    values = estimate(ball, "hsp", as_dimension=True)
    assert values.mean() == pytest.approx(dimension, rel=0.1)


def test_kissing_numbers_lie_within_their_bounds():
    assert [sid_index.kissing_number(m) for m in (2, 8, 24)] == [6, 240, 196_560]
    for dimension, packing in {3: 12, 5: 40, 6: 72, 7: 126, 16: 4320, 24: 196_560}.items():
        lower, upper = sid_index.kissing_bounds(dimension)
        assert lower <= packing <= upper
    with pytest.raises(ValueError, match="kissing_bounds"):
        sid_index.kissing_number(5)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_neighbours_at_radius_zero_give_finite_values(name):
    """An index hands over its neighbours as they are, copies included."""
    points = np.vstack([np.zeros((40, 8), np.float32), POINTS[:5], POINTS])
    ids, radii = nearest(points, 30)
    fields = {"vectors": Vectors(points), "ids": ids.astype("i4"), "radii": radii.astype("f4")}
    values = run_estimator(name, sid_index.Neighbourhood(**fields))
    asked = sid_index.Neighbourhood(**fields, queries=points, stored_values=values)
    for found in (values, run_estimator(name, asked)):
        assert (found >= 0).all() if name == "rknn" else (found > 0).all()
        assert name not in DIMENSIONS or np.median(found) < 8


@pytest.mark.parametrize(("dim", "k"), [(8, 30), (70, 100), (2, 5)])
def test_ess_is_scikit_dimensions(dim, k):
    points = np.random.default_rng(0).random((120, dim))
    expected = [
        skdim.id.ESS().fit_once(points[ids]).dimension_ for ids in nearest(points, k)[0][:9]
    ]
    assert estimate(points, "ess", k=k)[:9] == pytest.approx(expected, rel=1e-3)
