import numpy as np
import pytest
from dimension.shapes import gaussian, links_of, nearest, plain_hsp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.sparse.linalg import spsolve

from sid_index import estimate, propagate, smooth, spanner

POINTS = gaussian(300, 6)
FIRST = np.random.default_rng(0).uniform(1, 20, 300)


def weights_of(graph, power):
    weights = graph.astype(float).toarray()
    weights[weights > 0] **= -power
    totals = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, totals, out=np.eye(len(weights)), where=totals > 0)


@pytest.mark.parametrize("dim", [2, 16, 37])
def test_hsp_matches_brute_force(dim):
    points = gaussian(250, dim)
    assert links_of(spanner(points, exact=True)) == list(plain_hsp(points))
    assert links_of(spanner(points, k=12)) == list(plain_hsp(points, 12))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(arrays(np.uint8, (25, 3), elements=st.integers(0, 3), fill=st.nothing()))
def test_hsp_matches_brute_force_among_ties_and_copies(points):
    points = np.vstack([points, [[9, 9, 9]]])
    expected = list(plain_hsp(points))
    assert links_of(spanner(points, exact=True)) == expected
    assert links_of(spanner(points, k=30)) == expected


def test_knn_holds_lengths_and_rknn_reverses_it():
    ids, radii = nearest(POINTS, 5)
    expected = np.zeros((300, 300))
    np.put_along_axis(expected, ids, radii, axis=1)
    np.testing.assert_allclose(spanner(POINTS, "knn", 5).toarray(), expected, rtol=1e-5)
    np.testing.assert_allclose(spanner(POINTS, "rknn", 5).toarray(), expected.T, rtol=1e-5)


@pytest.mark.parametrize("kind", ["hsp", "knn", "rknn"])
@pytest.mark.parametrize(("strength", "step"), [(5, None), (5, 0.1), (0, None), (40, None)])
def test_smoothing_matches_the_sparse_solve(kind, strength, step):
    graph = spanner(POINTS, kind, 5)
    system = sparse.csc_array((1 + strength) * np.eye(300) - strength * weights_of(graph, 2))
    smoothed = smooth(FIRST, graph, strength=strength, step=step)
    assert smoothed == pytest.approx(spsolve(system, FIRST), rel=1e-9)


def test_smoothing_takes_the_papers_step_and_can_keep_the_sum():
    graph = spanner(POINTS)
    expected = FIRST - 0.1 * 5 * (FIRST - weights_of(graph, 2) @ FIRST)
    assert smooth(FIRST, graph, step=0.1, steps=1) == pytest.approx(expected)
    assert smooth(FIRST, graph, keep_sum=True).sum() == pytest.approx(FIRST.sum())


@pytest.mark.parametrize("kind", ["hsp", "rknn"])
def test_propagation_keeps_the_sum_and_reaches_its_fixed_point(kind):
    graph = spanner(POINTS, kind, 5)
    inward = weights_of(graph, 0.5).T
    assert propagate(graph).sum() == pytest.approx(graph.nnz)
    assert propagate(graph, FIRST, restart=0, steps=2) == pytest.approx(inward @ inward @ FIRST)
    expected = np.linalg.solve(np.eye(300) - inward / 2, FIRST / 2)
    assert propagate(graph, FIRST, steps=None) == pytest.approx(expected)


@pytest.mark.parametrize("exact", [None, True])
def test_the_estimators_are_their_steps(exact):
    first, graph = estimate(POINTS, "mle"), spanner(POINTS, exact=exact)
    assert estimate(POINTS, exact=exact) == pytest.approx(smooth(first, graph), rel=1e-4)
    expected = smooth(propagate(graph, first), graph)
    assert estimate(POINTS, "propagated", exact=exact) == pytest.approx(expected, rel=1e-4)


def test_structural_smooths_any_first_estimate_over_any_spanner():
    expected = smooth(estimate(POINTS, "ged"), spanner(POINTS, "knn"), strength=2)
    found = estimate(POINTS, first="ged", spanner="knn", strength=2)
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: smooth(FIRST, graph, step=0.2), "converges only"),
        (lambda graph: smooth(FIRST[:9], graph), "one entry for each"),
        (lambda graph: smooth(FIRST * np.nan, graph), "Row 0 of values"),
        (lambda graph: smooth(FIRST, -graph), "negative"),
        (lambda graph: propagate(graph[:9]), "square"),
        (lambda graph: propagate(graph, restart=2), "probability"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(spanner(POINTS))
