"""From a FAISS index to plain arrays."""

from dataclasses import replace
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_size
from sid_index.hosts import originals
from sid_index.hosts.adapter import check_metric, require
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.faiss_host import hnsw, nsg
from sid_index.hosts.faiss_host.buffers import view
from sid_index.hosts.faiss_host.codecs import FloatCodec, transformed
from sid_index.hosts.faiss_host.coding import coding_of
from sid_index.hosts.faiss_host.empty import serialised_empty
from sid_index.hosts.faiss_host.parts import Parts, is_ivf, name_of, normalises, take_apart
from sid_index.hosts.faiss_host.stores import check_store, code_blocks, list_ids
from sid_index.hosts.faiss_host.tuning import read_tuning
from sid_index.hosts.mapped import Release
from sid_index.hosts.normalising import unit_rows, with_unit_length
from sid_index.search.vectors import Rows, Vectors

_STRIPS = 8


def read_index(
    root: Any, metric: str | None, given: NDArray[Any] | None, release: Release
) -> Contents:
    parts = take_apart(root)
    check_index(parts, metric, given)
    blueprint = blueprint_of(parts, given is not None)
    labels, order = labels_of(parts, release)
    links = None
    if parts.graph_index is not None:
        if isinstance(parts.graph, faiss.NSG):
            graph = nsg.read_graph(parts.graph, root.ntotal)
        else:
            graph = hnsw.read_graph(parts.graph, root.ntotal, release)
        links, blueprint = graph.base, replace(blueprint, graph=graph.packed())
    if given is None:
        vectors = stored_rows(parts.best_store, order, release)
        if _ends_by_normalising(parts) and blueprint.truth != "decoded":
            vectors = with_unit_length(vectors)
    else:
        vectors = originals_of(parts, blueprint, given, order, release)
    return Contents(vectors, parts.metric, labels, None, links, blueprint)


def check_index(parts: Parts, metric: str | None, given: NDArray[Any] | None) -> None:
    is_cosine = parts.metric == "ip" and _through_normalisation(parts) > 0
    check_metric(metric, parts.metric, *["cosine"] * is_cosine)
    check_size(parts.root.ntotal, parts.root.d)
    for store in (parts.store, parts.best_store):
        check_size(store.ntotal, store.d)
        coding_of(store)
        check_store(store)
    probe = np.ones((1, parts.root.d), np.float32)
    probed = transformed(probe, parts.transforms + parts.base_transforms)
    require(np.isfinite(probed).all(), "its transforms give NaN or infinite values")
    if given is not None:
        if parts.is_binary:
            raise ValueError("A binary index holds its vectors exactly. Leave vectors= out.")
        originals.check_shape(given, parts.root.ntotal, parts.root.d)


def _through_normalisation(parts: Parts) -> int:
    """How many transforms even originals pass through: normalising defines the distance."""
    normalises = [isinstance(step, faiss.NormalizationTransform) for step in parts.transforms]
    return max((at + 1 for at, found in enumerate(normalises) if found), default=0)


def _ends_by_normalising(parts: Parts) -> bool:
    return bool(parts.transforms) and normalises(parts.transforms[-1])


def blueprint_of(parts: Parts, has_originals: bool) -> Blueprint:
    applied = _through_normalisation(parts) if has_originals else len(parts.transforms)
    settings = read_tuning(parts) | {
        "class": name_of(parts.layers[0]),
        "metric_type": parts.root.metric_type,
        "metric_arg": getattr(parts.root, "metric_arg", 0.0),
        "transforms_applied": applied,
        "holds_codes": not has_originals,
    }
    if isinstance(parts.graph, faiss.HNSW):
        settings["M"] = hnsw.list_widths(parts.graph)[1]
    if is_ivf(parts.store):
        settings |= {"nlist": parts.store.nlist, "direct_map": parts.store.direct_map.type}
    if not has_originals and not coding_of(parts.best_store).is_lossless:
        truth = "decoded"
    elif all(isinstance(step, faiss.NormalizationTransform) for step in parts.transforms[:applied]):
        truth = "originals"
    else:
        truth = "transformed"
    return Blueprint(
        adapter="faiss",
        dialect="faiss-binary" if parts.is_binary else "faiss",
        dim=parts.root.d,
        metric=parts.metric,
        description=parts.describe(),
        truth=truth,
        renumbers=parts.id_map is None and not parts.lists_hold_labels,
        requires_ids=parts.id_map is not None,
        settings=settings,
        arrays={"empty": serialised_empty(parts.root)},
    )


def labels_of(parts: Parts, release: Release) -> tuple[Labels, Rows | None]:
    """The label of each row; and its place in the best store, unless that is the row's number."""
    count, order = parts.root.ntotal, None
    labels = np.arange(count, dtype=np.int64)
    if is_ivf(parts.best_store):
        ids = list_ids(parts.store, release)
        order = np.argsort(ids, kind="stable")
        if parts.lists_hold_labels:
            labels = ids[order]
        elif not np.array_equal(ids[order], labels):
            raise ValueError(
                "The ID map no longer matches the IVF index inside it, so the host returns wrong "
                "ids; remove_ids causes this. Rebuild it as a plain IVF index, with add_with_ids."
            )
    if parts.id_map is not None:
        labels = view(parts.id_map.id_map, count, np.int64, "ids").copy()
    return labels, order


def stored_rows(store: Any, order: Rows | None, release: Release) -> Vectors:
    vectors = coding_of(store).gather(code_blocks(store, release), store.ntotal)
    if order is not None:  # a strip of columns at a time, to spare a second copy
        data, width = vectors.data, -(-vectors.data.shape[1] // _STRIPS)
        for start in range(0, data.shape[1], width):
            data[:, start : start + width] = data[order, start : start + width]
    return vectors


def originals_of(
    parts: Parts, blueprint: Blueprint, given: NDArray[Any], order: Rows | None, release: Release
) -> Vectors:
    """The user's originals in the stored space, once each is checked against the host's code."""
    vectors = originals.adopted(given, FloatCodec(blueprint).to_stored)
    transforms = parts.transforms[blueprint.settings["transforms_applied"] :]
    store, normalised = parts.best_store, _ends_by_normalising(parts)
    coding, start = coding_of(store), 0
    row_at = np.arange(len(vectors)) if order is None else np.argsort(order)
    for codes, cells in code_blocks(store, release):
        rows = row_at[start : start + len(codes)]
        points = transformed(vectors.take(rows), transforms)
        best = coding.decode(coding.compress(points, cells), cells)
        held = coding.decode(codes, cells)
        if normalised and coding.is_lossless:
            held = unit_rows(held)
        originals.check_rows(rows, points, held, best, given.dtype, coding.is_repeatable)
        start += len(codes)
    return vectors
