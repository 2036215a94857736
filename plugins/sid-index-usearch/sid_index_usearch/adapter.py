"""USearch ⇄ plain arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import usearch
from numpy.typing import NDArray
from usearch.index import Index, MetricKind, ScalarKind

from sid_index.checks import check_finite, check_size
from sid_index.hosts import originals
from sid_index.hosts.adapter import BitCodec, Keeping, Searcher, build_advice, check_metric, require
from sid_index.hosts.adding import batches, rows_for_host
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.mapped import MappedFile, Release, streamed
from sid_index.hosts.normalising import unit_rows
from sid_index.hosts.relinking import graph_for
from sid_index.kernels.threads import thread_count
from sid_index.search.vectors import Floats, Rows, Vectors
from sid_index_usearch import layout, scalars
from sid_index_usearch.dialect import UsearchIndex
from sid_index_usearch.steered import SteeredUsearch

_METRICS = {"L2sq": "l2", "IP": "ip", "Cos": "cosine"}
_EXPANSIONS = {"expansion_add": 128, "expansion_search": 64}  # a file omits them
_VERSION = tuple(map(int, usearch.__version__.split(".")[:3]))

codec = scalars.codec
prefers_steering, steer, restore = (
    SteeredUsearch.prefers_steering,
    SteeredUsearch.steer,
    SteeredUsearch.restore,
)
dialects = {"usearch": UsearchIndex, "usearch-binary": UsearchIndex}


def recognises(source: Any) -> bool:
    return layout.is_index_file(source) if isinstance(source, Path) else isinstance(source, Index)


def read(source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Contents:
    if isinstance(source, Path):
        return _read_file(MappedFile(source), _EXPANSIONS, metric, vectors)
    if source.jit:
        raise _unsupported("a metric of your own", "")
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source.save(path := Path(folder, "index"))
        expansions = {name: getattr(source, name) for name in _EXPANSIONS}
        return _read_file(MappedFile(path), expansions, metric, vectors)


def write(contents: Contents) -> Any:
    blueprint, vectors = contents.blueprint, contents.vectors
    settings, host = blueprint.settings, empty_host(blueprint.dim, blueprint.settings)
    if len(vectors) == 0:
        return host
    widths = settings["base_connectivity"], settings["connectivity"]
    graph = graph_for(contents, *widths, settings["expansion_add"], may_build=True)
    assert graph is not None
    blocks = [
        scalars.bytes_of(rows, settings["dtype"], contents.metric) for rows in vectors.blocks()
    ]
    kinds = host.metric_kind.value, host.dtype.value
    stored = layout.Stored(np.vstack(blocks), contents.labels, graph, *kinds, host.ndim, host.multi)
    host.load(layout.serialised(stored, _VERSION))
    for name in _EXPANSIONS:
        setattr(host, name, settings[name])
    return host


def empty_host(dim: int, settings: Mapping[str, Any]) -> Any:
    return Index(
        ndim=dim,
        metric=getattr(MetricKind, settings["metric_kind"]),
        dtype=getattr(ScalarKind, settings["dtype"]),
        **{name: settings[name] for name in ("connectivity", "multi", *_EXPANSIONS)},
    )


def new_host(rows: NDArray[Any], index: str, metric: str, labels: Labels | None) -> Any:
    kind = next(name for name, ours in _METRICS.items() if ours == metric)
    if labels is not None and (labels == layout.REMOVED).any():
        raise ValueError("USearch keeps the id -1 for free slots. Give that row another id.")
    repeats = labels is not None and len(np.unique(labels)) < len(labels)
    return Index(ndim=rows.shape[1], metric=getattr(MetricKind, kind), dtype="f32", multi=repeats)


def fill(host: Any, rows: NDArray[Any], metric: str, labels: Labels | None) -> None:
    keys = np.arange(len(rows)) if labels is None else labels
    for part in batches(*rows.shape):
        host.add(keys[part], rows_for_host(rows[part], metric), threads=thread_count())


def keeping(host: Any) -> Keeping:
    return Keeping(is_exact=True, is_in_order=False)


def effort_setting(host: Any) -> str:
    return "expansion_search"


def searcher(host: Any, effort: int) -> Searcher:
    host.expansion_search = effort

    def search(queries: NDArray[Any], k: int) -> Labels:
        found = host.search(queries, k, threads=1)
        keys = np.atleast_2d(np.where(np.isnan(found.distances), -1, found.keys.view(np.int64)))
        return np.pad(keys, ((0, 0), (0, k - keys.shape[1])), constant_values=-1)

    return search


def _read_file(
    file: MappedFile, expansions: dict[str, int], metric: str | None, given: NDArray[Any] | None
) -> Contents:
    stored = layout.parse(file)
    blueprint = _blueprint(stored, expansions, given is not None)
    check_metric(metric, blueprint.metric)
    kept, graph = np.flatnonzero(stored.keys != layout.REMOVED), stored.graph
    blocks = _blocks(stored, blueprint, file.release)
    if blueprint.is_binary:
        if given is not None:
            raise ValueError("A binary index holds its vectors exactly. Leave vectors= out.")
        vectors = BitCodec.holding(stored.matrix[kept])
    elif given is None:
        vectors = Vectors.from_blocks(blocks, len(kept), stored.dim)
    else:
        order = np.argsort(stored.keys[kept].view(np.uint64), kind="stable")
        vectors, kept = _matching(given, blocks, np.argsort(order), blueprint), kept[order]
    if len(kept) < len(stored.keys):  # its graph passes through removed rows
        return Contents(vectors, blueprint.metric, stored.keys[kept], None, None, blueprint)
    graph = graph.reordered(kept)
    blueprint = replace(blueprint, graph=graph.packed())
    return Contents(vectors, blueprint.metric, stored.keys[kept], None, graph.base, blueprint)


def _blueprint(stored: layout.Stored, expansions: dict[str, int], has_originals: bool) -> Blueprint:
    kind, scalar = MetricKind(stored.metric).name, ScalarKind(stored.scalar).name
    is_binary = (kind, scalar) == ("Hamming", "B1") and stored.dim % 8 == 0
    if not is_binary and (kind not in _METRICS or scalar not in scalars.BITS or scalar == "B1"):
        raise _unsupported(f"the metric {kind} on {stored.dim} numbers of type {scalar}", kind)
    check_size(len(stored.keys), stored.dim)
    fits = 8 * stored.matrix.shape[1] == stored.dim * scalars.BITS[scalar]
    require(fits, "its vectors do not fit its dimension")
    settings = expansions | {
        "metric_kind": kind,
        "dtype": scalar,
        "multi": stored.multi,
        "connectivity": stored.graph.upper.shape[1],
        "base_connectivity": stored.graph.base.shape[1],
    }
    return Blueprint(
        adapter="usearch",
        dialect="usearch-binary" if is_binary else "usearch",
        dim=stored.dim,
        metric=_METRICS.get(kind, "l2"),
        description=f"USearch Index ({scalar}, connectivity {settings['connectivity']})",
        truth="decoded" if scalar in scalars.ROUNDED and not has_originals else "originals",
        settings=settings,
    )


def _blocks(stored: layout.Stored, blueprint: Blueprint, release: Release) -> Iterator[Floats]:
    """The rows that are not removed, in the stored space."""
    for part, block in streamed(stored.matrix, release):
        held = block[stored.keys[part] != layout.REMOVED]
        rows = scalars.floats_of(held, blueprint.settings["dtype"])
        check_finite(rows, "the vectors", part.start)
        yield unit_rows(rows) if blueprint.metric == "cosine" else rows


def _matching(
    given: NDArray[Any], blocks: Iterator[Floats], places: Rows, blueprint: Blueprint
) -> Vectors:
    """The originals, after checking that row `places[i]` of them is the host's row i."""
    originals.check_shape(given, len(places), blueprint.dim)
    vectors = originals.adopted(given, codec(blueprint).to_stored)
    scalar = blueprint.settings["dtype"]
    for held in blocks:
        own, places = np.split(places, [len(held)])
        if len(own):
            rows = vectors.take(own)
            originals.check_rows(own, rows, held, _worst_rounding(rows, scalar), given.dtype)
    return vectors


def _worst_rounding(rows: Floats, scalar: str) -> Floats:
    """For a cosine, USearch rounded the rows at a length that we no longer know."""
    if scalar == "I8":
        return rows + np.linalg.norm(rows, axis=1, keepdims=True) / 127
    return rows * np.float32(1 + {"BF16": 2**-7, "F16": 2**-9}.get(scalar, 0))


def _unsupported(what: str, kind: str) -> TypeError:
    metric = (_METRICS | {"Hamming": "hamming"}).get(kind)
    advice = build_advice(metric) if metric else "For another distance, use sid_index.multistep."
    return TypeError(f"A USearch index with {what} is not supported. {advice}")
