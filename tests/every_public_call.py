"""Run by a test, in a scratch folder: makes every public call, and looks for side effects."""

import csv
import logging
import os
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import hnswlib
import numba
import numpy as np
import pyarrow
import ray
import sklearn.base  # noqa: F401 (it sets variables of the environment on import)
from threadpoolctl import threadpool_info


def process_state():
    state = {
        "environment": dict(os.environ),
        "folder": Path.cwd(),
        "thread limits": {each["filepath"]: each["num_threads"] for each in threadpool_info()},
        "pyarrow's threads": (pyarrow.cpu_count(), pyarrow.io_thread_count()),
        "numba's threads": numba.config.NUMBA_NUM_THREADS,
        "csv limit": csv.field_size_limit(),
        "numpy's random": hash(repr(np.random.get_state())),  # noqa: NPY002
        "floating-point errors": np.geterr(),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "hooks": (sys.excepthook, warnings.showwarning, sys.getrecursionlimit()),
        "root logger": (logging.root.level, list(logging.root.handlers)),
        "faiss's threads": faiss.omp_get_max_threads(),
    }
    for name in dir(faiss):
        if name.startswith("get_deserialization_"):
            state[name] = getattr(faiss, name)()
    variables = {name: getattr(faiss.cvar, name) for name in dir(faiss.cvar)}
    return state | {name: each for name, each in variables.items() if type(each) in (int, bool)}


BEFORE = process_state()

import sid_index  # noqa: E402
from sid_index.cli.readers import read_vectors  # noqa: E402
from sid_index.sharding import cluster  # noqa: E402

_RANDOM = np.random.default_rng(0)
ROWS = (_RANDOM.standard_normal((3000, 6)) @ _RANDOM.standard_normal((6, 256))).astype(np.float32)
FEW = ROWS[:300, :8].copy()


def check(what):
    now = process_state()
    now["thread limits"] = {path: now["thread limits"][path] for path in BEFORE["thread limits"]}
    for name, value in BEFORE.items():
        assert now[name] == value, f"{what} changed {name}: from {value} to {now[name]}"


def use(index):
    index.add(ROWS[:100] + 1)
    index.remove_ids(np.arange(50))
    index.set_attributes(index.ids[:99], tenant=np.arange(99) % 3)
    index.search(ROWS[:200], 5, where={"tenant": 1})
    index.range_search(ROWS[:9], 1.0)
    index.calibrate(ROWS[:200] + 0.1)
    index.audit(ROWS[:50])
    index.explain(ROWS[:9])
    index.maintain()
    index.stats()
    return index


def augment():
    host = faiss.index_factory(256, "IVF8,PQ8x4fs")
    host.train(ROWS)
    host.add(ROWS[:1000])
    faiss.write_index(host, "host")
    faiss.write_index(sid_index.augment("host", progress=True), "host")
    other = hnswlib.Index("cosine", 8)
    other.init_index(len(FEW))
    other.add_items(FEW)
    index = sid_index.augment(other)
    index.knn_query(FEW, 3, num_threads=1)
    index.report(FEW[:50]).save("report.html")
    index.save("saved")


def build():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: use(sid_index.build(ROWS, "HNSW8")).to_host(), range(2)))


def shard():
    with sid_index.shard(ROWS[:600], 2) as index:
        check("an open sharded index")
        index.search(ROWS[:9], 3)
        import psutil  # Ray's own copy

        (keeper,) = (each for each in psutil.Process().children() if each.children())
        for daemon in (keeper, *keeper.children()):
            assert daemon.environ().items() >= (cluster._NO_HTTP | cluster._PRIVATE).items()
    assert not ray.is_initialized() and not keeper.is_running()


def estimate():
    Path("rows.csv").write_text("a,b\n" + "1,2\n" * 9 + f"3,{'0' * 200_000}4\n")
    read_vectors(Path("rows.csv"))
    for name in sid_index.estimators():
        sid_index.estimate(FEW, name)


class Plugin:
    @sid_index.hookimpl
    def sid_index_estimators(self):
        return {"last": sid_index.gives_dimension(lambda near: near.radii[:, -1])}


def distance(row):
    return float(np.linalg.norm(FEW[row] - FEW[0]))


CANDIDATES, PLUGIN = (
    sorted(((row, distance(row)) for row in range(99)), key=lambda c: c[1]),
    Plugin(),
)
CALLS = {
    **{call.__name__: call for call in (augment, build, shard, estimate)},
    "load": lambda: sid_index.load("saved", mmap=True).knn_query(FEW),
    "partitioned": lambda: sid_index.partitioned(FEW, 2).search(FEW, 3),
    "multistep": lambda: sid_index.multistep(CANDIDATES, distance, 3),
    "t_for_recall": lambda: sid_index.t_for_recall([(CANDIDATES, distance)] * 99, 3, 0.8),
    "MultistepIndex": lambda: sid_index.MultistepIndex(FEW, lambda _, row: distance(row)).search(
        FEW[0], 3
    ),
    "smooth": lambda: sid_index.smooth(FEW[:, 0], sid_index.spanner(FEW)),
    "propagate": lambda: sid_index.propagate(sid_index.spanner(FEW)),
    "kissing_number": lambda: sid_index.kissing_number(3),
    "kissing_bounds": lambda: sid_index.kissing_bounds(9),
    "register": lambda: sid_index.register(PLUGIN),
    "unregister": lambda: sid_index.unregister(PLUGIN),
}
USED_ABOVE = {"estimators", "gives_dimension", "hookimpl"}
NOT_RUN = {"warm_up"}  # it makes the calls above, to compile every kernel

for name in [*CALLS, *sorted(set(sid_index.__all__) - set(CALLS) - USED_ABOVE - NOT_RUN)]:
    if name in CALLS:
        CALLS[name]()
    elif not isinstance(function := getattr(sid_index, name), type):
        function(FEW)  # the others take only data
    check(name)
