"""The parts of a new graph, against brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import sid_index
from sid_index.calibration.sampling import audit_rows, calibration_rows, guests_among
from sid_index.graph.building import new_links
from sid_index.graph.linking import NO_GUESTS, add_reverse, choose_links
from sid_index.neighbours.approximate import ApproximateSearch
from sid_index.neighbours.survey import survey
from sid_index.search.vectors import Vectors

POINTS = np.random.default_rng(0).standard_normal((3000, 20), np.float32)
ROWS = np.arange(len(POINTS), dtype=np.int32)
GAPS = cdist(POINTS, POINTS)


def as_lists(links):
    return [[link for link in row if link >= 0] for row in links.tolist()]


def clusters(count, width, spread, topics, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((topics, width))
    offsets = rng.standard_normal((count, 12)) @ rng.standard_normal((12, width)) / 12**0.5
    return np.float32(centres[np.arange(count) % topics] + spread * offsets)


@pytest.mark.parametrize("rows", [ROWS, ROWS[1::2].copy(), ROWS[:30]])
def test_a_survey_gives_every_row_its_neighbours_at_their_true_distances(rows):
    ids, radii, order, _ = survey(Vectors(POINTS), rows, 24, np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(order), rows)
    assert np.isin(ids[rows], rows).all() and (ids[rows] != rows[:, None]).all()
    assert (np.delete(ids, rows, axis=0) == -1).all()
    np.testing.assert_allclose(radii[rows], GAPS[rows[:, None], ids[rows]], rtol=1e-4)
    assert (radii[rows] <= np.sort(GAPS[np.ix_(rows, rows)])[:, 24:25] + 1e-4).mean() >= 0.85


def test_a_leader_is_the_nearest_row_of_its_cell():
    search = ApproximateSearch(Vectors(POINTS), ROWS, 10, None, np.random.default_rng(0))
    cell_of = np.empty(len(ROWS), int)
    cell_of[search.asked] = np.searchsorted(search._starts, ROWS, side="right")
    leaders = np.full((6, len(ROWS)), -1, np.int32)
    for each in leaders:
        assert search.probe(each)
        gaps, is_mate = GAPS[search.asked], cell_of == cell_of[each, None]
        best = np.where(is_mate, gaps, np.inf).min(axis=1)
        assert (gaps[ROWS, each] <= 1.03 * best).all()  # the codes are bytes
    assert np.diff(np.sort(cell_of[leaders], axis=0), axis=0).all()


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 12), st.booleans())
def test_links_back_fill_free_slots_and_change_nothing_else(seed, width, in_place):
    rng, count = np.random.default_rng(seed), 15
    links = np.full((count, width), -1, np.int32)
    for row, degree in enumerate(rng.integers(width + 1, size=count)):
        links[row, :degree] = rng.permutation(np.delete(np.arange(count), row))[:degree]
    before, out = as_lists(links), links if in_place else np.full_like(links, -1)
    add_reverse(links, out, rng.permutation(count).astype(np.int32))
    for row, now in enumerate(as_lists(out)):
        kept = before[row] if in_place else []
        owed = {other for other in range(count) if row in before[other]} - set(before[row])
        assert now[: len(kept)] == kept and set(now[len(kept) :]) <= owed
        assert len(set(now)) == len(now) == min(len(kept) + len(owed), width)


def test_without_its_guests_a_row_has_the_links_that_it_would_have_had():
    guests, candidates = ROWS % 7 == 0, GAPS.argsort()[:, 1:50]
    with_them = as_lists(choose_links(Vectors(POINTS), ROWS, candidates, 16, guests))
    without = choose_links(Vectors(POINTS), ROWS, np.where(guests[candidates], -1, candidates), 16)
    assert [[link for link in row if link % 7] for row in with_them] == as_lists(without)
    assert all(nearest in row for nearest, row in zip(candidates[:, 0], with_them, strict=True))


def test_calibration_and_audit_draw_different_guests_and_keep_them_as_rows_go():
    rows = np.arange(0, 100_000, 2)
    calibrated, audited = calibration_rows(rows, 3), audit_rows(rows, 3)
    guests = np.flatnonzero(guests_among(rows, 100_000, 3))
    np.testing.assert_array_equal(np.sort(np.append(calibrated, audited)), guests)
    assert np.isin(calibrated[calibrated < 60_000], calibration_rows(rows[:30_000], 3)).all()
    assert not guests_among(rows[:10_000], 100_000, 3).any()


def test_clusters_that_span_more_cells_than_a_survey_sees_are_joined():
    vectors, rng = Vectors(clusters(12_000, 32, 0.05, 3)), np.random.default_rng(0)
    ids, _, order, leaders = survey(vectors, np.arange(12_000, dtype=np.int32), 24, rng)
    links = new_links(vectors, order, ids, leaders, None, NO_GUESTS, rng)
    sources, slots = np.nonzero(links >= 0)
    graph = csr_array((np.ones(len(slots)), (sources, links[sources, slots])))
    assert connected_components(graph, connection="strong")[0] == 1


def test_a_walk_on_exact_vectors_keeps_only_the_narrowest_codes():
    graph = sid_index.build(clusters(9000, 512, 0.03, 30), "Flat")._engine.state.graph
    assert graph.exact and graph.codes.shape[1] == 64
