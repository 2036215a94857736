"""`partitioned`: one host for each partition, under one promise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.api.augment import build
from sid_index.api.partition import partition
from sid_index.calibration.sampling import Sample, without_own
from sid_index.checks import as_count, as_floats, as_metric, as_recall
from sid_index.hosts.normalising import unit_rows
from sid_index.index.partitioned import Part, PartitionedIndex, route
from sid_index.partitioning.embedding import lossless_embedding
from sid_index.partitioning.routing import DEEPEST, Router
from sid_index.progress import showing_progress, stage
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors

_MOST_PARTS = 64
_PER_PART = 1000  # stored points that stand in for queries
_FEWEST_VISITORS, _MOST_VISITORS = 100, 800  # more would outweigh a part's own points
_K = 10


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
    options: go to `augment` for each part.
    """
    metric, recall = as_metric(metric), as_recall(recall)
    rows, seed = as_floats(vectors, "vectors"), as_count(seed, "seed", 0, 2**63 - 1)
    real = None if queries is None else as_floats(queries, "the queries", rows.shape[1])
    if metric == "cosine":  # a projected query is shorter, so the parts must not normalise it
        rows, real = unit_rows(rows), None if real is None else unit_rows(real)
    ids = np.arange(len(rows)) if ids is None else _one_per_row(ids, "ids", len(rows))
    with showing_progress(progress):
        labels = _labels(rows, split, seed)
        hosts = _hosts(index, labels.max() + 1)
        sample = _sample(rows, labels, real, np.random.default_rng(seed))
        router, needed = _router(rows, labels, sample, metric, seed)
        own_recall = route(router, _K, recall)[1]
        options |= {"metric": "l2" if metric == "l2" else "ip", "recall": own_recall, "seed": seed}
        homes = np.where(sample.own_rows < 0, -1, labels[sample.own_rows])
        parts = []
        for each, host in enumerate(hosts):
            # A part's own points stand in by themselves; it must also serve others that need it.
            visitors = sample.queries[(needed == each).any(axis=1) & (homes != each)]
            parts.append(_part(rows[labels == each], ids[labels == each], host, visitors, options))
    return PartitionedIndex(tuple(parts), metric, recall, router)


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


def _sample(
    rows: Floats, labels: NDArray[Any], real: Floats | None, rng: np.random.Generator
) -> Sample:
    groups = [np.flatnonzero(labels == each) for each in range(labels.max() + 1)]
    if real is not None and len(real):
        return Sample.outside(rng.permutation(real)[: _PER_PART * len(groups)])
    chosen = np.concatenate([rng.permutation(group)[:_PER_PART] for group in groups])
    return Sample.stored(Vectors.view_of(rows), chosen, len(chosen), rng)


def _router(
    rows: Floats, labels: NDArray[Any], sample: Sample, metric: str, seed: int
) -> tuple[Router, NDArray[Any]]:
    """The router, and the parts (m, k) of the sample's nearest neighbours."""
    with stage("Calibrating the routes"):
        scanner = Scanner(Vectors.view_of(rows), by_product=metric != "l2")
        found = scanner.search(sample.queries, min(DEEPEST + 1, len(rows)))
        homes, router = (
            labels[without_own(found, sample.own_rows)[0]],
            Router.of(rows, labels, seed),
        )
    # A large inner product need not be near. Without calibration, every part is visited.
    if metric != "ip" and labels.any():
        router = router.calibrated(sample.queries, homes)
    return router, homes[:, :_K]


def _part(rows: Floats, ids: Any, host: str, visitors: Floats, options: dict[str, Any]) -> Part:
    embedding = lossless_embedding(rows, centred=options["metric"] == "l2")
    if embedding is not None:
        rows, visitors = embedding.project(rows)[0], embedding.project(visitors)[0]
    queries = visitors[:_MOST_VISITORS] if len(visitors) >= _FEWEST_VISITORS else None
    return Part(build(rows, host, ids=ids, queries=queries, progress=False, **options), embedding)
