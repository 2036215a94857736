import numpy as np
import pytest

from sid_index.search.near_duplicates import copy_groups, spreads_of
from sid_index.search.vectors import Vectors


def grouped(rows, **options):
    return copy_groups(Vectors.copy_of(rows), np.random.default_rng(0), **options).representatives


def sheet(count, dimension, rng):
    return (rng.standard_normal((count, dimension)) @ rng.standard_normal((dimension, 48))).astype(
        "f4"
    )


@pytest.mark.parametrize(("copies", "noise"), [(2, 1e-4), (12, 1e-2), (40, 0.05)])
@pytest.mark.parametrize("offset", [0, 100])
def test_planted_groups_are_found(copies, noise, offset):
    rng = np.random.default_rng(1)
    items = rng.permutation(np.arange(12_000) // copies)
    rows = sheet(items.max() + 1, 10, rng)[items] + noise * rng.standard_normal((len(items), 48))
    first, representatives = np.unique(items, return_index=True)[1], grouped(rows + offset)
    assert (items[representatives] == items).all()
    assert (representatives == first[items]).mean() > 0.99


@pytest.mark.parametrize("dimension", [1, 2, 5, 30])
def test_neighbours_that_are_close_by_chance_are_no_copies(dimension):
    rows = sheet(8000, dimension, np.random.default_rng(2))
    assert (grouped(rows) != np.arange(len(rows))).mean() < 0.002


def test_rare_copies_are_found_unless_a_share_is_asked_for():
    rows = sheet(8000, 12, np.random.default_rng(3))
    rows[[500, 7000]], rows[9] = rows[[20, 21]] + 1e-3, rows[3]
    assert {r: g for r, g in enumerate(grouped(rows)) if r != g} == {9: 3, 500: 20, 7000: 21}
    assert {r: g for r, g in enumerate(grouped(rows, least_share=0.02)) if r != g} == {9: 3}
    spreads = spreads_of(Vectors(rows), grouped(rows))
    assert np.flatnonzero(spreads).tolist() == [20, 21]
    np.testing.assert_allclose(spreads[20], 1e-3 * 48**0.5, rtol=1e-2)
