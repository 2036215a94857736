"""Filtered search, one query a call, beside FAISS, hnswlib and NumPy.

    python bench/filters.py DATA_FOLDER [--rows 100000] [--cells REGEX] [--also bitmap ...]

The folder holds base.npy, query.npy and meta.json. Every call has a filter of its own, and every
fourth follows a write. FAISS gets each filter as a ready bitmap, and NumPy as a ready copy of the
rows; neither is charged for making it. Times are one thread's CPU time, in microseconds a query.
With --also, we take the hosts' own filters too: a bitmap, a reused IDSelectorBatch or a function.
`--also exact` times filters that exclude the queries' topics against `recall=1`.
Peers are timed at the first setting that reaches our target; FAISS takes Flat if that is quicker.
"""

import argparse
import itertools
import json
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import faiss
import hnswlib
import numpy as np
from threadpoolctl import threadpool_limits

import sid_index

RECALL, WRITE_EVERY, TOPICS = 0.95, 4, 5000
SHARES = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.9)
STEPS = [round(2 ** (step / 2)) for step in range(26)]
FEW = 40  # calls for the methods that are slow, or slow to set up
MOST_COPIED = 1_000_000  # rows, for all of NumPy's calls in a cell
WARM_UP = 5000  # queries, over which the live check thins out


@dataclass
class Call:
    query: np.ndarray
    where: dict
    mask: np.ndarray
    costs: np.ndarray | None = None  # of every row
    count: int = 0  # of true neighbours
    limit: float = 0  # the cost of the last of them

    @cached_property
    def bitmap(self):
        return faiss.IDSelectorBitmap(np.packbits(self.mask, bitorder="little"))


class Workload:
    """Attributes that are random or that follow the topics, and calls that test them."""

    def __init__(self, base, queries, count):
        self.rng, self.queries, self.count = np.random.default_rng(0), queries, count
        rows, tree = len(base), topic_tree(base, self.rng)
        self.places = {"random": self.rng.permutation(rows), "topic": tree.argsort()}
        # Where each query would lie along the topics: beside its nearest row.
        self.homes = self.places["topic"][faiss.knn(queries, base, 1)[1][:, 0]]
        self.columns = {"year": self.rng.integers(0, 30, rows), **self.places}
        for tenants in (5, 50, 5000):
            sizes = self.rng.permutation(1 / np.arange(1, tenants + 1) ** 0.8)
            ends = sizes.cumsum() / sizes.sum() * rows
            for layout, places in self.places.items():
                self.columns[f"{layout}{tenants}"] = ends.searchsorted(places, "right")

    def cells(self) -> Iterator[tuple[str, Callable[[], list[Call]]]]:
        tests = {f"{count} tenants": partial(self.tenant, count) for count in (5, 50, 5000)}
        tests |= {f"range {share:.2%}": partial(self.range, share) for share in SHARES}
        tests |= {f"tenant of {n} and years": partial(self.conjunction, n) for n in (5, 50)}
        for name, test in tests.items():
            for kind in ("random", "on topic", "off topic"):
                yield f"{name}, {kind}", partial(self.calls, test, kind)

    def calls(self, test, kind):
        rows, calls = len(self.places["topic"]), []
        for query in self.rng.choice(len(self.queries), self.count, replace=False):
            layout = "random" if kind == "random" else "topic"
            calls.append(Call(self.queries[query][None], *test(layout, kind, query, rows)))
        return calls

    def tenant(self, tenants, layout, kind, query, rows):
        """Tenants ask in proportion to their size."""
        name = f"{layout}{tenants}"
        values, home = self.columns[name], self.columns[name][self.at(self.homes[query])]
        chosen = home if kind == "on topic" else self.rng.choice(values[values != home])
        return {name: int(chosen)}, values == chosen

    def range(self, share, layout, kind, query, rows):
        size, home, places = round(share * rows), int(self.homes[query]), self.places[layout]
        if kind == "off topic":  # all but a stretch around the query
            start = int(np.clip(home - (rows - size) // 2, 0, size))
            stop = start + rows - size
            if start in (0, size):
                test = {"$gte": stop} if start == 0 else {"$lt": start}
                where = {layout: test}
            else:
                where = {"$or": [{layout: {"$lt": start}}, {layout: {"$gte": stop}}]}
            return where, (places < start) | (places >= stop)
        start = int(np.clip(home - self.rng.integers(size), 0, rows - size))
        where = {layout: {"$gte": start, "$lt": start + size}}
        return where, (places >= start) & (places < start + size)

    def conjunction(self, tenants, layout, kind, query, rows):
        where, mask = self.tenant(tenants, layout, kind, query, rows)
        year = int(self.rng.integers(15, 28))
        return where | {"year": {"$gte": year}}, mask & (self.columns["year"] >= year)

    def at(self, place):
        return np.flatnonzero(self.places["topic"] == place)[0]


def topic_tree(base, rng):
    """The rows in an order in which every stretch is a topic: by repeated splits in two."""

    def ordered(rows):
        if len(rows) <= len(base) / TOPICS:
            return rows
        sample = base[rng.choice(rows, 256)]
        centres = sample[[0, np.square(sample - sample[0]).sum(axis=1).argmax()]]
        for _ in range(4):
            sides = sample @ (centres[1] - centres[0])
            upper = sides > np.median(sides)
            if upper.any():
                centres = np.stack([sample[~upper].mean(axis=0), sample[upper].mean(axis=0)])
        halves = np.array_split(rows[(base[rows] @ (centres[1] - centres[0])).argsort()], 2)
        return np.concatenate([ordered(half) for half in halves])

    return ordered(np.arange(len(base)))


def judged(calls, base, k, by_product):
    """The calls that some row passes, with their true neighbours."""
    costs = -np.vstack([call.query for call in calls]) @ base.T
    costs += 0 if by_product else np.vecdot(base, base) / 2
    for call, each in zip(calls, costs, strict=True):
        if count := min(k, int(call.mask.sum())):
            limit = np.partition(each[call.mask], count - 1)[count - 1]
            yield replace(call, costs=each, count=count, limit=limit)


def recall_of(calls, answers):
    found = 0
    for call, labels in zip(calls, answers, strict=True):
        labels = np.unique(labels[labels >= 0])
        if not call.mask[labels].all():
            raise AssertionError(f"A row that fails {call.where} was returned.")
        found += min((call.costs[labels] <= call.limit).sum(), call.count)
    return found / sum(call.count for call in calls)


def timed(searches, write=None, most=np.inf):
    """The answers and the mean time. It gives up once that must exceed `most`."""
    answers, total, clock = [], 0.0, time.thread_time
    for at, search in enumerate(searches):
        if write is not None and at % WRITE_EVERY == 0:
            write()
        start = clock()
        answers.append(search())
        total += (clock() - start) * 1e6 / len(searches)
        if total > most:
            return None, most
    return answers, total


class Contest:
    def __init__(self, base, spare, metric, k, columns, keep):
        self.base, self.k, self.by_product, self.keep = base, k, metric != "l2", keep
        self.metric, self.columns, self.spare = metric, columns, itertools.cycle(spare)
        lists = f"IVF{2 ** round(np.log2(4 * len(base) ** 0.5))},Flat"
        self.hosts = {name: self.faiss_host(name) for name in ("Flat", "HNSW16,Flat", lists)}
        self.index = self.augmented("faiss", self.hosts["HNSW16,Flat"])
        self.index.set_attributes(np.arange(len(base)), **columns)

    def faiss_host(self, factory):
        path = self.keep / f"{factory}.faiss"
        if path.exists():
            return faiss.read_index(str(path))
        metric = faiss.METRIC_INNER_PRODUCT if self.by_product else faiss.METRIC_L2
        host = faiss.index_factory(self.base.shape[1], factory, metric)
        if hasattr(host, "hnsw"):
            host.hnsw.efConstruction = 100
        if hasattr(host, "cp"):
            host.cp.niter, host.cp.max_points_per_centroid, host.cp.min_points_per_centroid = (
                8,
                50,
                1,
            )
        host.train(self.base)
        host.add(self.base)
        if factory != "Flat":
            faiss.write_index(host, str(path))
        return host

    def augmented(self, name, host):
        path = self.keep / f"{name}.sid"
        if not path.exists():
            sid_index.augment(host, recall=RECALL, engine="graph").save(path)
        return sid_index.load(path)

    @cached_property
    def graphs(self):
        """An hnswlib index, and ours of it."""
        path = self.keep / "hnswlib.bin"
        host = hnswlib.Index("ip" if self.by_product else "l2", self.base.shape[1])
        if path.exists():
            host.load_index(str(path))
        else:
            host.init_index(len(self.base), M=16, ef_construction=100)
            host.add_items(self.base, num_threads=1)
            host.save_index(str(path))
        return host, self.augmented("hnswlib", host)

    def write(self):
        """Add a row that passes no filter, and set an old row's attributes to what they are."""
        nothing = {name: [None if name in ("random", "topic") else -1] for name in self.columns}
        self.index.add(next(self.spare)[None], attributes=nothing)
        row = self.index.ntotal * 7919 % len(self.base)
        self.index.set_attributes([row], **{n: each[[row]] for n, each in self.columns.items()})

    def ours(self, calls, searches, writes=True):
        answers, micros = timed(searches, self.write if writes else None)
        return micros, recall_of(calls, [labels[0] for _, labels in answers])

    def by_where(self, calls):
        return [partial(self.index.search, c.query, self.k, where=c.where) for c in calls]

    def by_selector(self, index, calls, selectors, params=faiss.SearchParameters):
        pairs = zip(calls, selectors, strict=True)
        return [partial(index.search, c.query, self.k, params=params(sel=s)) for c, s in pairs]

    def by_function(self, index, calls):
        def search(call, flags):
            labels, distances = index.knn_query(call.query, call.count, filter=lambda n: flags[n])
            return distances, labels.view(np.int64)

        return [partial(search, call, call.mask.tobytes()) for call in calls]

    def write_to(self, host):
        """The bitmaps end before the new row, and no batch holds it."""
        return lambda: host.add(next(self.spare)[None])

    def cheapest(self, calls, searches_at, least, most=np.inf, write=None):
        for step in sorted({max(step, least) for step in STEPS}):
            answers, _ = timed(searches_at(step), most=most)
            if answers is None:
                break
            if recall_of(calls, [each[0] for _, each in answers]) >= RECALL:
                return timed(searches_at(step), write, most)[1]
        return most

    def faiss_time(self, calls, selectors):
        flat, graph, lists = self.hosts.values()

        def at_ef(ef):
            params = partial(faiss.SearchParametersHNSW, efSearch=ef)
            return self.by_selector(graph, calls, selectors, params)

        def at_nprobe(count):
            params = partial(faiss.SearchParametersIVF, nprobe=count)
            return self.by_selector(lists, calls, selectors, params)

        best = timed(self.by_selector(flat, calls, selectors)[:FEW])[1]
        best = self.cheapest(calls, at_nprobe, 1, best, self.write_to(lists))
        return self.cheapest(calls, at_ef, self.k, best, self.write_to(graph))

    def numpy_time(self, calls):
        def search(rows, squares, ids, query):
            costs = rows @ -query if self.by_product else squares - rows @ query
            if len(ids) <= self.k:
                return ids[costs.argsort()]
            best = costs.argpartition(self.k)[: self.k]
            return ids[best[costs[best].argsort()]]

        times, sizes = [], [call.mask.sum() for call in calls]
        count = int(np.clip(MOST_COPIED // np.mean(sizes), 3, FEW))
        for call in calls[:count]:
            rows, ids = self.base[call.mask], np.flatnonzero(call.mask)
            ready = partial(search, rows, np.vecdot(rows, rows) / 2, ids, call.query[0])
            times.append(timed([ready])[1])
        return np.mean(times) * np.mean(sizes) / np.mean(sizes[:count])

    def results(self, calls, also):
        """For each kind of filter: our time, our recall, and the peer's time."""
        bitmaps, few = [call.bitmap for call in calls], calls[:FEW]
        ours, theirs = self.ours(calls, self.by_where(calls)), self.faiss_time(calls, bitmaps)
        yield "where/FAISS", *ours, theirs
        yield "where/NumPy", *ours, self.numpy_time(calls)
        if "bitmap" in also:
            yield "bitmap", *self.ours(calls, self.by_selector(self.index, calls, bitmaps)), theirs
        if "batch" in also:
            batches = [faiss.IDSelectorBatch(np.flatnonzero(call.mask)) for call in few]
            timed(2 * self.by_selector(self.index, few[::-1], batches))
            ours = self.ours(few, self.by_selector(self.index, few, batches))
            yield "batch", *ours, self.faiss_time(few, batches)
        if "function" in also:
            host, twin = self.graphs

            def at_ef(ef):
                host.set_ef(ef)
                return self.by_function(host, few)

            ours = self.ours(few, self.by_function(twin, few), writes=False)
            yield "function", *ours, self.cheapest(few, at_ef, self.k)

    def warm_up(self, queries, also):
        for at, query in zip(range(WARM_UP), itertools.cycle(queries)):
            self.index.search(query[None], self.k, where={"random5": at % 5})
            if "function" in also:
                self.graphs[1].knn_query(query, self.k, filter=lambda label: label % 2)
        self.write()
        self.index.maintain()


def compare_with_exact(index, workload, k):
    """One filter for all queries, which excludes their topics, against `recall=1`."""
    rows = len(workload.places["topic"])
    queries = workload.queries[workload.homes < 0.4 * rows]
    for share in (0.05, 0.5):
        search = partial(index.search, k=k, where={"topic": {"$gte": round((1 - share) * rows)}})
        for name, batches in (("alone", queries[:FEW, None]), ("in a batch", [queries])):
            usual, exact = (
                min(timed([partial(search, each, recall=r) for each in batches])[1] for _ in "ab")
                for r in (None, 1)
            )
            print(f"{share:.0%} pass, none near, {name}: {exact / usual:.1f}x as fast as recall=1")


def read(folder, rows):
    metric = json.loads((folder / "meta.json").read_text())["metric"]
    base = np.load(folder / "base.npy", mmap_mode="r")[:rows].astype(np.float32)
    queries = np.load(folder / "query.npy").astype(np.float32)
    if metric == "cosine":
        faiss.normalize_L2(base)
        faiss.normalize_L2(queries)
    return base, queries, metric


def main(options, keep):
    base, queries, metric = read(options.folder, options.rows)
    queries, spare = np.split(queries, [1000])
    workload = Workload(base, queries, options.calls)
    contest = Contest(base, spare, metric, options.k, workload.columns, keep)
    faiss.omp_set_num_threads(1)
    contest.warm_up(spare, options.also)
    ratios, recalls = defaultdict(list), defaultdict(list)
    for name, make_calls in workload.cells():
        if not re.search(options.cells, name):
            continue
        calls = list(judged(make_calls(), base, options.k, metric != "l2"))
        line = f"{name:34} {np.mean([call.mask.mean() for call in calls]):7.2%}"
        for kind, micros, recall, theirs in contest.results(calls, options.also):
            ratios[kind].append(theirs / micros)
            recalls[kind].append(recall)
            line += f" | {kind} {recall:.3f} {micros:5.0f} {theirs / micros:5.1f}x"
        print(line, flush=True)
    for kind, each in ratios.items():
        print(
            f"{kind}: {np.exp(np.log(each).mean()):.1f} times as fast (geometric mean), at least "
            f"{min(each):.2f}; recall at least {min(recalls[kind]):.3f}"
        )
    if "exact" in options.also:
        compare_with_exact(contest.index, workload, options.k)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=100, help="for each cell")
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--cells", default="", help="a pattern for the names of the cells to run")
    parser.add_argument(
        "--also", nargs="+", default=[], choices=["bitmap", "batch", "function", "exact"]
    )
    parser.add_argument("--keep", type=Path, help="a folder for these rows' indexes, to reuse")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        (kept := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        main(arguments, kept)
