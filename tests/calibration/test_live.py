"""The live check, on an index whose table was made too optimistic, and by itself."""

import copy
import json
import logging
import threading
from dataclasses import replace

import numpy as np
import pytest
from core.test_promise import QUERIES, ROWS, mixture, recalls, true_costs, untaught, usual

import sid_index
from sid_index.calibration.evidence import Evidence, WeightedMeans
from sid_index.calibration.levels import Levels, Request
from sid_index.calibration.live import LiveCheck


def overconfident():
    """Every column of its table claims more recall than it was fitted for."""
    index = untaught()
    state = index._engine.state
    table = state.table
    ratios, margins, work = (part[[1, 1]] for part in (table.ratios, table.margins, table.work))
    claims = 1 - (1 - table.recalls) / 8
    table = replace(table, recalls=claims, ratios=ratios, margins=margins, work=work)
    index._engine.state = state.evolved(table=table)
    return index


def checkers():
    return [each for each in threading.enumerate() if each.name == "sid-index-check"]


def test_a_shortfall_is_logged_once_and_the_raise_is_saved(caplog):
    index, costs = overconfident(), usual()[1]
    with caplog.at_level(logging.WARNING):
        assert recalls(index.search(QUERIES[:200], 10)[1], costs[:200]).mean() < 0.9
        for batch in np.array_split(mixture(3000, 7), 30):
            index.maintain()
            index.search(batch, 10)
    assert caplog.text.count("now go deeper") == 1
    assert recalls(copy.deepcopy(index).search(QUERIES, 10)[1], costs).mean() >= 0.94


def test_stats_tell_the_recall_that_queries_got():
    index, queries = overconfident(), mixture(2100, 8)
    assert index.stats()["recall"] is None
    buffer, found = np.empty((1, ROWS.shape[1]), np.float32), []
    for buffer[0] in queries:  # the check must not read the caller's array later
        found.append(index.search(buffer, 10)[1])
    index.maintain()
    stats = json.loads(json.dumps(index.stats()))
    truth = recalls(np.vstack(found), true_costs(queries, ROWS)).mean()
    assert stats["recall"] == pytest.approx(truth, abs=max(0.02, 3 * stats["recall_error"]))
    assert (stats["queries"], len(stats["recall_by_partition"])) == (2100, 5)
    assert 200 < stats["checks"] < 500


def test_checks_end_when_the_index_is_idle():
    index = untaught()
    index.search(QUERIES[:100], 10)
    assert checkers()
    for thread in checkers():
        thread.join(60)
    assert not checkers()
    assert index.stats()["checks"] > 0


def test_without_adapting_nothing_is_checked_and_answers_repeat():
    index = sid_index.build(ROWS[:12_000], adapt=False)
    first = index.search(QUERIES, 10)[1]
    for each in (index, copy.deepcopy(index)):
        alone = np.vstack([each.search(query, 10)[1] for query in QUERIES[:400, None]])
        np.testing.assert_array_equal(alone, first[:400])
    index.maintain()
    assert (index.stats()["recall"], index.stats()["checks"]) == (None, 0)


def test_later_checks_keep_to_their_share_of_the_cpu(monkeypatch):
    """On a clock of our own, where a search takes 1 and a check 200."""
    now, spent = [0.0], []
    check = LiveCheck(1, adapt=True, clock=lambda: now[0])
    monkeypatch.setattr(check, "_call_worker", lambda: None)
    queries = np.zeros((1000, 1), np.float32)

    def exact(asked, k):
        now[0] += 200 * len(asked)
        spent.append(200 * len(asked) * (check.plain.seen > 5000))
        return np.zeros((len(asked), k), np.float32), np.zeros(len(asked), int)

    for _ in range(505):
        started, now[0] = now[0], now[0] + 1000
        check.plain.seen += 1000
        check.submit(Request(1, 0.95), queries, queries, None, lambda: exact, started)
        check.finish()
    assert 0.01 < sum(spent) / 500_000 <= 0.05


@pytest.mark.parametrize(
    ("k", "truth", "raised"), [(1, 0.96, 0), (10, 0.96, 0), (10, 0.9, 1), (1, 0.8, 1)]
)
def test_evidence_tells_a_shortfall_from_bad_luck(k, truth, raised):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(40):
        evidence, found = Evidence(Request(k, 0.95)), False
        for query in range(320):
            chance = rng.beta(10 * truth, 10 * (1 - truth))
            evidence.add(np.array(query), rng.binomial(k, chance) / k, False, query % 5)
            found = found or (query % 32 == 31 and evidence.shortfall() is not None)
        verdicts.append(found)
    assert np.mean(verdicts) == pytest.approx(raised, abs=0.05)


def test_weighted_means_are_numpy_s():
    rng, means = np.random.default_rng(0), WeightedMeans(2)
    values, weights, parts = rng.random(500), rng.uniform(1, 40, 500), rng.integers(2, size=500)
    means.add(values, weights, parts)
    assert means.summary()["recall"] == pytest.approx(np.average(values, weights=weights))
    second = np.average(values[parts == 1], weights=weights[parts == 1])
    assert means.summary()["recall_by_partition"][1] == pytest.approx(second)


def test_raises_carry_over_to_stricter_requests_and_cuts_do_not():
    levels = Levels().with_level(Request(10, 0.95), 4, -2)
    assert levels.recalls(Request(12, 0.95)) == pytest.approx((0.975, 1 - 0.05 * 2**0.5))
    assert levels.of(Request(10, 0.99)) == levels.of(Request(10, 0.95, filtered=True)) == (4, 0)
    assert levels.of(Request(10, 0.9)) == levels.of(Request(100, 0.95)) == (0, 0)
    assert levels.without_cuts().of(Request(10, 0.95)) == (4, 0)
