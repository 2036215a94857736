"""Our search beside the host's own, on the same queries and on one thread."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from sid_index.calibration.sampling import Sample
from sid_index.core.planning import Plan, usual_effort
from sid_index.core.routes import Route, Watches
from sid_index.core.state import REMOVED, State
from sid_index.hosts.adapter import Codec
from sid_index.hosts.contents import Contents
from sid_index.kernels.threads import using_threads
from sid_index.progress import stage
from sid_index.report.host_search import SEARCHABLE, Rival, only_rows
from sid_index.report.records import Comparison, HostTrials, Trial
from sid_index.report.trials import Exam, Search, Trials
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Rows
from sid_index.search.walk import NO_ROWS

MOST_QUERIES = 2000
_MOST_HIDDEN = 1 / 50  # hiding more of the host's rows would weaken its graph
_TARGETS = (0.8, 0.9, 0.95, 0.98, 0.99)
_PRECISION = 1.06  # of the host's setting
_MOST_SECONDS = 2.0  # of a trial after which the host's setting is doubled
_NEAR_ENOUGH = 0.01
_REPEATS = 2
_NO_GAIN = 0.001  # in recall, over two doublings of the host's setting


@dataclass(frozen=True, eq=False)
class _Questions:
    sample: Sample
    outside: NDArray[Any] | None  # as users would pass them; None if the codec cannot tell
    codec: Codec

    @property
    def stand_ins(self) -> bool:
        return bool(self.sample.own_rows[0] >= 0)


def compare(state: State, host: Contents, codec: Codec, queries: Any, k: int) -> Comparison:
    """`host` holds the state's rows. Without queries, stored points stand in."""
    questions = _questions(state, codec, queries)
    sample, settings = questions.sample, state.settings
    k = min(k, state.live_count - len(sample) * questions.stand_ins)
    truth = Plan(state, k, None).run(sample.queries, sample.own_rows).rows
    filed = state.partitions[truth[:, 0]], settings.partitions
    exam = Exam(state.vectors, settings.metric != "l2", sample.queries, *filed).with_truth(truth)
    ours = Trials(exam, partial(_our_search, state, questions, k))
    rival = _rival(state, host, questions, exam, k)
    with stage("Measuring recall and speed"), using_threads(1), threadpool_limits(1):
        for target in {*_TARGETS, settings.recall}:
            ours.at(target)
        of_host = (
            None if rival is None else _host_trials(*rival, ours, settings.recall, k, len(sample))
        )
    return Comparison(
        k=k,
        target=settings.recall,
        queries=len(sample),
        stand_ins=questions.stand_ins,
        truth=host.blueprint.truth_in_words,
        ours=ours.at(settings.recall),
        curve=ours.curve,
        host=of_host,
    )


def _questions(state: State, codec: Codec, queries: Any) -> _Questions:
    rng = np.random.default_rng([state.settings.seed, 2])  # not calibration's sample
    if queries is not None:
        outside = np.atleast_2d(queries)
        outside = outside[rng.permutation(len(outside))[:MOST_QUERIES]]
        return _Questions(Sample.outside(codec.to_stored(outside)), outside, codec)
    count = min(MOST_QUERIES, max(int(state.live_count * _MOST_HIDDEN), 1))
    sample = Sample.stored(state.vectors, state.live_rows, count, rng)
    with suppress(RuntimeError):  # FAISS cannot reverse every transform
        return _Questions(sample, codec.to_outside(sample.queries), codec)
    return _Questions(sample, None, codec)


def _our_search(state: State, questions: _Questions, k: int, recall: float) -> Search:
    sample, outside, codec = questions.sample, questions.outside, questions.codec
    plan = Plan(state, k, usual_effort(state, k, recall))
    if not questions.stand_ins:
        # Adapt once to the whole sample. One partition's queries alone would look like drift.
        route = Watches().route(state, (k, recall), None)
        if isinstance(route, Route):
            route.run(sample.queries)
            plan = route.plan

    def search(which: Rows) -> Rows:
        # Mapping users' queries is part of the host's time, so it is part of ours.
        stored = sample.queries[which] if outside is None else codec.to_queries(outside[which])
        return plan.run(stored, sample.own_rows[which] if questions.stand_ins else NO_ROWS).rows

    return search


def _rival(
    state: State, host: Contents, questions: _Questions, exam: Exam, k: int
) -> tuple[Trials, str | None] | None:
    """The host, ready for trials, and the name of its setting."""
    outside = questions.outside
    if outside is None or host.blueprint.adapter not in SEARCHABLE:
        return None
    if questions.stand_ins:
        # A host that held the query itself would walk straight to its neighbours.
        held = state.live_rows if host.live is None else np.flatnonzero(state.status != REMOVED)
        host = only_rows(host, ~np.isin(held, questions.sample.own_rows))
    live = None if host.live is None else np.flatnonzero(host.live)
    truth, _ = Scanner(host.vectors, live, exam.by_product).search(exam.queries, k)
    rival = Rival.of(host)

    def search_at(setting: int) -> Search:
        rival.turn_to(setting)
        return lambda which: rival.search(outside[which], k)

    return Trials(replace(exam, vectors=host.vectors).with_truth(truth), search_at), rival.knob


def _host_trials(
    trials: Trials, knob: str | None, ours: Trials, target: float, k: int, queries: int
) -> HostTrials:
    tuned, fair = _tune(trials.at, knob, k, target, queries)
    for _ in range(_REPEATS):  # in turns, so that both meet the same load
        for setting in {each.setting for each in (tuned, fair) if each}:
            trials.repeat(setting)
        ours.repeat(target)
    return HostTrials(
        knob, trials.at(tuned.setting), fair and trials.at(fair.setting), trials.curve
    )


def _tune(
    trial: Callable[[int], Trial], knob: str | None, k: int, target: float, queries: int
) -> tuple[Trial, Trial | None]:
    """The least settings that meet the target on average, and in every partition."""

    def everywhere(found: Trial) -> bool:
        # The lowest of several noisy means is too low, so the host gets the benefit of the doubt.
        return found.overall.recall >= target and not found.short_of(target, errors=1)

    ladder = [trial(1 if knob in ("nprobe", None) else k)]
    while knob and _worth_doubling(ladder, everywhere(ladder[-1]), queries):
        ladder.append(trial(2 * int(ladder[-1].setting)))
    # A host that cannot meet the target is judged before its last, dearest gains.
    best = max(found.overall.recall for found in ladder)
    aim = target if best >= target else best - _NEAR_ENOUGH
    tuned = _least(trial, ladder, lambda found: found.overall.recall >= aim)
    return tuned or ladder[-1], _least(trial, ladder, everywhere)


def _worth_doubling(ladder: list[Trial], met: bool, queries: int) -> bool:
    """Past the target, trials only lengthen the curve, so they get less time."""
    last = ladder[-1].overall
    seconds = last.microseconds * queries / 1e6
    if met:
        return last.recall < _TARGETS[-1] and seconds < _MOST_SECONDS / 5 and not _level(ladder)
    return seconds < _MOST_SECONDS and not _level(ladder)


def _level(ladder: list[Trial]) -> bool:
    return len(ladder) > 2 and ladder[-1].overall.recall - ladder[-3].overall.recall < _NO_GAIN


def _least(
    trial: Callable[[int], Trial], ladder: list[Trial], suffices: Callable[[Trial], bool]
) -> Trial | None:
    high = next((int(found.setting) for found in ladder if suffices(found)), None)
    if high is None:
        return None
    low = max(high // 2, int(ladder[0].setting))
    while high > max(low * _PRECISION, low + 1):
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(trial(middle)) else (middle, high)
    return trial(high)
