"""From a host to plain arrays and back, through whichever adapter knows the host."""

import os
from pathlib import Path
from typing import Any

from sid_index import hooks
from sid_index.checks import as_matrix, as_metric
from sid_index.hosts.adapter import Adapter, Codec
from sid_index.hosts.contents import Arrays, Blueprint, Contents
from sid_index.hosts.steered import SteeredHost, Steering, SteeringAdapter
from sid_index.search.vectors import Vectors


def read_host(host_or_path: Any, *, metric: str | None = None, vectors: Any = None) -> Contents:
    """Copy a host, or its file, into plain arrays.

    `metric` is for a file that omits it. `vectors` are the originals of a compressed host.
    """
    adapter, source = adapter_for(host_or_path)
    return adapter.read(source, *_checked(metric, vectors))


def steer_host(host_or_path: Any, *, metric: str | None = None, vectors: Any = None) -> Steering:
    """As `read_host`, but with a private copy of the host itself, for the host engine."""
    adapter, source = adapter_for(host_or_path)
    if not isinstance(adapter, SteeringAdapter):
        raise TypeError(
            f"The adapter for a {type(source).__name__} cannot steer it. Use engine='graph'."
        )
    return adapter.steer(source, *_checked(metric, vectors))


def restore_host(
    blueprint: Blueprint, arrays: Arrays, originals: Vectors | None, mapped: bool
) -> SteeredHost:
    adapter = adapter_of(blueprint)
    if not isinstance(adapter, SteeringAdapter):
        raise ValueError(f"The adapter {blueprint.adapter!r} cannot steer its host. Upgrade it.")
    return adapter.restore(blueprint, arrays, originals, mapped)


def _checked(metric: Any, vectors: Any) -> tuple[str | None, Any]:
    originals = None if vectors is None else as_matrix(vectors, "vectors=")
    return None if metric is None else as_metric(metric), originals


def adapter_for(host_or_path: Any) -> tuple[Adapter, Any]:
    """The adapter that knows a host or its file, and the source as adapters take it."""
    source = Path(host_or_path) if isinstance(host_or_path, str | os.PathLike) else host_or_path
    if isinstance(source, Path) and source.is_dir():
        raise IsADirectoryError(
            f"{source} is a folder. Pass the index file in it, such as index.faiss."
        )
    for provided in hooks.installed("hosts").values():
        if provided.value.recognises(source):
            return provided.value, source
    if isinstance(source, Path):
        raise ValueError(
            f"{source} is not a FAISS or hnswlib index file, or is truncated. Pass a file written "
            "by faiss.write_index, faiss.write_index_binary or hnswlib's save_index. For a file "
            "from an augmented index's save, use sid_index.load. USearch needs the plugin "
            "sid-index-usearch."
        )
    raise TypeError(
        f"A {type(source).__name__} is not a supported host. Pass a FAISS or hnswlib index or the "
        "path of its file; to start from vectors, use sid_index.build. USearch needs the plugin "
        "sid-index-usearch."
    )


def write_host(contents: Contents) -> Any:
    """A new host of the blueprint's kind that holds these rows.

    An HNSW host gets the blueprint's graph; without one, `contents.links` (most important first)
    as its level 0; without those, a graph of its own making.
    """
    graph = contents.blueprint.graph
    if "levels" in graph and len(graph["levels"]) != len(contents.labels):
        raise ValueError("The blueprint's graph is for other rows. Use `without_graph` on it.")
    return adapter_of(contents.blueprint).write(contents)


def codec_for(blueprint: Blueprint) -> Codec:
    return adapter_of(blueprint).codec(blueprint)


def adapter_of(blueprint: Blueprint) -> Adapter:
    return hooks.find("hosts", blueprint.adapter).value
