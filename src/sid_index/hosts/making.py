"""Building a host from vectors, through the adapter that the name of the index picks."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index import hooks
from sid_index.checks import as_matrix, as_metric, check_finite
from sid_index.hosts.adapter import Keeping, MakingAdapter
from sid_index.hosts.contents import Contents, Labels
from sid_index.hosts.ids import as_labels
from sid_index.hosts.originals import adopted, is_mapped
from sid_index.hosts.reading import codec_for, read_host
from sid_index.search.vectors import block_slices

_FACTORY_ADAPTER = "faiss"  # takes every name that is not another adapter's


def make_host(vectors: Any, index: str = "HNSW16,Flat", metric: str = "l2", ids: Any = None) -> Any:
    """Build a host from a FAISS factory string, or an adapter's name such as "hnswlib".

    `vectors` may be a memory map.
    """
    adapter, rows, labels = _checked(vectors, index, metric, ids)
    host = adapter.new_host(rows, index, metric, labels)
    adapter.fill(host, rows, metric, labels)
    return host


def made_host(
    vectors: Any, index: str, metric: str, ids: Any, keep_originals: bool
) -> tuple[Any, Any]:
    """The host of `make_host`, and what to pass as `vectors` beside it."""
    adapter, rows, labels = _checked(vectors, index, metric, ids)
    host = adapter.new_host(rows, index, metric, labels)
    originals = originals_for(adapter.keeping(host), rows, labels) if keep_originals else None
    adapter.fill(host, rows, metric, labels)
    return host, originals


def made_contents(
    vectors: Any, index: str, metric: str, ids: Any, keep_originals: bool, with_links: bool = True
) -> Contents:
    """The contents of the host that `make_host` would build.

    A host that holds its rows exactly is left empty, unless it is to give its links.
    """
    adapter, rows, labels = _checked(vectors, index, metric, ids)
    host = adapter.new_host(rows, index, metric, labels)
    keeping = adapter.keeping(host)
    if keeping is not None and keeping.is_exact and (index == "Flat" or not with_links):
        empty = read_host(host, vectors=rows[:0])
        held = adopted(rows, codec_for(empty.blueprint).to_stored, keep_originals)
        labels = np.arange(len(rows)) if labels is None else labels
        return replace(
            empty,
            vectors=held,
            labels=labels,
            links=None,
            blueprint=empty.blueprint.without_graph(),
        )
    originals = originals_for(keeping, rows, labels) if keep_originals else None
    adapter.fill(host, rows, metric, labels)
    return read_host(host, vectors=originals)


def originals_for(keeping: Keeping | None, rows: NDArray[Any], labels: Labels | None) -> Any:
    """What to pass as `vectors` beside a host that was made of them; None if its own rows serve."""
    if keeping is None:
        return None
    labels = np.arange(0) if labels is None or keeping.is_in_order else labels
    if labels.min(initial=0) >= 0 and (labels[1:] > labels[:-1]).all():
        return rows if is_mapped(rows) or not keeping.is_exact else None
    if keeping.is_exact:
        return None
    if len(np.unique(labels)) < len(labels):
        raise ValueError(
            "A compressed IVF index cannot tell the originals of a repeated id apart. Start the "
            "factory string with 'IDMap,', or give each row its own id."
        )
    return rows[np.argsort(labels)]


def maker_of(index: str) -> MakingAdapter:
    if not isinstance(index, str):
        raise TypeError(f"index must be a FAISS factory string or 'hnswlib', but is {index!r}.")
    adapters = hooks.installed("hosts")
    if index in adapters and hasattr(adapters[index].value, "new_host"):
        return adapters[index].value
    return adapters[_FACTORY_ADAPTER].value


def _checked(
    vectors: Any, index: str, metric: str, ids: Any
) -> tuple[MakingAdapter, NDArray[Any], Labels | None]:
    adapter, rows = maker_of(index), as_matrix(vectors, "vectors")
    as_metric(metric)
    for part in block_slices(*rows.shape):
        check_finite(rows[part], "the vectors", part.start)
    return adapter, rows, None if ids is None else as_labels(ids, len(rows))
