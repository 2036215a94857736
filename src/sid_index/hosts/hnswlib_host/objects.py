"""hnswlib's objects: taking them apart and making them."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sid_index.hosts.adapter import build_advice
from sid_index.hosts.adding import batches
from sid_index.hosts.contents import Contents
from sid_index.hosts.graphs import HostGraph, counted
from sid_index.hosts.hnswlib_host import files
from sid_index.hosts.hnswlib_host.records import DELETED, LABEL_WORDS, Records
from sid_index.search.vectors import block_slices

_KEPT = ("max_elements", "M", "ef_construction", "ef", "seed", "allow_replace_deleted")


def library() -> ModuleType:
    try:
        import hnswlib
    except ImportError as error:
        raise ImportError(
            'Making an hnswlib index needs hnswlib: pip install "sid-index[hnswlib]"'
        ) from error
    return hnswlib


def space_of(host: Any) -> str:
    return re.findall(r"space='(\w+)'", repr(host))[0]  # a BFIndex tells it nowhere else


def index_records(host: Any) -> Records:
    if "persist_dirty" in dir(host):
        raise TypeError(
            "This index is from chroma-hnswlib, a fork that is not supported. "
            + build_advice(space_of(host))
        )
    state = host.__getstate__()[0]
    if not state["index_inited"]:
        raise ValueError("The hnswlib index is not initialised. Call init_index or load_index.")
    count = state["cur_element_count"]
    words = state["data_level0"].view(np.int32).reshape(count, state["size_data_per_element"] // 4)
    upper = state["link_lists"].view(np.int32).reshape(-1, 1 + state["max_M"])
    settings = {"class": "Index"} | {name: state[name] for name in _KEPT}
    levels = state["element_levels"][:count]
    return Records(words, state["dim"], settings, levels, upper, state["enterpoint_node"])


def flat_records(host: Any, folder: Path) -> Records:
    """A BFIndex shows its rows only by saving them."""
    try:
        host.init_index(0)  # any other call crashes the process if the index is not initialised
    except RuntimeError:
        host.save_index(str(folder / "index"))
    else:
        raise ValueError("The BFIndex was not initialised. Make a new one, and call init_index.")
    if not files.is_index_file(folder / "index"):
        raise OSError(f"The BFIndex could not be copied through {folder}. Free some space there.")
    return files.parse(folder / "index")


def empty_host(space: str, dim: int, settings: Mapping[str, Any], count: int) -> Any:
    """A host with room for at least `count` rows."""
    capacity = max(settings["max_elements"], count)
    host = getattr(library(), "BFIndex" if settings["class"] == "BFIndex" else "Index")(space, dim)
    if settings["class"] == "BFIndex":
        host.init_index(capacity)
        return host
    host.init_index(
        capacity,
        M=settings["M"],
        ef_construction=settings["ef_construction"],
        random_seed=settings["seed"],
        allow_replace_deleted=settings["allow_replace_deleted"],
    )
    host.set_ef(settings["ef"])
    return host


def filled_by_adding(contents: Contents) -> Any:
    vectors, labels = contents.vectors, contents.labels.view(np.uint64)
    host = empty_host(contents.metric, vectors.dim, contents.blueprint.settings, len(labels))
    if contents.blueprint.threads:
        host.set_num_threads(contents.blueprint.threads)
    for part in batches(len(labels), vectors.dim):
        host.add_items(vectors.take(part), labels[part])
    if contents.live is not None:
        remove = getattr(host, "mark_deleted", None) or host.delete_vector
        for label in labels[~contents.live].tolist():
            remove(label)
    return host


def filled_with_graph(contents: Contents, graph: HostGraph) -> Any:
    settings, count = contents.blueprint.settings, len(contents.labels)
    capacity = max(settings["max_elements"], count)
    template = empty_host(contents.metric, contents.vectors.dim, {**settings, "max_elements": 0}, 0)
    state = template.__getstate__()[0]
    state.update(
        max_elements=capacity,
        cur_element_count=count,
        ep_added=True,
        enterpoint_node=graph.entry,
        max_level=graph.top_level,
        has_deletions=contents.live is not None and not contents.live.all(),
        num_threads=contents.blueprint.threads or state["num_threads"],
        label_lookup_external=np.ascontiguousarray(contents.labels).view(np.uint64),
        label_lookup_internal=np.arange(count, dtype=np.uint32),
        element_levels=np.pad(graph.levels.astype(np.int32), (0, capacity - count)),
        data_level0=_records_of(contents, graph).words.view(np.int8).ravel(),
        link_lists=counted(graph.upper).view(np.int8).ravel(),
    )
    return library().Index(state)


def _records_of(contents: Contents, graph: HostGraph) -> Records:
    dim = contents.vectors.dim
    words = np.empty((len(graph.base), 1 + graph.base.shape[1] + dim + LABEL_WORDS), np.int32)
    records = Records(words, dim, {})
    for part in block_slices(*words.shape):
        records.lists_in(words[part])[:] = counted(graph.base[part])
        records.vectors_in(words[part])[:] = contents.vectors.take(part)
    records.labels_in(words)[:] = contents.labels
    if contents.live is not None:
        words[~contents.live, 0] |= DELETED
    return records
