"""Gathering what a report shows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from sid_index.core.state import Settings
from sid_index.engines.protocol import Points
from sid_index.hosts.adapter import Codec
from sid_index.hosts.contents import Contents
from sid_index.hosts.graphs import graph_in
from sid_index.index.base import Index, checked_sample
from sid_index.index.names import Name, namer_of
from sid_index.kernels.threads import using_threads
from sid_index.progress import showing_progress, stage
from sid_index.report.comparison import compare
from sid_index.report.records import Findings, Health, Listed, Share
from sid_index.report.report import Report
from sid_index.search.duplicates import first_copies
from sid_index.search.vectors import Floats, Rows, Vectors

RowNamer = Callable[[Rows], list[Name]]

_LISTED = 8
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
            host = index._engine.contents(index._current_blueprint(), keep_hidden=False)
            ids = index.ids
        return Report(
            _findings(points, index._engine.settings, host, ids, index._codec, queries, k)
        )


def _findings(
    points: Points,
    settings: Settings,
    host: Contents,
    ids: NDArray[Any],
    codec: Codec,
    queries: Any,
    k: int,
) -> Findings:
    """The live rows of `host` are the points, and `ids` label them."""
    if len(ids) < 2:
        raise ValueError(f"A report needs at least 2 points, but there are {len(ids)}. Add more.")
    rng, namer = np.random.default_rng(settings.seed), namer_of(host.blueprint)
    values = points.structural_id
    on_map = rng.permutation(len(values))[:_ON_THE_MAP]
    compared = compare(points, settings, host, codec, queries, k)

    def names(rows: Rows) -> list[Name]:
        return namer(ids[rows])

    return Findings(
        title="Indexability report",
        host=host.blueprint.description,
        points=len(values),
        measured_points=len(values),
        dimension=host.blueprint.dim,
        metric=host.blueprint.distance,
        estimator=settings.estimator,
        median_id=float(np.median(values)),
        id_percentiles={q: float(np.percentile(values, q)) for q in _PERCENTILES},
        partitions=shares_of(values, points.partitions),
        hardest=_highest(values, names),
        hubs=_highest(_hubness(points, compared.ours.overall.microseconds, rng), names),
        health=health_of(live_vectors_of(host), unreachable_in(host), names),
        comparison=compared,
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


def health_of(vectors: Vectors, lost: Rows | None, names: RowNamer) -> Health:
    with stage("Looking for duplicates"):
        copies = np.bincount(first_copies(vectors))
        return Health(
            duplicates=len(vectors) - int(np.count_nonzero(copies)),
            most_copied=_highest(np.where(copies > 1, copies, np.nan), names),
            zero_rows=int(sum((~block.any(axis=1)).sum() for block in vectors.blocks())),
            unreachable=None if lost is None else len(lost),
            some_unreachable=() if lost is None else tuple(names(lost[:_LISTED])),
        )


def live_vectors_of(host: Contents) -> Vectors:
    return host.vectors if host.live is None else host.vectors.subset(np.flatnonzero(host.live))


def unreachable_in(host: Contents) -> Rows | None:
    """Of the live rows, those to which no path leads from any upper level of the host's graph."""
    if (graph := graph_in(host.blueprint)) is None:
        return None
    starts = np.union1d(np.flatnonzero(graph.levels), graph.entry)
    used = graph.base >= 0
    edges = np.ones(used.sum()), graph.base[used], np.append(0, used.sum(axis=1).cumsum())
    links = sparse.csr_array(edges, shape=(len(used), len(used)))
    lost = np.isinf(dijkstra(links, indices=starts, min_only=True))
    return np.flatnonzero(lost if host.live is None else lost[host.live])


def _hubness(points: Points, microseconds: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """How often each point is among others' neighbours, beside the mean; NaN if rarely."""
    count = len(points.labels)
    own = rng.permutation(count)[: min(_HUB_QUERIES, int(_HUB_MICROSECONDS / microseconds) + 1)]
    with stage("Looking for hubs"):
        found, _ = points.search(points.take(own), min(_HUB_K, count - 1), _HUB_RECALL, own)
    returns = np.bincount(found[found >= 0], minlength=count)
    return np.where(returns < _LEAST_RETURNS, np.nan, returns * (count / found.size))


def _highest(values: NDArray[Any], names: RowNamer) -> tuple[Listed, ...]:
    """NaN is never listed."""
    rows = np.argsort(-values, kind="stable")[:_LISTED]
    rows = rows[~np.isnan(values[rows])]
    return tuple(map(Listed, names(rows), values[rows].tolist()))
