"""The main job: from a host, or from vectors, to an index that holds a stated recall."""

from dataclasses import replace
from typing import Any

import numpy as np

from sid_index import hooks
from sid_index.checks import as_count, as_floats, as_matrix, as_recall
from sid_index.core.fitting import fit
from sid_index.core.slots import prepared
from sid_index.core.state import HIDDEN, LIVE, Settings
from sid_index.engines.graph import GraphEngine
from sid_index.engines.registry import ENGINES
from sid_index.hosts.contents import Blueprint, Contents
from sid_index.hosts.making import made_contents, made_host
from sid_index.hosts.reading import adapter_for, codec_for, read_host, steer_host
from sid_index.hosts.steered import SteeringAdapter
from sid_index.index.base import Index, checked_sample
from sid_index.index.dialects import index_of
from sid_index.kernels.threads import using_threads
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats
from sid_index.steering.engine import HostEngine
from sid_index.steering.fitting import first_state, fitted

_MOST_PARTITIONS = 64
_GRAPH_BYTES = 220  # that our links and codes add to a row, at the least
Options = tuple[float, int, str, bool, int]  # the fields of `Settings` after the metric


def augment(
    host: Any,
    *,
    recall: float = 0.95,
    queries: Any = None,
    partitions: int = 5,
    estimator: str = "structural",
    vectors: Any = None,
    metric: str | None = None,
    engine: str = "auto",
    adapt: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """A drop-in for a FAISS or hnswlib index, or its file, that holds `recall` in every partition.

    The host is left as it is, and may be dropped.

    queries: a sample of real queries to calibrate on.
    partitions: how many equal shares of the points, from easy to hard, each get the recall.
    estimator: the name of the measure of intrinsic dimension that orders them.
    vectors: the originals of a compressed host, in the order of its rows. A memory map will do.
    metric: "l2", "ip" or "cosine", for an hnswlib file, which omits it.
    engine: "graph" makes an index of our own. "host" keeps the host's structure, and steers its
        search. "auto" takes "host" for compressed IVF that a graph would more than double.
    adapt: whether a sample of real queries is checked against exact search, and sets the effort.
    progress: whether to show progress on stderr. By default, only on a terminal.
    """
    options = checked_options(recall, partitions, estimator, adapt, seed)
    _check_engine(engine)
    with showing_progress(progress):
        plain = host.to_host() if isinstance(host, Index) else host
        return _augmented(plain, metric, vectors, engine, options, queries)


def build(
    vectors: Any,
    index: str = "HNSW16,Flat",
    *,
    metric: str = "l2",
    ids: Any = None,
    recall: float = 0.95,
    queries: Any = None,
    partitions: int = 5,
    estimator: str = "structural",
    keep_originals: bool = True,
    engine: str = "auto",
    adapt: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> Any:
    """Make a host, from a FAISS factory string or "hnswlib", and `augment` it.

    metric: "l2", "ip" or "cosine".
    ids: a whole number for each vector. By default they count from 0.
    keep_originals: whether recall refers to `vectors` even if the host compresses them. A memory
        map is then used in place, so its file must stay as it is.
    engine: as for `augment`, but "auto" takes "graph" whenever the originals are kept.
    """
    options = checked_options(recall, partitions, estimator, adapt, seed)
    rows = as_matrix(vectors, "vectors")
    if queries is not None:  # before the long wait
        as_floats(queries, "the queries", rows.shape[1])
    _check_engine(engine)
    with showing_progress(progress):
        if engine == "graph" or (engine == "auto" and keep_originals):
            contents = made_contents(rows, index, metric, ids, keep_originals, with_links=False)
            return _with_graph(contents, options, queries)
        host, originals = made_host(rows, index, metric, ids, keep_originals)
        return _augmented(host, None, originals, engine, options, queries)


def _check_engine(engine: Any) -> None:
    if not isinstance(engine, str) or engine not in ("auto", *ENGINES):
        raise ValueError(f"engine must be one of {['auto', *ENGINES]}, but is {engine!r}.")


def _augmented(
    host: Any, metric: str | None, vectors: Any, engine: str, options: Options, queries: Any
) -> Index:
    if engine == "host" or (engine == "auto" and _is_better_steered(host, vectors is not None)):
        return _steered(host, metric, vectors, options, queries)
    return _with_graph(read_host(host, metric=metric, vectors=vectors), options, queries)


def _is_better_steered(host: Any, has_originals: bool) -> bool:
    adapter, source = adapter_for(host)
    return isinstance(adapter, SteeringAdapter) and adapter.prefers_steering(
        source, has_originals, _GRAPH_BYTES
    )


def _steered(host: Any, metric: str | None, vectors: Any, options: Options, queries: Any) -> Index:
    steering = steer_host(host, metric=metric, vectors=vectors)
    blueprint, state = (
        steering.blueprint,
        first_state(Settings(steering.metric, *options), steering),
    )
    del steering  # its labels take up to a fifth as much as the host
    sample = _checked_queries(blueprint, queries)
    with using_threads(blueprint.threads):
        engine = HostEngine(replace(state, fit=fitted(state)))
        if sample is not None:
            engine.calibrate(sample)
    return index_of(engine, blueprint)


def _checked_queries(blueprint: Blueprint, queries: Any) -> Floats | None:
    return None if queries is None else checked_sample(codec_for(blueprint), queries).copy()


def _with_graph(contents: Contents, options: Options, queries: Any) -> Index:
    blueprint, settings = contents.blueprint, Settings(contents.metric, *options)
    sample = _checked_queries(blueprint, queries)
    status = np.full(len(contents.labels), LIVE, np.uint8)
    if contents.live is not None:
        status[~contents.live] = HIDDEN
    with using_threads(blueprint.threads):
        state = fit(settings, contents.vectors, contents.labels, status, contents.links)
        engine = GraphEngine(prepared(state))
        if sample is not None:
            engine.calibrate(sample)
    return index_of(engine, blueprint)


def checked_options(recall: Any, partitions: Any, estimator: str, adapt: Any, seed: Any) -> Options:
    hooks.find("estimators", estimator)
    count = as_count(partitions, "partitions", most=_MOST_PARTITIONS)
    return as_recall(recall), count, estimator, bool(adapt), as_count(seed, "seed", 0, 2**63 - 1)
