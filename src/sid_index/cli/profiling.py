"""A report on input of any size: beyond a limit, on a sample of its rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.cli.inputs import Input, index_of
from sid_index.cli.readers import VectorFile
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.reading import codec_for, read_host
from sid_index.index.base import Index, checked_sample
from sid_index.index.names import namer_of
from sid_index.report.comparison import MOST_QUERIES
from sid_index.report.health import health_of, live_vectors_of, unreachable_in
from sid_index.report.report import Report
from sid_index.search.vectors import Rows, Vectors

_MOST_ROWS, _MOST_VALUES = 100_000, 50_000_000
_HOST = "HNSW16,Flat"


@dataclass(frozen=True, eq=False)
class _Whole:
    """All rows of an input. A host also has a blueprint."""

    vectors: Vectors
    ids: NDArray[Any]
    metric: str | None
    unreachable: Rows | None = None
    blueprint: Blueprint | None = None


def report_on(
    source: Input,
    metric: str | None,
    queries: Any,
    k: int,
    most: int | None,
    settings: dict[str, Any],
) -> Report:
    """A saved index has its ID already, so it is never sampled."""
    if not isinstance(source, Index) and most != 0:
        whole = _of_host(source, metric) if isinstance(source, Path) else _of_vectors(source)
        most = most or min(_MOST_ROWS, _MOST_VALUES // whole.vectors.dim)
        if len(whole.ids) > most:
            return _on_sample(whole, queries, k, most, settings)
    return index_of(source, metric, **settings).report(queries, k)


def _of_vectors(source: VectorFile) -> _Whole:
    ids = np.arange(len(source.vectors)) if source.ids is None else source.ids
    return _Whole(Vectors.view_of(source.vectors), ids, source.metric)


def _of_host(path: Path, metric: str | None) -> _Whole:
    host = read_host(path, metric=metric)
    labels = host.labels if host.live is None else host.labels[host.live]
    ids = np.array(namer_of(host.blueprint)(labels), object)
    return _Whole(live_vectors_of(host), ids, host.metric, unreachable_in(host), host.blueprint)


def _on_sample(whole: _Whole, queries: Any, k: int, count: int, settings: dict[str, Any]) -> Report:
    order = np.random.default_rng(settings.get("seed", 0)).permutation(len(whole.ids))
    rows, others = np.sort(order[:count]), order[count : count + MOST_QUERIES]
    if queries is not None and whole.blueprint is not None:
        queries = checked_sample(codec_for(whole.blueprint), queries)
    if queries is None and len(others) == MOST_QUERIES:
        queries = whole.vectors.take(others)
    health = health_of(whole.vectors, whole.unreachable, lambda found: whole.ids[found].tolist())
    sample = VectorFile(whole.vectors.take(rows), whole.ids[rows], whole.metric)
    findings = index_of(sample, index=_HOST, **settings).report(queries, k).findings
    if (of_host := whole.blueprint) is not None:
        truth, is_lossy = of_host.truth_in_words, of_host.truth == "decoded"
        compared = replace(findings.comparison, truth=truth, is_lossy=is_lossy)
        findings = replace(findings, comparison=compared)
    return Report(replace(findings, host=_HOST, points=len(whole.ids), health=health))
