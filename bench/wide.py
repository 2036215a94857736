"""Speed beside a peer at equal recall, over host kinds, sizes, widths, k and batch sizes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import faiss
import numpy as np
import peers
from curves import EFS, Goal, Task, at_target, one_by_one, print_table, seconds_at, time_all
from data_sets import DataSet, argument_parser

import sid_index

PROBES = tuple(dict.fromkeys(int(1.5**step) for step in range(20)))
K_FACTORS, REPEATS = (2, 4, 8, 16), 3
SHAPES = [(1000, 128), (10_000, 16), (10_000, 128), (10_000, 1536), (100_000, 16), (100_000, 128)]
SHAPES += [(50_000, 1536)]


def tuned(host: Any, name: str) -> peers.Search:
    def search(queries: np.ndarray, k: int, setting: Any) -> np.ndarray:
        if getattr(search, "setting", None) != setting:
            faiss.ParameterSpace().set_index_parameters(host, name.format(setting))
            search.setting = setting
        return host.search(queries, k)[1]

    return search


def gain(task: Task, ours: peers.Search, rivals: list[peers.Search], settings: Any) -> float:
    """Our speed at the defaults, over that of the best rival at the recall that we reach."""
    own = task.point(ours, 0.95)
    recall = min(own.recall, 0.995)
    curves = [task.sweep(rival, settings, recall, Goal(recall)) for rival in rivals]
    time_all([[own], *curves], REPEATS)
    # A rival that never reaches the recall counts at its best.
    reached = [curve for curve in curves if curve[-1].recall >= recall]
    best = min(seconds_at(c, recall) for c in reached) if reached else curves[-1][-1].seconds
    return best / own.seconds


def other_hosts(data: DataSet) -> Iterator[tuple[str, float]]:
    task, (count, dim) = Task(data.queries[:1000], 10, data.recalls), data.base.shape
    lists = 2 ** round(np.log2(2 * np.sqrt(count)))
    ivf = faiss.read_index(peers.faiss_file(data, f"IVF{lists},Flat", "ivf"))
    fast = faiss.read_index(peers.faiss_file(data, f"IVF{lists},PQ{dim // 2}x4fs,RFlat", "fast"))
    flat = faiss.IndexFlat(dim, peers.faiss_metric(data))
    flat.add(data.base)
    # All three hold the same vectors and no graph, so they augment to the same index.
    ours = at_target(sid_index.augment(ivf))
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    probes = [each for each in PROBES if each <= lists]
    yield "`IVFFlat`, best nprobe", gain(task, ours, [tuned(ivf, "nprobe={}")], probes)
    rivals = [partial(_refined, fast, factor) for factor in K_FACTORS]
    yield "`IVFPQ` FastScan, best nprobe and k_factor", gain(task, ours, rivals, probes)
    few = replace(task, queries=task.queries[:40])
    for name, (asked, recall, call) in {
        "`Flat`, batch": (task, 0.95, _whole),
        "`Flat`, batch, `recall=1`": (task, 1, _whole),
        "`Flat`, one query per call, `recall=1`": (few, 1, one_by_one),
    }.items():
        peer = asked.point(call(lambda queries, k, _: flat.search(queries, k)[1]), None)
        own = asked.point(call(ours), recall)
        time_all([[peer, own]], REPEATS - 1)
        yield name, peer.seconds / own.seconds
    faiss.omp_set_num_threads(threads)


def _whole(search: peers.Search) -> peers.Search:
    return search


def _refined(host: Any, factor: int, queries: np.ndarray, k: int, probes: int) -> np.ndarray:
    host.k_factor, faiss.extract_index_ivf(host).nprobe = factor, probes
    return host.search(queries, k)[1]


def shapes(count: int, dim: int, metric: str) -> Iterator[tuple[str, float]]:
    """Against FAISS HNSW, on generated points that curve through every dimension."""
    rng = np.random.default_rng(count + dim)
    latent = rng.standard_normal((count + 500, 24), np.float32) * 0.9 ** np.arange(24, dtype="f4")
    rows = np.sin(latent @ rng.standard_normal((24, dim), np.float32) / 2)
    queries, rows = rows[:500], rows[500:]
    host = faiss.IndexHNSWFlat(dim, peers.M, int(metric == "l2"))
    host.hnsw.efConstruction = peers.EF_CONSTRUCTION
    host.add(rows)
    ours, rival = at_target(sid_index.augment(host)), tuned(host, "efSearch={}")
    truth = faiss.knn(queries, rows, 1000, host.metric_type)[1]
    threads = faiss.omp_get_max_threads()
    for k, (mode, call, cores) in product((1, 10, 100, 1000), _MODES):
        faiss.omp_set_num_threads(cores)
        task = Task(queries[: 100 if k == 1000 else None], k, partial(_recalls, truth))
        efs = [ef for ef in (3, 5, 7, *EFS) if k / 4 <= ef <= 4 * max(k, 500)]
        yield f"k={k}, {mode}", gain(task, call(ours), [call(rival)], efs)
    faiss.omp_set_num_threads(threads)


_MODES = (("batch", _whole, 1), ("two threads", _whole, 2), ("one per call", one_by_one, 1))


def _recalls(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    pairs = zip(found, truth, strict=False)
    return np.array([np.isin(true[: len(own)], own).mean() for own, true in pairs])


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("part", choices=("hosts", "shapes"))
    arguments = parser.parse_args()
    if arguments.part == "hosts":
        sets = (DataSet.open(arguments.data, name) for name in arguments.sets)
        print_table("Times the host", {data.name: dict(other_hosts(data)) for data in sets})
        return
    cases = [(*shape, "l2") for shape in SHAPES] + [(100_000, 128, "ip")]
    columns = {"{:,} x {}, {}".format(*case): dict(shapes(*case)) for case in cases}
    print_table("Times FAISS HNSW", columns, mean=False)


if __name__ == "__main__":
    main()
