"""hnswlib ⇄ plain arrays."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_size
from sid_index.hosts import originals
from sid_index.hosts.adapter import Codec, Searcher, check_metric
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.hnswlib_host import files, maker, objects
from sid_index.hosts.hnswlib_host.records import Records
from sid_index.hosts.hnswlib_host.steered import SteeredHnswlib
from sid_index.hosts.mapped import streamed
from sid_index.hosts.normalising import is_off_unit, unit_rows
from sid_index.hosts.relinking import graph_for
from sid_index.search.vectors import Floats, Rows, Vectors

_SAMPLE = 200

new_host, fill, keeping = maker.new_host, maker.fill, maker.keeping
prefers_steering, steer, restore = (
    SteeredHnswlib.prefers_steering,
    SteeredHnswlib.steer,
    SteeredHnswlib.restore,
)


class _CosineCodec(Codec):
    def mapped(self, rows: Floats) -> Floats:
        return unit_rows(rows)


def codec(blueprint: Blueprint) -> Codec:
    return _CosineCodec(blueprint) if blueprint.metric == "cosine" else Codec(blueprint)


def recognises(source: Any) -> bool:
    if isinstance(source, Path):
        return files.is_index_file(source)
    return any(kind.__module__ == "hnswlib" for kind in type(source).__mro__)


def read(source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Contents:
    if isinstance(source, Path):
        records = files.parse(source)
        if metric is None:
            raise ValueError(
                f"{source} is an hnswlib file, which does not record its metric. Give the one "
                "that it was built with: metric='l2', 'ip' or 'cosine'."
            )
        if metric == "cosine":
            _check_unit_length(records)
        return _contents(records, metric, None, vectors)
    space = objects.space_of(source)
    check_metric(metric, space)
    threads = source.num_threads if source.num_threads > 0 else None
    if isinstance(source, objects.library().Index):
        return _contents(objects.index_records(source), space, threads, vectors)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return _contents(objects.flat_records(source, Path(folder)), space, threads, vectors)


def write(contents: Contents) -> Any:
    settings = contents.blueprint.settings
    if settings["class"] == "Index" and len(contents.labels):
        graph = graph_for(contents, 2 * settings["M"], settings["M"], settings["ef_construction"])
        if graph is not None:
            return objects.filled_with_graph(contents, graph)
    return objects.filled_by_adding(contents)


def effort_setting(host: Any) -> str | None:
    return "ef" if hasattr(host, "set_ef") else None


def searcher(host: Any, effort: int) -> Searcher:
    host.set_num_threads(1)
    if effort_setting(host):
        host.set_ef(effort)

    def search(queries: NDArray[Any], k: int) -> Labels:
        try:
            return host.knn_query(queries, k)[0].view(np.int64)
        except RuntimeError:  # hnswlib fails a whole batch if one query reaches too few rows
            if len(queries) == 1:
                return np.full((1, k), -1)
            return np.vstack([search(query[None], k) for query in queries])

    return search


def _contents(
    records: Records, metric: str, threads: int | None, given: NDArray[Any] | None
) -> Contents:
    check_size(len(records.words), records.dim)
    blueprint = _blueprint(records, metric, threads)
    labels, live = records.labels_and_live()
    graph = records.graph()
    if given is None:
        vectors = Vectors.from_blocks(_blocks(records, metric), len(labels), records.dim)
    else:
        order = np.argsort(labels.view(np.uint64))
        vectors = _matching(given, records, np.argsort(order), codec(blueprint))
        labels, live, graph = labels[order], live[order], graph and graph.reordered(order)
    if graph is not None:
        blueprint = replace(blueprint, graph=graph.packed())
    links = None if graph is None else graph.base
    return Contents(vectors, metric, labels, None if live.all() else live, links, blueprint)


def _blueprint(records: Records, metric: str, threads: int | None) -> Blueprint:
    settings = records.settings
    degree = f" (M={settings['M']})" if "M" in settings else ""
    description = f"hnswlib {settings['class']}{degree}"
    return Blueprint(
        "hnswlib", "hnswlib", records.dim, metric, description, threads=threads, settings=settings
    )


def _blocks(records: Records, metric: str) -> Iterator[Floats]:
    for _, block in streamed(records.words, records.release):
        rows = np.ascontiguousarray(records.vectors_in(block))
        if metric == "cosine" and (off := is_off_unit(rows)).any():
            rows = np.where(off[:, None], unit_rows(rows), rows)
        yield rows


def _check_unit_length(records: Records) -> None:
    """A few rows may differ: hnswlib gets the length wrong if a row's squares underflow."""
    sample = records.vectors_in(records.words[:: max(1, len(records.words) // _SAMPLE)])
    lengths = np.linalg.norm(sample.astype(np.float64), axis=1)
    wrong = np.abs(lengths[lengths > 0] - 1) > 1e-2
    if 2 * wrong.sum() > len(wrong):
        raise ValueError(
            f"Its rows have lengths around {np.median(lengths):g}, so the index was not built for "
            "'cosine', which stores unit vectors. Use 'l2' or 'ip'."
        )


def _matching(given: NDArray[Any], records: Records, place: Rows, coder: Codec) -> Vectors:
    """The originals, after checking that row `place[i]` of them is the host's row i."""
    originals.check_shape(given, len(place), records.dim)
    vectors = originals.adopted(given, coder.to_stored)
    for part, block in streamed(records.words, records.release):
        rows, held = vectors.take(place[part]), coder.mapped(records.vectors_in(block).copy())
        originals.check_rows(place[part], rows, held, rows, given.dtype)
    return vectors
