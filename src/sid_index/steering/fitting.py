"""From a host to all that steers it: structural ID, partitions, a model of its lists, a table."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.sampling import Sample
from sid_index.calibration.shares import assign, equal_cuts
from sid_index.calibration.stand_ins import NEW_TOPIC, STORED, unusual_stand_ins
from sid_index.core.state import Settings
from sid_index.hosts.steered import Steering
from sid_index.kernels.memory import release_freed_memory
from sid_index.kernels.threads import serial_blas
from sid_index.progress import stage
from sid_index.search.vectors import Floats, block_slices
from sid_index.steering.calibrating import KS, edges_of, fitted_table
from sid_index.steering.labels import RowLabels
from sid_index.steering.list_model import fitted_model
from sid_index.steering.measuring import UNMEASURED, Measures, measure
from sid_index.steering.rounds import SPACING_STEPS
from sid_index.steering.state import ID_LEVELS, Fit, SteeredState
from sid_index.steering.table import MODEL_KS, model_for
from sid_index.steering.tracing import (
    Trace,
    Truth,
    list_radius_ratios,
    traced_lists,
    traced_settings,
    with_candidates,
)

FEWEST_ROWS = 2000  # too few to calibrate on
_STORED, _FEWEST_STORED = 3000, 1200  # stand-ins; half as many again are unusual
_AFFORDABLE_PAIRS = 4e9  # of a stand-in and a row, beyond which the sample shrinks
_SHALLOW_K = 30  # beyond this, a third of the sample serves
_MOST_DEPTH, _PILOT = 6000, 100  # candidates that are reranked; queries that tell how many
_LEAST_NOISE = 0.1
_HITS = (3, 10, 10)  # neighbours from which each model of the lists learns
_HIT_RANGES = (3, 15, 150)


def first_state(settings: Settings, steering: Steering) -> SteeredState:
    labels, live = RowLabels.of(steering.labels), steering.live
    unfitted = Fit(np.empty(0, np.uint8), np.ones(ID_LEVELS, "f4"), np.empty(0, "f4"), 0.0)
    state = SteeredState(settings, steering.host, labels, steering.originals, unfitted)
    if live is None or live.all():
        return state
    dead = len(live) - int(np.count_nonzero(live))
    return replace(state, live=live, hidden=~live, dead_count=dead, hidden_count=dead)


def fitted(state: SteeredState) -> Fit:
    """It is fitted on all rows, live or not, since the host searches them all."""
    state = replace(state, live=None, hidden=None, dead_count=0, hidden_count=0)
    rng = np.random.default_rng(state.settings.seed)
    with serial_blas():
        measures = measure(state, rng)
        state = replace(state, fit=_measured_fit(state, measures))
        is_exhaustive = state.host.most_effort < 2 and state.originals is None
        if state.count >= FEWEST_ROWS and not is_exhaustive:
            with stage("Calibrating"):
                state = _calibrated(state, measures, rng)
    state.host.release()
    del measures
    release_freed_memory()
    return state.fit


def id_codes_of(values: Floats, levels: Floats) -> NDArray[np.uint8]:
    """The nearest of the rising levels."""
    middles, codes = (levels[1:] + levels[:-1]) / 2, np.empty(len(values), np.uint8)
    for part in block_slices(len(values), 1):
        codes[part] = assign(values[part], middles)
    return codes


def _measured_fit(state: SteeredState, measures: Measures) -> Fit:
    values, levels = measures.structural_id, np.ones(ID_LEVELS, np.float32)
    some = values[:: len(values) // 1_000_000 + 1]
    if len(some):
        levels = np.quantile(some, (np.arange(ID_LEVELS) + 0.5) / ID_LEVELS).astype(np.float32)
    cuts = equal_cuts(levels[id_codes_of(some, levels)], state.settings.partitions)
    longest = max(measures.longest, 1e-18) if state.by_product else 0.0
    fit = Fit(id_codes_of(values, levels), levels, cuts, longest)
    if state.host.lists is not None:
        return fit
    steps = np.rint(SPACING_STEPS * measures.log_spacings).clip(-128, 127)
    return replace(fit, spacings=steps.astype(np.int8))


def _calibrated(state: SteeredState, measures: Measures, rng: np.random.Generator) -> SteeredState:
    host, most_k = state.host, state.count // 8
    if host.effort_is_depth and host.most_effort:
        most_k = min(most_k, host.most_effort // 2)
    ks = [k for k in KS if k <= most_k]
    shallow, kinds, doubt = _stand_ins(state, measures, rng)
    third = np.arange(0, len(kinds), 3)
    deep = Truth.of(state, _part_of(shallow.sample, third), ks[-1])
    if host.lists is not None:
        state = _with_model(state, measures, (shallow, kinds), (deep, kinds[third]))
    traces: dict[int, tuple[Trace, NDArray[Any]]] = {}
    for truth, their_kinds, their_ks in (
        (shallow, kinds, [k for k in ks if k <= _SHALLOW_K]),
        (deep, kinds[third], [k for k in ks if k > _SHALLOW_K]),
    ):
        by_model = _traces(state, truth, min(_MOST_DEPTH, state.count // 4), measures, their_ks)
        traces |= {k: (by_model[model_for(k)], their_kinds) for k in their_ks}
    return replace(state, fit=replace(state.fit, table=fitted_table(state, traces, doubt)))


def _traces(
    state: SteeredState, truth: Truth, depth: int, measures: Measures, ks: list[int]
) -> dict[int, Trace]:
    models = sorted(set(map(model_for, ks)))
    if state.host.lists is None:
        fetched = 2 * ks[-1] if state.originals is None else depth
        traces = dict.fromkeys(models, traced_settings(state, truth, fetched))
    else:
        traces = {model: traced_lists(state, truth, measures.cells, model) for model in models}
    if state.originals is None:
        return traces
    depth = _depth_that_reaches(state, traces[models[0]], ks[-1], depth)
    ranked = with_candidates(state, traces[models[0]], depth)
    return {
        model: replace(ranked, efforts=trace.efforts, time_curve=trace.time_curve)
        for model, trace in traces.items()
    }


def _depth_that_reaches(state: SteeredState, trace: Trace, k: int, most: int) -> int:
    """How many candidates are worth tracing, judged from the first stored points."""
    ranks = with_candidates(state, trace.first(_PILOT), most).ranks
    assert ranks is not None
    usual = float(np.quantile(ranks[:, :k], 0.995, method="higher"))
    return int(min(max(3 * usual, 4 * k), most))


def _with_model(state: SteeredState, measures: Measures, *samples: Any) -> SteeredState:
    """It learns from the stand-ins that pass for usual, unless they hide their nearest rows."""
    host, lists = state.host, state.host.lists
    assert lists is not None
    models = []
    for most, count, reach in zip(MODEL_KS, _HITS, _HIT_RANGES, strict=True):
        truth, kinds = samples[most > _SHALLOW_K]
        ranks = np.linspace(0, min(reach, truth.rows.shape[1]) - 1, count).astype(int)
        radius_ratios = list_radius_ratios(state, truth, measures.traits)[:, ranks[-1]]
        chosen = (kinds != NEW_TOPIC) & (radius_ratios <= edges_of(state, radius_ratios, kinds)[0])
        hits = measures.cells[truth.rows[chosen][:, ranks]].astype(np.int64)
        models.append((host.mapped(truth.sample.queries[chosen]), hits))
    model = fitted_model(measures.traits, lists, models)
    return replace(state, fit=replace(state.fit, model=model))


def _stand_ins(
    state: SteeredState, measures: Measures, rng: np.random.Generator
) -> tuple[Truth, NDArray[np.int64], float]:
    """Stored points and then unusual queries, with their nearest rows; their kinds; the doubt."""
    count = int(np.clip(_AFFORDABLE_PAIRS / state.count, _FEWEST_STORED, _STORED))
    measured = np.flatnonzero(measures.copies < UNMEASURED)
    own = rng.choice(measured, min(count, len(measured) // 2), replace=False).astype(np.int32)
    del measured
    copies = measures.copies[own].astype(np.int64).clip(max=state.count // 8)
    points, doubt = _like_new(state, own, rng)
    stored = Truth.of(state, Sample(points, own, copies), _SHALLOW_K)
    spacing = float(np.exp(np.quantile(measures.log_spacings[own].astype(np.float64), 0.2) / 2))
    odd, kinds = unusual_stand_ins(state.take, own, len(own) // 2, spacing, rng)
    odd = replace(odd, queries=state.host.as_queries(odd.queries))
    order = np.argsort(kinds, kind="stable")  # so that any stride of them has all kinds
    unusual = Truth.of(state, _part_of(odd, order), _SHALLOW_K)
    truth = stored.followed_by(unusual)
    return truth, np.r_[np.full(len(own), STORED), kinds[order]], doubt


def _like_new(
    state: SteeredState, rows: NDArray[Any], rng: np.random.Generator
) -> tuple[Floats, float]:
    """Rows with the codes' error, which real queries have; and the doubt that is left.

    The size of the noise is only guessed, so each row gets another share of it.
    """
    points = state.take(rows)
    if state.originals is not None or (errors := state.host.code_errors(rows, rng)) is None:
        return points, 1
    shares = rng.uniform(_LEAST_NOISE, 1, (len(rows), 1)).astype(np.float32)
    return points + errors.drift + shares * errors.noise, errors.doubt


def _part_of(sample: Sample, places: NDArray[Any]) -> Sample:
    assert sample.hidden is not None
    return Sample(sample.queries[places], sample.own_rows[places], sample.hidden[places])
