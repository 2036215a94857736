"""`partitioned`: one host for each partition, under one promise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.api.augment import build
from sid_index.api.partition import partition
from sid_index.checks import as_count, as_floats, as_metric, as_recall
from sid_index.hosts.normalising import unit_rows
from sid_index.index.partitioned import Part, PartitionedIndex
from sid_index.partitioning.embedding import lossless_embedding
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats

_MOST_PARTS = 64


def partitioned(
    vectors: Any,
    split: Any = "auto",
    *,
    index: str | Sequence[str] = "HNSW16,Flat",
    metric: str = "l2",
    ids: Any = None,
    recall: float = 0.95,
    queries: Any = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> PartitionedIndex:
    """Split `vectors` into separate hosts that together hold `recall` in each.

    split: "auto" for natural groups, a number of equal shares, or one label per row.
    index: the host to build, as for `build`; or one for each part.
    queries: a sample of real queries to calibrate on.
    options: go to `augment` for each part.
    """
    metric, recall = as_metric(metric), as_recall(recall)
    rows, seed = as_floats(vectors, "vectors"), as_count(seed, "seed", 0, 2**63 - 1)
    real = None if queries is None else as_floats(queries, "the queries", rows.shape[1])
    if metric == "cosine":  # a projected query is shorter, so the parts must not normalise it
        rows = unit_rows(rows)
    if options.get("engine", "auto") not in ("auto", "graph"):
        raise ValueError(
            f"Parts run on the graph engine, not on {options['engine']!r}. Leave engine= out."
        )
    ids = np.arange(len(rows)) if ids is None else _one_per_row(ids, "ids", len(rows))
    with showing_progress(progress):
        labels = _labels(rows, split, seed)
        hosts = _hosts(index, labels.max() + 1)
        options |= {"metric": "l2" if metric == "l2" else "ip", "recall": recall, "seed": seed}
        parts = tuple(
            _part(rows[labels == each], ids[labels == each], host, options | {"engine": "graph"})
            for each, host in enumerate(hosts)
        )
        settings = replace(parts[0].index._engine.settings, metric=metric, partitions=len(parts))
        whole = PartitionedIndex(parts, settings)
        if real is not None and len(real):
            whole.calibrate(real)
    return whole


def _one_per_row(values: Any, name: str, count: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape != (count,):
        raise ValueError(
            f"{name} must have {count:,} entries, one a row, but has shape {array.shape}."
        )
    return array


def _labels(rows: Floats, split: Any, seed: int) -> NDArray[Any]:
    """Numbered from 0, with no empty part."""
    if len(rows) == 0:
        raise ValueError("There are no vectors to split. Pass at least one.")
    if np.ndim(split) == 0:
        split = partition(rows, split, seed=seed, progress=False)
    kinds, labels = np.unique(_one_per_row(split, "split", len(rows)), return_inverse=True)
    as_count(len(kinds), "The number of parts", most=_MOST_PARTS)
    return labels


def _hosts(index: str | Sequence[str], count: int) -> Sequence[str]:
    hosts = [index] * count if isinstance(index, str) else index
    if len(hosts) != count:
        raise ValueError(f"There are {count} parts, but {len(hosts)} hosts. Name one, or one each.")
    return hosts


def _part(rows: Floats, ids: Any, host: str, options: dict[str, Any]) -> Part:
    embedding = lossless_embedding(rows, centred=options["metric"] == "l2")
    if embedding is not None:
        rows = embedding.project(rows)[0]
    return Part(build(rows, host, ids=ids, progress=False, **options), embedding)
