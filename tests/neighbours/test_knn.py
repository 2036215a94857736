import numpy as np
import pytest
from dimension.shapes import gaussian
from sklearn.neighbors import NearestNeighbors

from sid_index.kernels.threads import using_threads
from sid_index.neighbours import approximate
from sid_index.neighbours.knn import knn
from sid_index.search.vectors import Vectors

POINTS = gaussian(12_000, 21)
SETS = {
    "plain": POINTS,
    "bytes": (128 + 25 * POINTS).clip(0, 255).astype(np.uint8),
    "a line": POINTS[:, :1].copy(),
    "copies": POINTS[np.arange(12_000) % 3000],
    # The codes cannot tell the rows of one cluster apart.
    "tight clusters": POINTS + 1000 * gaussian(6, 21, seed=1).repeat(2000, axis=0),
}


def search(points, k, queries=None, **options):
    return knn(Vectors(points), np.arange(len(points), dtype=np.int32), k, queries, **options)


def recall_of(points, found, queries=None):
    """Of every fifth query, after checks of the distances and of repeats."""
    asked = (points if queries is None else queries)[::5].astype(float)
    ids, radii = found[0][::5], found[1][::5]
    np.testing.assert_allclose(radii, np.linalg.norm(points[ids] - asked[:, None], axis=2), 1e-5)
    assert (np.diff(radii) >= 0).all() and (np.diff(np.sort(ids)) > 0).all()
    if queries is None:
        assert (found[0] != np.arange(len(points))[:, None]).all()
    peer = NearestNeighbors().fit(points.astype(float))
    limits = peer.kneighbors(asked, ids.shape[1] + (queries is None))[0][:, -1:]
    return np.mean(radii <= limits * (1 + 1e-5))


@pytest.mark.parametrize("name", SETS)
def test_stored_rows_hold_the_stated_recall_without_a_full_scan(name):
    assert 0.9 <= recall_of(SETS[name], search(SETS[name], 10, recall=0.9)) < 1


@pytest.mark.parametrize(("k", "recall"), [(1, 0.8), (15, 0.98), (40, 0.9)])
@pytest.mark.parametrize("queries", [None, 1.2 * gaussian(6000, 21, seed=1)])
def test_the_recall_follows_the_target(k, recall, queries):
    assert recall <= recall_of(POINTS, search(POINTS, k, queries, recall=recall), queries) < 0.999


def test_a_recall_that_no_sample_can_show_is_exact():
    assert recall_of(POINTS[:6000], search(POINTS[:6000], 5, recall=0.9999)) == 1


def test_a_search_that_runs_out_of_cells_ends_in_a_scan(monkeypatch):
    monkeypatch.setattr(approximate, "_PROBES", (2,))
    assert recall_of(POINTS, search(POINTS, 10, recall=0.95)) == 1


def test_a_query_whose_cells_hold_too_few_rows_is_scanned():
    ids, radii = search(POINTS, 45, recall=0.01)
    assert (ids >= 0).all() and np.isfinite(radii).all()


def test_only_the_given_rows_are_found():
    rows = np.arange(1, 12_000, 2, dtype=np.int32)
    ids, radii = knn(Vectors(POINTS), rows, 10, recall=0.9)
    assert (ids[rows] % 2).all() and recall_of(POINTS[rows], (ids[rows] // 2, radii[rows])) >= 0.9


def test_threads_do_not_change_the_result():
    with using_threads(1):
        alone = search(POINTS, 10, recall=0.97)
    with using_threads(3):
        assert (search(POINTS, 10, recall=0.97)[0] == alone[0]).all()
