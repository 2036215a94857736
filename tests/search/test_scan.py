from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from sid_index.search.duplicates import duplicate_chain, first_copies
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Vectors

quick = settings(max_examples=150, deadline=None, derandomize=True)


@quick
@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 400),
    dim=st.integers(1, 140),
    asked=st.sampled_from([1, 5, 6, 13]),
    k=st.integers(1, 40),
    scale=st.sampled_from([1e-6, 1, 1e6]),
    offset=st.sampled_from([0, 1000]),
    by_product=st.booleans(),
)
def test_the_scan_is_exact(seed, count, dim, asked, k, scale, offset, by_product):
    rng = np.random.default_rng(seed)
    points = ((rng.standard_t(2, (count + asked, dim)) + offset) * scale).astype(np.float32)
    rows, queries = points[:count], points[count:]
    found, costs = Scanner(Vectors.copy_of(rows), by_product=by_product).search(queries, k)

    wide = queries.astype(float), rows.astype(float)
    truth = -wide[0] @ wide[1].T if by_product else cdist(*wide, "sqeuclidean")
    slack = 1e-5 * (np.abs(wide[0]) @ np.abs(wide[1]).T).max() if by_product else 0
    best, held = np.sort(truth)[:, :k], np.take_along_axis(truth, found[:, :count], 1)
    np.testing.assert_allclose(costs[:, :count], best, rtol=1e-5, atol=slack)
    np.testing.assert_allclose(held, best, rtol=1e-5, atol=slack)
    assert (found[:, count:] == -1).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_ties_go_to_the_earlier_row_in_every_form_and_on_every_call(dtype):
    rows = np.random.default_rng(0).integers(0, 3, (3000, 19)).astype(dtype)
    chosen, queries = np.arange(0, 3000, 2), rows[:50].astype(np.float32)
    scanner = Scanner(Vectors.view_of(rows), chosen, keep_codes=True)
    truth = np.argsort(cdist(queries, rows[chosen], "sqeuclidean"), kind="stable")[:, :20]
    for _ in range(6):
        np.testing.assert_array_equal(scanner.search(queries, 20)[0], chosen[truth])


@pytest.mark.parametrize("by_product", [False, True])
@pytest.mark.parametrize("sampled_rows_are_special", [False, True])
def test_a_large_k_is_exact_even_if_the_sample_misleads(by_product, sampled_rows_are_special):
    rows = np.random.default_rng(0).integers(-3, 4, (4000, 12)).astype(np.float32)
    rows[::16, 0] += 20 * sampled_rows_are_special
    queries, scanner = rows[:33], Scanner(Vectors(rows), by_product=by_product, keep_codes=True)
    costs = -queries @ rows.T if by_product else cdist(queries, rows, "sqeuclidean")
    truth = np.argsort(costs, kind="stable")[:, :300]
    for count in (33, 1, 2, 33, 33, 1):
        np.testing.assert_array_equal(scanner.search(queries[:count], 300)[0], truth[:count])


@quick
@given(st.lists(st.lists(st.sampled_from([0.0, -0.0, 1.5]), min_size=3, max_size=3), min_size=1))
def test_twins_are_the_equal_rows_in_order(rows):
    representatives = first_copies(Vectors(np.array(rows, np.float32)))
    assert representatives.tolist() == [rows.index(row) for row in rows]
    later = [rows.index(r, at + 1) if r in rows[at + 1 :] else -1 for at, r in enumerate(rows)]
    chain = duplicate_chain(representatives)
    assert later == ([-1] * len(rows) if chain is None else chain.tolist())


def test_threads_that_race_to_make_the_lasting_codes_all_get_their_answers():
    rows = np.random.default_rng(0).standard_normal((3000, 32), np.float32)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(300):
            search = partial(Scanner(Vectors(rows), keep_codes=True).search, k=10)
            found = [ids[0, 0] for ids, _ in pool.map(search, rows[:30, None])]
            assert found == list(range(30))
