from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from sid_index.calibration.sampling import Sample
from sid_index.graph import building
from sid_index.graph.linking import NO_GUESTS
from sid_index.neighbours.survey import survey
from sid_index.search.effort import Effort
from sid_index.search.estimates import EUCLIDEAN, LIFTED
from sid_index.search.stopping import BUDGET
from sid_index.search.vectors import Vectors
from sid_index.search.walk import ESTIMATES, REASON, Walk

POINTS = np.random.default_rng(0).standard_normal((8500, 24), np.float32)
ROWS, QUERIES, NODES = POINTS[:8000], POINTS[8000:], np.arange(8000, dtype=np.int32)
SQUARES = cdist(QUERIES, ROWS, "sqeuclidean")


@cache
def graph():
    vectors, rng = Vectors.copy_of(ROWS), np.random.default_rng(0)
    ids, _, ordered, leaders = survey(vectors, NODES, 24, rng)
    links = building.new_links(vectors, ordered, ids, leaders, None, NO_GUESTS, rng)
    return building.new_graph(vectors, NODES, links, rng)


def recall_of(rows, squares=SQUARES):
    k = rows.shape[1]
    return (np.take_along_axis(squares, rows, 1) <= np.sort(squares)[:, k - 1 : k]).mean()


@pytest.mark.parametrize("k", [1, 10, 60])
@pytest.mark.parametrize("ratio", [0.95, 1.05, 1.2])
def test_one_trace_predicts_the_recall_of_every_effort(k, ratio):
    effort = Effort.fixed(ratio, 0.05)
    trace = Sample.outside(QUERIES).traced(graph(), NODES, (k,))
    predicted = ((trace.ratios <= ratio) & (trace.margins <= 0.05)).mean()
    assert recall_of(Walk(graph(), k, effort).run(QUERIES).rows) == pytest.approx(
        predicted, abs=0.004
    )


def test_a_query_gets_the_same_exact_distances_alone_and_in_a_batch():
    walk = Walk(graph(), 10, Effort.fixed(1.1, 0.05))
    together = walk.run(QUERIES)
    alone = np.concatenate([walk.run(query).rows for query in QUERIES[:, None]])
    np.testing.assert_array_equal(alone, together.rows)
    np.testing.assert_allclose(together.costs, np.take_along_axis(SQUARES, alone, 1), rtol=1e-5)


def test_only_allowed_rows_are_returned():
    allowed = np.random.default_rng(1).random(len(ROWS)) < 0.2
    rows = Walk(graph(), 10, Effort.fixed(1.2, 0.1), allowed).run(QUERIES).rows
    assert allowed[rows].all()
    assert recall_of(rows, np.where(allowed, SQUARES, np.inf)) > 0.99


def test_a_stored_query_never_finds_itself():
    rows = Walk(graph(), 5, Effort.fixed(1.1, 0.05)).run(ROWS[:200], NODES[:200]).rows
    assert (rows != NODES[:200, None]).all()


@pytest.mark.parametrize("form", [EUCLIDEAN, LIFTED])
def test_a_ceiling_saves_work_and_keeps_the_rows_below_it(form):
    costs = SQUARES if form == EUCLIDEAN else -QUERIES @ ROWS.T
    shaped = replace(graph(), form=form, radius=np.linalg.norm(ROWS, axis=1).max())
    walk, best = Walk(shaped, 200, Effort.fixed(1.25, 0.05)), np.argsort(costs)[:, :20]
    capped = walk.run(QUERIES, ceilings=np.sort(costs)[:, 19].astype(np.float32))
    assert capped.gave_up == 0
    assert (capped.rows[:, :20, None] == best[:, None]).any(axis=2).mean() > 0.95
    assert capped.notes[:, ESTIMATES].sum() < 0.7 * walk.run(QUERIES).notes[:, ESTIMATES].sum()


def test_a_budget_ends_a_walk():
    notes = Walk(graph(), 10, Effort.fixed(9.0, 0.05), budget=500).run(QUERIES).notes
    assert (notes[:, REASON] == BUDGET).all()
    assert notes[:, ESTIMATES].max() <= 500 + 32
