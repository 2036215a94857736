"""Recall in each partition on queries that calibration never saw, and under odd conditions."""

import logging
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np
import peers
from curves import print_table
from data_sets import DataSet, argument_parser

import sid_index

SAMPLE = 1000  # real queries to calibrate on
ROWS, QUERIES = 100_000, 2000  # of each odd condition
Case = tuple[str, float]


def targets(data: DataSet) -> Iterator[Case]:
    index = sid_index.augment(peers.faiss_file(data))
    for k in (1, 10, 100):
        for recall in (0.9, 0.95, 0.99):
            audit = index.audit(data.queries, k, recall=recall)
            yield f"k={k}, {recall}: mean", audit.recall
            yield f"k={k}, {recall}: lowest partition", np.nanmin(audit.by_partition)
    yield (
        "k=10, 0.95: hardest fifth",
        index.audit(data.queries).by_query[data.hardest_fifth()].mean(),
    )
    index.calibrate(data.queries[:SAMPLE])
    audit = index.audit(data.queries[SAMPLE:])
    yield "k=10, 0.95, with queries=: mean", audit.recall
    yield "k=10, 0.95, with queries=: lowest partition", np.nanmin(audit.by_partition)


def odd_conditions(data: DataSet) -> Iterator[Case]:
    rng, metric = np.random.default_rng(0), "l2" if data.metric == "l2" else "ip"
    rows, queries = np.array(data.base[:ROWS]), data.queries[:QUERIES]

    def built(rows: np.ndarray, factory: str = "Flat", metric: str = metric) -> Any:
        return sid_index.build(rows, factory, metric=metric)

    index = built(rows, "IDMap2,Flat")
    yield "means of three points", index.audit(rng.choice(rows, (QUERIES, 3)).mean(axis=1)).recall
    if (data.folder / "query_ood.npy").exists():
        unlike = np.load(data.folder / "query_ood.npy")
        yield "single words, as a batch", built(rows).audit(unlike).recall
        yield "single words, one by one", _one_by_one(built(rows), unlike)
    for share in (0.5, 0.01, 0.0001):
        yield f"a filter that passes {share:.2%}", _filtered(index, queries, share)
    index.remove_ids(rng.permutation(len(rows))[: len(rows) // 2])
    yield "half removed", index.audit(queries).recall
    yield from _grown(rows, queries, metric)
    zeroed = rows * (rng.random((len(rows), 1)) > 0.05)
    yield "5% zero rows", built(zeroed[:30_000], "HNSW16,Flat", "l2").audit(queries).recall
    copies = np.tile(rows[:2500], (50, 1))
    yield "50 copies of each row", built(copies).audit(queries, 100).recall
    uneven = rows * rng.lognormal(0, 0.3, (len(rows), 1)).astype(np.float32)
    yield "uneven norms, k=300", built(uneven, metric="ip").audit(queries, 300).recall
    for name, scale, offset in (("offset by 1,000", 1, 1000), ("1e-6", 1e-6, 0), ("1e6", 1e6, 0)):
        moved = built(rows * scale + offset, metric="l2").audit(queries * scale + offset)
        yield name if offset else f"scaled by {name}", moved.recall
    yield "a host with M=4", built(rows, "HNSW4,Flat").audit(queries).recall


def _grown(rows: np.ndarray, queries: np.ndarray, metric: str) -> Iterator[Case]:
    index, lowest = sid_index.build(rows[:0], metric=metric), 1.0
    for batch in np.array_split(rows, 20):
        index.add(batch)
        lowest = min(lowest, index.audit(queries).recall)
    yield "grown from empty, lowest", lowest
    index = sid_index.build(rows[: len(rows) // 2], "Flat", metric=metric)
    elsewhere = np.random.default_rng(1).permutation(rows.shape[1])
    index.add(-rows[len(rows) // 2 :, elsewhere])
    yield "doubled from another region", index.audit(-queries[:, elsewhere]).recall


def _one_by_one(index: Any, queries: np.ndarray) -> float:
    found = np.concatenate([index.search(query, 10)[1] for query in queries[:, None]])
    return _shared(found, index.search(queries, 10, recall=1)[1])


def _filtered(index: Any, queries: np.ndarray, share: float) -> float:
    chosen = np.random.default_rng(2).permutation(index.ids)[: max(int(share * index.ntotal), 10)]
    params = faiss.SearchParameters(sel=faiss.IDSelectorBatch(chosen))
    return _shared(*(index.search(queries, 10, params=params, recall=r)[1] for r in (None, 1)))


def _shared(found: np.ndarray, truth: np.ndarray) -> float:
    return float((found[:, :, None] == truth[:, None, :]).any(axis=2).mean())


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("part", choices=("targets", "odd"))
    arguments = parser.parse_args()
    logging.getLogger("sid_index").setLevel(logging.ERROR)
    measure = targets if arguments.part == "targets" else odd_conditions
    sets = (DataSet.open(arguments.data, name) for name in arguments.sets)
    print_table("Recall", {data.name: dict(measure(data)) for data in sets}, mean=False)


if __name__ == "__main__":
    main()
