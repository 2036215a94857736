"""From a host to plain arrays and back, through whichever adapter knows the host."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index import hooks
from sid_index.checks import as_matrix, as_metric, check_finite
from sid_index.hosts.adapter import Adapter, Codec
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.faiss_host import adapter as faiss_adapter
from sid_index.hosts.faiss_host import maker as faiss_maker
from sid_index.hosts.faiss_host.coding import coding_of
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.parts import take_apart
from sid_index.hosts.hnswlib_host import maker as hnswlib_maker
from sid_index.hosts.ids import as_labels
from sid_index.hosts.originals import adopted, is_mapped
from sid_index.search.vectors import block_slices


@fork_safe
def read_host(host_or_path: Any, *, metric: str | None = None, vectors: Any = None) -> Contents:
    """Copy a host, or its file, into plain arrays.

    `metric` is for a file that omits it. `vectors` are the originals of a compressed host.
    """
    source = Path(host_or_path) if isinstance(host_or_path, str | os.PathLike) else host_or_path
    metric = None if metric is None else as_metric(metric)
    originals = None if vectors is None else as_matrix(vectors, "vectors=")
    if isinstance(source, Path) and source.is_dir():
        raise IsADirectoryError(
            f"{source} is a folder. Pass the index file in it, such as index.faiss."
        )
    for provided in hooks.installed("hosts").values():
        if provided.value.recognises(source):
            return provided.value.read(source, metric, originals)
    if isinstance(source, Path):
        raise ValueError(
            f"{source} is not a FAISS or hnswlib index file, or is truncated. Pass a file written "
            "by faiss.write_index, faiss.write_index_binary or hnswlib's save_index. For a file "
            "from an augmented index's save, use sid_index.load."
        )
    raise TypeError(
        f"A {type(source).__name__} is not a supported host. Pass a FAISS or hnswlib index or the "
        "path of its file; to start from vectors, use sid_index.build."
    )


@fork_safe
def write_host(contents: Contents) -> Any:
    """A new host of the blueprint's kind that holds these rows.

    An HNSW host gets the blueprint's graph; without one, `contents.links` (most important first)
    as its level 0; without those, a graph of its own making.
    """
    graph = contents.blueprint.graph
    if "levels" in graph and len(graph["levels"]) != len(contents.labels):
        raise ValueError("The blueprint's graph is for other rows. Use `without_graph` on it.")
    return _adapter_of(contents.blueprint).write(contents)


def make_host(vectors: Any, index: str = "HNSW16,Flat", metric: str = "l2", ids: Any = None) -> Any:
    """Build a host from a FAISS factory string or "hnswlib". `vectors` may be a memory map."""
    rows, metric = as_matrix(vectors, "vectors"), as_metric(metric)
    if not isinstance(index, str):
        raise TypeError(f"index must be a FAISS factory string or 'hnswlib', but is {index!r}.")
    labels = None if ids is None else as_labels(ids, len(rows))
    _check_rows(rows)
    if index == "hnswlib":
        return hnswlib_maker.make_index(rows, metric, labels)
    return faiss_maker.make_index(rows, index, metric, labels)


def made_contents(
    rows: NDArray[Any], index: str, metric: str, ids: Any, keep_originals: bool
) -> Contents:
    """The contents of the host that `make_host` would build."""
    if keep_originals and index == "Flat" and is_mapped(rows):
        return _flat_over(rows, metric, None if ids is None else as_labels(ids, len(rows)))
    host = make_host(rows, index, metric, ids)
    return read_host(host, vectors=_originals_for(host, rows, ids) if keep_originals else None)


def _flat_over(rows: NDArray[Any], metric: str, labels: Labels | None) -> Contents:
    """A Flat host has nothing but its rows, so an empty one spares a copy of them."""
    _check_rows(rows)
    host = make_host(rows[:0], "Flat", metric, None if labels is None else labels[:0])
    empty = read_host(host, vectors=rows[:0])
    vectors = adopted(rows, codec_for(empty.blueprint).to_stored)
    return replace(
        empty, vectors=vectors, labels=np.arange(len(rows)) if labels is None else labels
    )


def _check_rows(rows: NDArray[Any]) -> None:
    for part in block_slices(*rows.shape):
        check_finite(rows[part], "the vectors", part.start)


def _originals_for(host: Any, rows: NDArray[Any], ids: Any) -> Any:
    """What to pass as `vectors` beside a host from `make_host`; None if its own rows serve."""
    loses = keeps_order = False
    if faiss_adapter.recognises(host):
        parts = take_apart(host)
        if parts.is_binary:
            return None
        loses = bool(parts.lossy_transforms) or not coding_of(parts.best_store).is_lossless
        keeps_order = not parts.lists_hold_labels
    labels = np.arange(0) if ids is None or keeps_order else as_labels(ids)
    if labels.min(initial=0) >= 0 and (labels[1:] > labels[:-1]).all():
        return rows if loses or is_mapped(rows) else None
    if loses and len(np.unique(labels)) < len(labels):
        raise ValueError(
            "A compressed IVF index cannot tell the originals of a repeated id apart. Start the "
            "factory string with 'IDMap,', or give each row its own id."
        )
    return rows[np.argsort(labels)] if loses else None


def codec_for(blueprint: Blueprint) -> Codec:
    return _adapter_of(blueprint).codec(blueprint)


def _adapter_of(blueprint: Blueprint) -> Adapter:
    return hooks.find("hosts", blueprint.adapter).value
