"""The host engine beside its own host: recall, speed and size, with and without the originals."""

import gc
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from curves import Curve, Goal, Point, one_by_one, peer_seconds_at, print_table
from data_sets import DataSet, argument_parser, ground_truth
from peers import faiss_metric

import sid_index
from sid_index.kernels.memory import release_freed_memory

K = 10
K_FACTORS = np.unique(np.geomspace(1, 256, 15).round()).astype(int)
CODES = ("PQ", "FastScan", "SQ", "RaBitQ")


def factory_for(code: str, rows: int, dim: int) -> str:
    """About the root of the rows in lists, and PQ codes of one or two bits a component."""
    pieces = max(m for m in range(1, min(dim // 4, 56) + 1) if dim % m == 0)
    halves = max(m for m in range(1, min(dim // 2, 112) + 1) if dim % m == 0)
    codes = {"PQ": f"PQ{pieces}np", "FastScan": f"PQ{halves}x4fs", "SQ": "SQ8", "RaBitQ": "RaBitQ"}
    return f"IVF{2 ** round(np.log2(rows) / 2)},{codes[code]}"


def thinned(data: DataSet, rows: int, queries: int) -> DataSet:
    if rows >= len(data.base):
        return replace(data, queries=data.queries[:queries], truth=data.truth[:queries])
    base = data.base[np.sort(np.random.default_rng(0).choice(len(data.base), rows, replace=False))]
    asked = data.queries[:queries]
    return replace(data, base=base, queries=asked, truth=ground_truth(base, asked, data.metric))


def host_for(data: DataSet, code: str) -> Any:
    factory = factory_for(code, *data.base.shape)
    path = data.folder / f"{factory}-{len(data.base)}.faiss"
    if not path.exists():
        host = faiss.index_factory(data.base.shape[1], factory, faiss_metric(data))
        host.cp.niter = 10
        if hasattr(host, "pq"):
            host.pq.cp.niter, host.pq.cp.max_points_per_centroid = 8, 40
        host.train(data.base[:: max(len(data.base) // (64 * host.nlist), 1)].copy())
        host.add(data.base)
        faiss.write_index(host, str(path))
    return faiss.read_index(str(path))


def hits(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Each query's recall, where `truth` has every right answer, ties included."""
    return (found[:, :, None] == truth[:, None]).any(axis=2).sum(axis=1).clip(max=K) / K


def own_truth(host: Any, queries: np.ndarray) -> np.ndarray:
    host.nprobe = host.nlist
    distances, ids = host.search(queries, 4 * K)
    costs = -distances if host.metric_type == faiss.METRIC_INNER_PRODUCT else distances
    return np.where(costs <= costs[:, K - 1, None], ids, -2)


def host_search(host: Any, refined: Any, queries: np.ndarray, k: int, setting: Any) -> np.ndarray:
    host.nprobe, k_factor = setting
    if refined is None:
        return host.search(queries, k)[1]
    refined.k_factor = k_factor
    return refined.search(queries, k)[1]


def host_curves(
    host: Any, refined: Any, queries: np.ndarray, truth: np.ndarray, goals: list[Goal], most: int
) -> list[list[Curve]]:
    """For each goal and each k_factor that reaches it: the two values of nprobe around it."""
    factors = [1] if refined is None else K_FACTORS[most >= K_FACTORS].tolist()
    curves: list[Curve] = [[] for _ in factors]
    for nprobe in np.unique(np.geomspace(1, host.nlist, 20).round()).astype(int).tolist():
        candidates = host_search(host, None, queries, K * factors[-1], (nprobe, 1))
        for curve, factor in zip(curves, factors, strict=True):
            run = partial(host_search, host, refined, queries, K, (nprobe, factor))
            curve.append(Point(run, (nprobe, factor), hits(truth, candidates[:, : K * factor])))
        missed = (1 - curves[-1][-1].recalls[among].mean() for _, among in goals)
        if all(
            m <= (1 - goal.recall) / (1 + 3 * bool(refined))
            for m, goal in zip(missed, goals, strict=True)
        ):
            break
    chosen = []
    for recall, among in goals:
        reached = ((c, [p.recalls[among].mean() >= recall for p in c]) for c in curves)
        around = [
            c[max(ok.index(True) - 1, 0) : ok.index(True) + 1] for c, ok in reached if any(ok)
        ]
        chosen.append(around[:4] or [curves[-1][-1:]])
    return chosen


def time_in_turns(points: list[Point], repeats: int) -> None:
    """By the CPU time of all threads, so that the live check counts."""
    for _ in range(repeats):
        for each in {id(point): point for point in points}.values():
            start = time.process_time()
            each.run()
            each.seconds = min(each.seconds, (time.process_time() - start) / len(each.recalls))


def cell(data: DataSet, host: Any, with_originals: bool, repeats: int) -> dict[str, float]:
    queries, base, start = data.queries, np.asarray(data.base), time.process_time()
    index = sid_index.augment(host, engine="host", vectors=base if with_originals else None)
    seconds = time.process_time() - start
    truth = data.truth[:, :K] if with_originals else own_truth(host, queries)
    for _ in range(-(-5000 // len(queries))):  # past the live check's first, frequent checks
        index.search(queries, K)
    index.maintain()

    def ours(queries: np.ndarray, k: int, _: Any = None) -> np.ndarray:
        return index.search(queries, k)[1]

    batch = Point(partial(ours, queries, K), None, hits(truth, ours(queries, K)))
    hard, audit = data.hardest_fifth(), index.audit(queries, K)
    goals = [Goal(batch.recall), Goal(batch.recalls[hard].mean(), hard)]
    refined = faiss.IndexRefineFlat(host, faiss.swig_ptr(base)) if with_originals else None
    deepest = int(index.explain(queries[:100], K).exact_distances.max()) // 3 + 4
    at_mean, at_hardest = host_curves(host, refined, queries, truth, goals, deepest)
    time_in_turns([batch, *(p for curve in at_mean + at_hardest for p in curve)], repeats)

    def host_seconds(curves: list[Curve], goal: Goal) -> float:
        return min(peer_seconds_at(curve, *goal) for curve in curves)

    few, best = queries[:500], min(at_mean, key=lambda c: peer_seconds_at(c, *goals[0]))
    search = one_by_one(partial(host_search, host, refined))
    lone = Point(partial(one_by_one(ours), few, K, None), None, batch.recalls[:500])
    lone_host = [Point(partial(search, few, K, p.setting), None, p.recalls[:500]) for p in best]
    time_in_turns([lone, *lone_host], repeats)
    lone_curve = [replace(p, recalls=b.recalls) for p, b in zip(lone_host, best, strict=True)]
    return {
        "recall": batch.recall,
        "recall in the lowest partition": min(
            batch.recalls[audit.partitions == p].mean() for p in np.unique(audit.partitions)
        ),
        "speed at equal mean recall": host_seconds(at_mean, goals[0]) / batch.seconds,
        "speed for the hardest fifth": host_seconds(at_hardest, goals[1]) / batch.seconds,
        "µs a query, in a batch": 1e6 * batch.seconds,
        "µs more for a lone query": 1e6 * (lone.seconds - peer_seconds_at(lone_curve, *goals[0])),
        "file size over the host's": (file_size(index) - with_originals * originals_size(index))
        / len(faiss.serialize_index(host)),
        "CPU seconds of augment": seconds,
    }


def file_size(index: Any) -> int:
    with tempfile.TemporaryDirectory() as folder:
        index.save(path := Path(folder, "index"))
        return path.stat().st_size


def originals_size(index: Any) -> int:
    originals = index._engine.state.originals
    return 0 if originals is None else originals.data.nbytes


def engines(data: DataSet, host: Any, repeats: int) -> dict[str, float]:
    """Both engines on one host, without originals."""
    indexes = {name: sid_index.augment(host, engine=name) for name in ("host", "graph")}
    figures, points = {"FAISS: bytes a point": len(faiss.serialize_index(host)) / host.ntotal}, {}
    for name, index in indexes.items():
        for _ in range(-(-5000 // len(data.queries))):
            index.search(data.queries, K)
        index.maintain()
        figures[f"{name}: bytes a point"] = file_size(index) / host.ntotal
        points[name] = Point(partial(index.search, data.queries, K), None, data.queries[:, 0])
    time_in_turns(list(points.values()), repeats)
    return figures | {f"{name}: µs a query": 1e6 * each.seconds for name, each in points.items()}


def resident(field: str) -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1000


def generated(count: int, seed: int) -> np.ndarray:
    """Rows of 64 components in 200 clusters, whose intrinsic dimensions run from 4 to 16."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    rows, clusters = np.empty((count, 64), np.float32), rng.integers(200, size=count)
    for cluster in range(200):
        span = fixed.standard_normal((4 + cluster % 13, 64), np.float32) / 3
        members = np.flatnonzero(clusters == cluster)
        rows[members] = rng.standard_normal((len(members), len(span)), np.float32) @ span
        rows[members] += fixed.standard_normal(64, np.float32)
    return rows


def memory(count: int) -> dict[str, float]:
    """In MB. The peak is that of the whole process, with the interpreter and the user's host."""
    host = faiss.index_factory(64, "IVF1024,PQ64x4fs")
    host.cp.niter = host.pq.cp.niter = 5
    host.train(generated(50_000, 0))
    warm = faiss.deserialize_index(faiss.serialize_index(host))
    warm.add(generated(4000, 0))
    sid_index.augment(warm).search(queries := generated(1000, 1), K)
    for start in range(0, count, 250_000):
        host.add(generated(min(250_000, count - start), 2 + start))
    with tempfile.TemporaryDirectory() as folder:
        faiss.write_index(host, path := f"{folder}/host")
        host_file, host = Path(path).stat().st_size / 1e6, None
        release_freed_memory()
        empty, host = resident("VmRSS"), faiss.read_index(path)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    loaded, start = resident("VmRSS"), time.process_time()
    index = sid_index.augment(host)
    seconds, peak = time.process_time() - start, resident("VmHWM")
    gc.collect()
    figures = {"the host": loaded - empty, "ours": resident("VmRSS") - loaded, "the peak": peak}
    recalls = hits(own_truth(host, queries), index.search(queries, K)[1])
    files = {"the host's file": host_file, "our file": file_size(index) / 1e6}
    return figures | files | {"CPU seconds of augment": seconds, "recall": recalls.mean()}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--codes", nargs="+", default=CODES, choices=CODES)
    parser.add_argument("--rows", type=int, default=2**31, help="thin each set to so many")
    parser.add_argument("--queries", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--engines", action="store_true", help="compare the two engines instead")
    parser.add_argument("--memory", type=int, metavar="ROWS", help="only memory, on generated rows")
    options = parser.parse_args()
    faiss.omp_set_num_threads(1)
    if options.memory:
        print(*(f"{name}: {value:.4g}" for name, value in memory(options.memory).items()), sep="\n")
        return
    columns: dict[str, dict[str, dict[str, float]]] = {}
    for name in options.sets:
        data = thinned(DataSet.open(options.data, name), options.rows, options.queries)
        for code in options.codes:
            host = host_for(data, code)
            if options.engines:
                for figure, value in engines(data, host, options.repeats).items():
                    columns.setdefault(code, {}).setdefault(name, {})[figure] = value
                continue
            for originals in (False, True):
                row = code + " with originals" * originals
                figures = cell(data, host, originals, options.repeats)
                print(name, row, *(f"{value:.3f}" for value in figures.values()), flush=True)
                for figure, value in figures.items():
                    columns.setdefault(figure, {}).setdefault(name, {})[row] = value
    for figure, table in columns.items():
        print_table(figure, table, mean=figure.startswith("speed"))


if __name__ == "__main__":
    main()
