import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from sid_index import multistep, t_for_recall
from sid_index.multi_step.calibration import Replay, Replays
from sid_index.multi_step.refinement import EXACT, Refinement, Stop

K = 10


@pytest.fixture(scope="module")
def searches():
    """(candidates, distance) for 700 queries, with the first 8 of 32 features as the bound."""
    points = np.random.default_rng(0).normal(size=(2_700, 32)) / np.arange(1, 33) ** 0.6
    true, cheap = (cdist(points[:700, :width], points[700:, :width]) for width in (32, 8))
    ranked = [np.argsort(bounds)[:800] for bounds in cheap]
    return [
        (list(zip(rows.tolist(), bounds[rows].tolist(), strict=True)), distances.take)
        for rows, bounds, distances in zip(ranked, cheap, true, strict=True)
    ]


def measure(searches, **stop):
    recalls, evaluations = [], []
    for candidates, distance in searches:
        result = multistep(candidates, distance, K, **stop)
        recalls.append(np.mean(result.distances <= np.sort(distance(np.arange(2_000)))[K - 1]))
        evaluations.append(result.evaluations)
    return np.mean(recalls), np.mean(evaluations)


@pytest.mark.parametrize("recall", [0.95, 0.985])
def test_the_chosen_t_holds_the_recall_on_new_queries_short_of_exactness(searches, recall):
    reached, _ = measure(searches[300:], t=t_for_recall(searches[:300], K, recall))
    assert recall <= reached < 0.999


def test_recall_95_takes_at_most_half_the_evaluations_of_the_exact_rule(searches):
    _, spent = measure(searches[300:], t=t_for_recall(searches[:300], K, 0.95))
    assert spent <= measure(searches[300:])[1] / 2


@pytest.mark.parametrize("batch", [None, 7])
@pytest.mark.parametrize("stop", [Stop(3.0), Stop(budget=30), Stop(9.0, 50), EXACT])
def test_a_replay_predicts_what_a_real_search_does(searches, stop, batch):
    sample = searches[:30]
    exact = [Refinement(distance, K, batch or 1).run(found, EXACT) for found, distance in sample]
    replays = Replays([Replay.of(search, search) for search in exact])
    predicted = replays.recalls(stop).mean(), replays.evaluations(stop)
    assert predicted == pytest.approx(measure(sample, t=stop.t, budget=stop.budget, batch=batch))


def test_neighbours_that_the_stream_never_offers_force_the_exact_rule(searches):
    def run(candidates, distance):
        return Refinement(distance, K).run(candidates, EXACT)

    halves = [Replay.of(run(found[::2], far), run(found, far)) for found, far in searches[:60]]
    assert Replays(halves).cheapest(0.9) == EXACT


def test_too_small_a_sample_is_refused_with_the_size_needed(searches):
    with pytest.raises(ValueError, match="at least 17"):
        t_for_recall(searches[:16], K, 0.95)
    assert t_for_recall(searches[:17], K, 0.95) < math.inf
    assert t_for_recall([], K, 1) == math.inf
