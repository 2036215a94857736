"""Taking over a FAISS index for the host engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Arrays, Blueprint, Labels
from sid_index.hosts.faiss_host import files
from sid_index.hosts.faiss_host.coding import coding_of
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.parts import Parts, is_fast_scan, is_ivf, name_of, take_apart
from sid_index.hosts.faiss_host.reader import (
    blueprint_of,
    check_index,
    labels_of,
    originals_of,
    stored_rows,
)
from sid_index.hosts.faiss_host.steered_calls import RELEASE
from sid_index.hosts.faiss_host.steered_cores import (
    core_of,
    core_settings,
    serialised,
    serialised_wrappers,
    viewed,
)
from sid_index.hosts.faiss_host.steered_graphs import FaissRows
from sid_index.hosts.faiss_host.steered_lists import FaissLists, is_on_disk, steered_lists
from sid_index.hosts.faiss_host.stores import check_store, list_ids
from sid_index.hosts.mapped import MappedFile, Release, keep
from sid_index.hosts.steered import SteeredHost, Steering
from sid_index.search.vectors import Vectors


def prefers_steering(source: Any, has_originals: bool, graph_bytes: float) -> bool:
    """For compressed IVF that a graph would more than double, and for codes that it cannot hold."""
    with _opened(source) as (root, _):
        parts = take_apart(root)
        coding, store = coding_of(parts.best_store), parts.store
        if _least_release(parts) > RELEASE:
            return False
        if not has_originals and not coding.is_readable:
            return True
        if not is_ivf(store) or store.code_size >= 4 * store.d:
            return False
        own = store.code_size + 8
        if parts.refine_store is not None:
            return bool(graph_bytes > 2 * own + parts.refine_store.code_size)
        return bool(graph_bytes + (0 if has_originals else coding.held_bytes) > 2 * own)


@fork_safe
def steer(source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Steering:
    with _opened(source) as (root, release):
        parts = take_apart(root)
        check_index(parts, metric, vectors)
        if (least := _least_release(parts)) > RELEASE:
            raise ValueError(
                f"The host engine needs FAISS {least[0]}.{least[1]} or later for this "
                f"{name_of(core_of(parts))}. Upgrade FAISS, or use engine='graph'."
            )
        blueprint, core = blueprint_of(parts, vectors is not None), core_of(parts)
        labels, order = labels_of(parts, release)
        if vectors is not None:
            originals: Vectors | None = originals_of(parts, blueprint, vectors, order, release)
        else:
            originals = parts.refine_store and stored_rows(parts.refine_store, None, release)
        del order
        # A file is opened without its tables, whatever its author chose.
        precomputes = isinstance(source, Path) or getattr(core, "use_precomputed_table", 1) > 0
        blueprint = blueprint.with_settings(
            precomputes=precomputes, code_size=parts.store.code_size, **core_settings(core)
        )
        blueprint = replace(blueprint, arrays={"empty": serialised_wrappers(blueprint)})
        if is_ivf(core):
            owner = root if is_on_disk(core, or_mapped=not isinstance(source, Path)) else None
            host: SteeredHost = steered_lists(core, blueprint, _list_ids(parts, labels), owner)
        else:
            host = restore(blueprint, {"core": serialised(core)}, originals, mapped=True)
    return Steering(host, parts.metric, labels, None, originals, blueprint)


@fork_safe
def restore(
    blueprint: Blueprint, arrays: Arrays, originals: Vectors | None, mapped: bool
) -> SteeredHost:
    data = arrays["core"]
    core = viewed(data, blueprint)
    check_store(take_apart(core).store)
    if not is_ivf(core):
        return FaissRows(core, blueprint, data)
    host = FaissLists(core, blueprint, data)
    return host if mapped and is_on_disk(core, or_mapped=True) else host.in_memory()


@contextmanager
def _opened(source: Any) -> Iterator[tuple[Any, Release]]:
    if not isinstance(source, Path):
        yield source, keep
        return
    file = MappedFile(source)
    with files.faults_explained():
        yield files.open_index(file), file.release


def _least_release(parts: Parts) -> tuple[int, int]:
    """Earlier ones refuse the parameters of a search, or misread lists that are given."""
    core = core_of(parts)
    if parts.is_binary and (is_ivf(core) or parts.graph_index is not None):
        return 1, 14
    return (1, 13) if is_ivf(core) and is_fast_scan(core) and core.by_residual else (0, 0)


def _list_ids(parts: Parts, labels: Labels) -> Labels | None:
    """The ids in the lists, ascending; None if they count from 0."""
    if parts.refine_store is not None:
        if not _counts_up(np.sort(list_ids(parts.store, keep))):
            raise ValueError(
                "The ids in the IVF index are not the rows of the refine stage around it. "
                "Rebuild it, adding through the outermost index."
            )
    elif parts.lists_hold_labels and not _counts_up(labels):
        return labels
    return None


def _counts_up(ids: Labels) -> bool:
    ends = len(ids) == 0 or (ids[0] == 0 and ids[-1] == len(ids) - 1)
    return bool(ends and (ids[1:] > ids[:-1]).all())
