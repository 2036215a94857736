"""From plain arrays to a FAISS index."""

from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np

from sid_index.hosts.adapter import packed_bits
from sid_index.hosts.adding import batches
from sid_index.hosts.contents import Contents, Labels
from sid_index.hosts.faiss_host import nsg
from sid_index.hosts.faiss_host.buffers import resized
from sid_index.hosts.faiss_host.codecs import empty_parts, transformed
from sid_index.hosts.faiss_host.coding import coding_of
from sid_index.hosts.faiss_host.hnsw import highest_level, list_widths, write_graph
from sid_index.hosts.faiss_host.parts import Parts, is_ivf
from sid_index.hosts.faiss_host.quantised import Kept
from sid_index.hosts.faiss_host.stores import put_codes
from sid_index.hosts.faiss_host.tuning import write_tuning
from sid_index.hosts.relinking import graph_for, one_level_graph_for
from sid_index.search.vectors import Vectors


def write_index(contents: Contents) -> Any:
    if contents.live is not None and not contents.live.all():
        raise ValueError("FAISS cannot mark rows as deleted. Write only the live rows.")
    parts = empty_parts(contents.blueprint)
    write_tuning(parts, contents.blueprint.settings)
    if len(contents.labels):
        _fill_stores(parts, contents, _inner_ids(parts, contents.labels))
    put_labels(parts, contents.labels, contents.blueprint.settings)
    return parts.root


def put_labels(parts: Parts, labels: Labels, settings: Mapping[str, Any]) -> None:
    """Finish an index whose stores are filled: its counts, its ID map and its direct map."""
    for layer in parts.layers:
        layer.ntotal = len(labels)
    if parts.id_map is not None:
        put_ids(parts.id_map, labels)
    if is_ivf(parts.store):
        _restore_direct_map(parts.store, settings["direct_map"], _inner_ids(parts, labels))


def _inner_ids(parts: Parts, labels: Labels) -> Labels:
    return labels if parts.lists_hold_labels else np.arange(len(labels), dtype=np.int64)


def put_ids(id_map: Any, labels: Labels) -> None:
    resized(id_map.id_map, len(labels), np.int64)[:] = labels
    if hasattr(id_map, "construct_rev_map"):
        id_map.construct_rev_map()


def _fill_stores(parts: Parts, contents: Contents, ids: Labels) -> None:
    settings, vectors = contents.blueprint.settings, contents.vectors
    transforms = parts.transforms[settings["transforms_applied"] :]
    holds_codes = settings["holds_codes"]
    if parts.refine_store is not None:
        fill_store(parts.refine_store, vectors, holds_codes, transforms, ids)
        transforms, holds_codes = transforms + parts.base_transforms, False
    if isinstance(hnsw := parts.graph, faiss.HNSW):
        graph = graph_for(contents, *list_widths(hnsw), hnsw.efConstruction, highest_level(hnsw))
        if graph is None:
            _add(parts.graph_index, vectors, transforms, ids)
            return
        write_graph(hnsw, graph)
    fill_store(parts.store, vectors, holds_codes, transforms, ids)
    if isinstance(parts.graph, faiss.NSG):
        nsg.write_graph(parts.graph_index, one_level_graph_for(contents, parts.graph.R))


def fill_store(
    store: Any, vectors: Vectors, holds_codes: bool, transforms: list[Any], ids: Labels
) -> None:
    coding = coding_of(store)
    if holds_codes and isinstance(coding, Kept):
        put_codes(store, *coding.codes_of(vectors), ids)
    else:
        _add(store, vectors, transforms, ids)


def _add(index: Any, vectors: Vectors, transforms: list[Any], ids: Labels) -> None:
    for part in batches(len(vectors), vectors.dim):
        rows: Any = transformed(vectors.take(part), transforms)
        if isinstance(index, faiss.IndexBinary):
            rows = packed_bits(rows)
        if is_ivf(index):
            index.add_with_ids(rows, ids[part])
        else:
            index.add(rows)


def _restore_direct_map(store: Any, kind: int, ids: Labels) -> None:
    numbered = np.array_equal(np.sort(ids), np.arange(len(ids)))
    needs_one = getattr(store, "lo_codes_invlists", None) is not None  # to rerank
    if needs_one or (kind == faiss.DirectMap.Array and not numbered):
        kind = faiss.DirectMap.Hashtable
    store.set_direct_map_type(faiss.DirectMap.NoMap)  # only a change of type fills it
    store.set_direct_map_type(kind)
