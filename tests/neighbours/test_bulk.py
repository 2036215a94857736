import numpy as np
import pytest
from dimension.shapes import gaussian, nearest

from sid_index import neighbourhood
from sid_index.neighbours import bulk
from sid_index.neighbours.cells import Cells
from sid_index.search.vectors import Vectors

POINTS = gaussian(12_000, 12)


@pytest.fixture(params=["cells", "walk"])
def engine(request, monkeypatch):
    if request.param == "walk":
        monkeypatch.setattr(bulk, "_BATCH_GAIN", 1e-3)
        monkeypatch.delattr(Cells, "probe")


@pytest.mark.parametrize("copies", [0, 4000])
@pytest.mark.parametrize("queries", [None, 1.2 * gaussian(6000, 12, seed=1)])
def test_large_inputs_hold_the_stated_recall_without_a_full_scan(engine, copies, queries):
    points = np.vstack([POINTS[:copies], POINTS])
    near = neighbourhood(points, 10, queries=queries, exact=False, recall=0.9)
    asked = (points if queries is None else queries)[::10]
    ids, radii = near.ids[::10], near.radii[::10]
    true_radii = np.linalg.norm(points[ids] - asked[:, None], axis=2)
    np.testing.assert_allclose(radii, true_radii, rtol=1e-5)
    assert radii.all() and (np.diff(np.sort(ids)) > 0).all()
    limits = nearest(POINTS, 10 + (queries is None), asked)[1][:, -1:]
    assert 0.9 <= np.mean(radii <= limits * (1 + 1e-5)) < 0.999


def test_a_query_whose_cells_hold_too_few_rows_is_scanned():
    vectors, rows = Vectors(POINTS[:900]), np.arange(900, dtype=np.int32)
    cells = Cells(vectors, rows, np.random.default_rng(0))
    radii = cells.probe(vectors, rows, 300, probes=1)[1]
    np.testing.assert_allclose(radii, nearest(POINTS[:900], 300, POINTS[:900])[1], rtol=1e-5)
