import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sid_index import multistep

seeded = settings(derandomize=True, deadline=None, max_examples=400, database=None)
batches = st.sampled_from([None, 1, 3, 8])


@st.composite
def problems(draw):
    """Distances, and candidates in any valid order. Small whole numbers make ties of all kinds."""
    top = draw(st.sampled_from([4, 12, 1000]))
    pairs = draw(st.lists(st.tuples(st.integers(0, top), st.integers(0, top // 3)), max_size=30))
    bounds = [max(distance - gap, 0) for distance, gap in pairs]
    order = sorted(draw(st.permutations(range(len(pairs)))), key=bounds.__getitem__)
    return np.array([pair[0] for pair in pairs], float), [(row, bounds[row]) for row in order]


def largest_ged(distances):
    balls = [(radius, (distances <= radius).sum()) for radius in np.unique(distances) if radius > 0]
    pairs = itertools.combinations(balls, 2)
    return max((math.log(n2 / n1) / math.log(r2 / r1) for (r1, n1), (r2, n2) in pairs), default=0.1)


def assert_brute_force(result, distances, k):
    nearest = np.argsort(distances, kind="stable")[:k]
    assert result.ids.tolist() == nearest.tolist()
    assert result.distances.tolist() == distances[nearest].tolist()


@seeded
@given(problems(), st.integers(1, 8), batches)
def test_the_exact_rule_equals_brute_force(problem, k, batch):
    distances, candidates = problem
    assert_brute_force(multistep(candidates, distances.take, k, batch=batch), distances, k)


@seeded
@given(problems(), st.integers(1, 8), batches, st.sampled_from([1, 1.01, 3]))
def test_t_at_or_above_the_largest_ged_equals_brute_force(problem, k, batch, factor):
    distances, candidates = problem
    t = largest_ged(distances) * factor
    assert_brute_force(multistep(candidates, distances.take, k, t, batch=batch), distances, k)


@seeded
@given(problems(), st.integers(1, 8))
def test_the_exact_rule_evaluates_only_what_it_must(problem, k):
    distances, candidates = problem
    radius = np.sort(distances)[k - 1] if len(distances) >= k else math.inf
    needed = sum(bound <= radius for _, bound in candidates)
    assert multistep(candidates, distances.take, k).evaluations == needed


@seeded
@given(problems(), st.integers(1, 8), st.sampled_from([0.37, 1.13, 2.71, 6.3]))
def test_the_test_stops_where_the_published_inequality_first_holds(problem, k, t):
    distances, candidates = problem
    found = []
    for row, bound in candidates:
        confirmed = [value for value in found if value < bound]
        if len(found) >= k and confirmed:
            r1, r2 = max(confirmed), sorted(found)[k - 1]
            if bound > r2 or (r1 > 0 and len(confirmed) * (r2 / r1) ** t < k + 1):
                break
        found.append(distances[row])
    assert multistep(candidates, distances.take, k, t).evaluations == len(found)


def test_an_endless_stream_is_read_one_candidate_past_the_last_evaluation():
    counter = itertools.count()
    result = multistep(((n, n) for n in counter), lambda n: n + 2.5, 3)
    assert (result.ids.tolist(), result.evaluations, next(counter)) == ([0, 1, 2], 5, 6)


def test_batches_are_bounded_and_every_evaluation_is_counted():
    calls = []

    def distance(ids):
        calls.append(ids)
        return np.add(ids, 20)

    result = multistep(((n, n) for n in range(99)), distance, 3, batch=8)
    assert [len(call) for call in calls] == [8, 8, 7]
    assert result.evaluations == 23


@pytest.mark.parametrize("batch", [None, 4])
def test_a_budget_caps_the_evaluations(batch):
    result = multistep(((n, 0) for n in range(99)), np.ones_like, 3, budget=10, batch=batch)
    assert result.evaluations == 10


@pytest.mark.parametrize("ids", [["b", "c"], [(1, 2), (3, 4)], [1, "a"], [2**64 - 2, 2**64 - 1]])
def test_ids_come_back_as_given_and_once(ids):
    assert multistep([(name, 0) for name in ids * 2], lambda _: 1, 3).ids.tolist() == ids


def test_float32_rounding_in_a_tight_bound_is_no_error():
    assert multistep([(0, np.float32(0.1))], lambda _: 0.1, 1).distances.tolist() == [0.1]


@pytest.mark.parametrize(
    ("candidates", "value", "options", "message"),
    [
        ([(7, 2.0)], 1.0, {}, "lower bound 2 of candidate 7 exceeds its true distance 1"),
        ([(0, 2.0), (1, 1.0)], 5.0, {}, "Candidate 1 is out of order"),
        ([(0, math.nan)], 5.0, {}, "lower bound of candidate 0 is NaN"),
        ([(0, 1.0)], math.nan, {}, "distance of candidate 0 is NaN"),
        ([(0, 1.0), (1, 1.0)], 5.0, {"batch": 2}, "one value per id"),
        ([], 1.0, {"t": 0}, "above 0"),
        ([], 1.0, {"t": math.nan}, "above 0"),
        ([], 1.0, {"budget": 1}, "budget must be at least 2"),
        ([], 1.0, {"batch": 0}, "batch must be at least 1"),
    ],
)
def test_bad_input_is_named(candidates, value, options, message):
    with pytest.raises(ValueError, match=message):
        multistep(candidates, lambda _: value, 2, **options)
