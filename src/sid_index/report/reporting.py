"""Gathering what a report shows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.dimension.points import Source, euclidean_points
from sid_index.dimension.scales import METHODS, Scales, measure_scales
from sid_index.engines.protocol import Points
from sid_index.engines.registry import name_of
from sid_index.hosts.contents import Contents
from sid_index.index.base import Index, checked_sample
from sid_index.index.names import Name, namer_of
from sid_index.kernels.threads import using_threads
from sid_index.partitioning.components import FEWEST_POINTS, GlobalDimension, measure_components
from sid_index.progress import showing_progress, stage
from sid_index.report.comparison import compare
from sid_index.report.engines import compare_engines
from sid_index.report.health import health_of, highest, live_vectors_of, unreachable_in
from sid_index.report.records import Findings, Share
from sid_index.report.report import Report
from sid_index.search.vectors import Floats, Rows

_MOST_ROWS, _MOST_VALUES, _CENTRES = 100_000, 50_000_000, 2500  # for the dimension of the whole
_PERCENTILES = (5, 25, 50, 75, 95)
_ON_THE_MAP = 6000
_HUB_K, _HUB_RECALL, _HUB_QUERIES = 10, 0.9, 40_000
_HUB_MICROSECONDS = 1e7  # fewer queries are asked if they would take longer
_LEAST_RETURNS = 10  # in a sample, fewer than this may be chance


def report_of(index: Index, queries: Any, k: int, progress: bool | None) -> Report:
    if queries is not None:
        checked_sample(index._codec, queries)
    with showing_progress(progress), using_threads(index._blueprint.threads):
        with index._unchanging:
            points = index._engine.points()
            host = _contents(index)
            ids = index.ids
        return Report(_findings(index, points, host, ids, queries, k))


def _contents(index: Index) -> Contents | None:
    try:
        return index._engine.contents(index._current_blueprint(), keep_hidden=False)
    except TypeError:  # codes that only the host itself can hold
        return None


def _findings(
    index: Index, points: Points, host: Contents | None, ids: NDArray[Any], queries: Any, k: int
) -> Findings:
    """The live rows of `host` are the points, and `ids` label them."""
    settings, blueprint = index._engine.settings, index._blueprint
    if len(ids) < 2:
        raise ValueError(f"A report needs at least 2 points, but there are {len(ids)}. Add more.")
    rng, namer = np.random.default_rng(settings.seed), namer_of(blueprint)
    values = points.structural_id
    on_map = rng.permutation(len(values))[:_ON_THE_MAP]
    compared = compare(index, points, host, queries, k)
    overall, scales = _dimensions(points, rng, settings.seed)
    vectors = points.vectors() if host is None else live_vectors_of(host)

    def names(rows: Rows) -> list[Name]:
        return namer(ids[rows])

    return Findings(
        title="Indexability report",
        host=blueprint.description,
        points=len(values),
        measured_points=len(values),
        dimension=blueprint.dim,
        metric=blueprint.distance,
        estimator=settings.estimator,
        median_id=float(np.median(values)),
        id_percentiles={q: float(np.percentile(values, q)) for q in _PERCENTILES},
        global_dimension=overall,
        partitions=shares_of(values, points.partitions),
        hardest=highest(values, names),
        hubs=highest(_hubness(points, compared.ours.overall.microseconds, rng), names),
        health=health_of(vectors, None if host is None else unreachable_in(host), names),
        comparison=compared,
        engine=name_of(index._engine),
        engines=compare_engines(index, host, compared, queries) if host else (),
        scales=scales,
        structural_id=values,
        map_vectors=points.take(on_map),
        map_id=values[on_map],
    )


def shares_of(values: Floats, partitions: NDArray[Any]) -> tuple[Share, ...]:
    groups = {int(each): values[partitions == each] for each in np.unique(partitions)}
    return tuple(
        Share(each, len(group), *np.percentile(group, (0, 50, 100)).tolist())
        for each, group in groups.items()
    )


def _dimensions(
    points: Points, rng: np.random.Generator, seed: int
) -> tuple[GlobalDimension | None, tuple[Scales, ...]]:
    """Nothing, if there are too few points."""
    count, dim = len(points.labels), points.take(np.arange(1)).shape[1]
    chosen = np.sort(rng.permutation(count)[: min(_MOST_ROWS, _MOST_VALUES // dim)])
    sample = euclidean_points(Source(points.take(chosen))).with_near_copies_merged(None, seed)
    if len(sample.distinct) < FEWEST_POINTS:
        return None, ()
    overall = measure_components(sample, _CENTRES, seed)
    with stage("Measuring dimension against scale"):
        return overall, tuple(measure_scales(sample, each, _CENTRES, seed) for each in METHODS)


def _hubness(points: Points, microseconds: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """How often each point is among others' neighbours, beside the mean; NaN if rarely."""
    count = len(points.labels)
    own = rng.permutation(count)[: min(_HUB_QUERIES, int(_HUB_MICROSECONDS / microseconds) + 1)]
    with stage("Looking for hubs"):
        found, _ = points.search(points.take(own), min(_HUB_K, count - 1), _HUB_RECALL, own)
    returns = np.bincount(found[found >= 0], minlength=count)
    return np.where(returns < _LEAST_RETURNS, np.nan, returns * (count / found.size))
