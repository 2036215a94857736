"""This tree beside an earlier commit, and beside SymphonyQG, in one process and on one thread.

    python bench/against.py 1789995 [--peer] [--rows 300000]

Times are CPU time over all threads, so they include the live check. The indexes are made from one
FAISS HNSW with M = 16 and efConstruction = 100, and have answered 5,000 queries first. With
`partitions=1` this tree uses `build`, which needs no host.
"""

import logging
import time
from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
import rabitqlib
from curves import (
    EFS,
    TARGETS,
    Goal,
    Task,
    at_target,
    one_by_one,
    peer_seconds_at,
    print_table,
    time_all,
)
from data_sets import DataSet, argument_parser
from earlier import package_at

import sid_index

K = 10
WAYS = ("a batch", lambda search: search), ("one a call", one_by_one)


def timed(make: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return make(), time.process_time() - started


def faiss_hnsw(rows: np.ndarray, metric: str, effort: int = 40) -> Any:
    kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    host = faiss.IndexHNSWFlat(rows.shape[1], 16, kind)
    host.hnsw.efConstruction = effort
    host.add(rows)
    return host


def symphony(rows: np.ndarray, metric: str) -> Callable[..., np.ndarray]:
    index = rabitqlib.SymqgIndex(rows.shape[1], metric="ip" if metric == "ip" else "l2", seed=0)
    index.add(rows, num_threads=2)
    return lambda queries, k, ef: index.search(queries, k, ef_search=max(ef, k), num_threads=1)[0]


def warmed(queries: np.ndarray, indexes: list[Any]) -> Task:
    for index in indexes:
        for _ in range(-(-5000 // len(queries))):
            index.search(queries, K)
    indexes[0].maintain()
    queries = queries[:2000]
    truth = indexes[0].search(queries, K, recall=1)[1]
    return Task(queries, K, lambda found: (found[:, :, None] == truth[:, None]).any(2).mean(1))


def swept(name: str, queries: np.ndarray, indexes: list[Any], peer: Any) -> dict[str, float]:
    """Each sweeps its own setting, and is interpolated to a measured recall of 0.95."""
    task, row = warmed(queries, indexes), {}
    for way, wrap in WAYS:
        sweeps = [(at_target(index), TARGETS) for index in indexes] + [(peer, EFS)] * bool(peer)
        curves = [task.sweep(wrap(each), settings, 0.95, Goal(0.95)) for each, settings in sweeps]
        time_all(curves, 3)
        now, *others = (peer_seconds_at(curve, 0.95) for curve in curves)
        for label, seconds in zip(("the earlier speed", "SymphonyQG"), others, strict=False):
            row[f"{name}, {way}: times {label}"] = seconds / now
    return row


def searches(name: str, queries: np.ndarray, indexes: list[Any], peer: Any) -> dict[str, float]:
    """At the defaults."""
    task, curves = warmed(queries, indexes), {}
    for way, wrap in WAYS:
        ours = [task.point(wrap(at_target(index)), None) for index in indexes]
        goal = Goal(ours[0].recall)
        curves[way] = ours, [] if peer is None else task.sweep(wrap(peer), EFS, 0.95, goal)
    time_all([curve for pair in curves.values() for curve in pair], 5)
    row = {f"{name}: recall": ours[0].recall, f"{name}: the earlier recall": ours[1].recall}
    for way, ((now, before), theirs) in curves.items():
        row[f"{name}, {way}: microseconds"] = 1e6 * now.seconds
        row[f"{name}, {way}: times the earlier speed"] = before.seconds / now.seconds
        for label, recall in (("our recall", now.recall), ("0.95", 0.95)) if theirs else ():
            row[f"{name}, {way}: times SymphonyQG at {label}"] = (
                peer_seconds_at(theirs, recall) / now.seconds
            )
    return row


def measure(data: DataSet, earlier: Any, count: int, with_peer: bool) -> dict[str, float]:
    rows = np.array(data.base[:count])
    default_seconds = timed(lambda: faiss_hnsw(rows, data.metric))[1]
    host, host_seconds = timed(lambda: faiss_hnsw(rows, data.metric, 100))
    plain, build_seconds = timed(lambda: sid_index.build(rows, metric=data.metric, partitions=1))
    (now, seconds), (before, earlier_seconds) = (
        timed(lambda each=each: each.augment(host)) for each in (sid_index, earlier)
    )
    row = {
        "`augment`, over a default FAISS build": seconds / default_seconds,
        "The same, earlier": earlier_seconds / default_seconds,
        "`build`, times the speed of the host's": host_seconds / build_seconds,
    }
    peer = symphony(rows, data.metric) if with_peer else None
    row |= searches("Like queries", data.queries, [now, before], peer)
    plains = [plain, earlier.augment(host, partitions=1)]
    row |= swept("`partitions=1`", data.queries, plains, peer)
    for k in (1, 10, 100):
        audit = now.audit(data.queries[: 5000 if k < 100 else 1500], k)
        row |= {f"k={k}: recall": audit.recall, f"k={k}: lowest": np.nanmin(audit.by_partition)}
    if (data.folder / "query_ood.npy").exists():
        words = np.load(data.folder / "query_ood.npy")
        row |= searches("Single words", words, [now, before], peer)
        row |= swept("Single words, `partitions=1`", words, plains, peer)
    return row


def main() -> None:
    parser = argument_parser(__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("--rows", type=int, help="at most so many of each set")
    parser.add_argument("--peer", action="store_true", help="build SymphonyQG too")
    options = parser.parse_args()
    earlier = package_at(options.commit, options.data)
    logging.disable(logging.WARNING)
    faiss.omp_set_num_threads(1)
    for package in (sid_index, earlier):  # so that no compilation is timed
        package.augment(faiss_hnsw(np.random.default_rng(0).random((4000, 256), np.float32), "l2"))
    sets = (DataSet.open(options.data, name) for name in options.sets)
    columns = {data.name: measure(data, earlier, options.rows, options.peer) for data in sets}
    print_table(f"Against {options.commit}", columns)


if __name__ == "__main__":
    main()
