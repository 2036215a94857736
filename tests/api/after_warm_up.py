"""Run by a test, in a scratch folder: no call may need a kernel that `warm_up` left out."""

import pickle
import re
from importlib import import_module
from pathlib import Path

import faiss
import hnswlib
import numpy as np
from numba.core.dispatcher import Dispatcher

import sid_index
from sid_index.engines.registry import ENGINES

PACKAGE = Path(sid_index.__file__).parent


def signatures():
    """Of every kernel in the source. One that another kernel calls is part of that one."""
    kernels = set()
    for path in PACKAGE.rglob("*.py"):
        if re.search(r"^@kernel$", path.read_text(), re.MULTILINE):
            name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
            kernels |= {k for k in vars(import_module(name)).values() if isinstance(k, Dispatcher)}
    inner = {(k.__module__, name) for k in kernels for name in k.py_func.__code__.co_names}
    known = {(k.__module__, k.__name__): set(k.signatures) for k in kernels}
    return {name: compiled for name, compiled in known.items() if name not in inner}


def mapped(array, name):
    np.save(name, array)
    return np.load(f"{name}.npy", mmap_mode="r")


def use(index, queries):
    ids = mapped(index.ids[:500], "ids")
    index.set_attributes(ids, year=mapped(ids % 7 + 0.5, "years"), name=ids.astype(str))
    selectors = faiss.IDSelectorBatch(np.array(ids)), faiss.PyCallbackIDSelector(lambda i: i % 2)
    for asked in (queries, queries[:1], np.asfortranarray(queries), queries.astype(np.float64)):
        index.search(asked, 3)
        index.search(asked, 200, where={"$or": [{"year": {"$gt": 2}}, {"name": "3"}]})
        for selector in selectors:
            index.search(asked[:2], 3, params=faiss.SearchParameters(sel=selector))
    index.range_search(queries[:3], 1.0, where={"year": 0.5})
    index.calibrate(queries)
    index.audit(queries)
    index.explain(queries)
    index.upsert(ids[:50], queries[:50])
    index.remove_ids(ids[50:])
    index.reconstruct_batch(ids[:3])
    index.maintain()
    index.to_host()


sid_index.warm_up()
warm = signatures()
assert len(warm) > 40, "the kernels were not found"
missed = [name for name, compiled in warm.items() if not compiled]
assert not missed, f"warm_up never calls {missed}"

random = np.random.default_rng(1)
rows = mapped(np.float32(random.random((3000, 5)) @ random.random((5, 240))), "rows")
few, ids = mapped(rows[:300, :8].astype(np.float16), "few"), np.arange(len(rows)) * 3
for engine in ENGINES:
    for host in ("IVF16,PQ8x4fs", "HNSW8,SQ8"):
        sid_index.build(rows, host, ids=ids, metric="cosine", engine=engine).save("index")
        use(sid_index.load("index", mmap=True), rows[:150])
other = hnswlib.Index("l2", 240)
other.init_index(len(rows))
other.add_items(rows)
index = pickle.loads(pickle.dumps(sid_index.augment(other)))
index.mark_deleted(4)
index.knn_query(rows[:3], 3, filter=lambda label: label % 2)
index.report(rows[:50])
sid_index.partitioned(few, 2).search(few, 3)
sid_index.estimate(few, list(sid_index.estimators()), queries=few[:9])
for name in ("global_dimension", "near_duplicates", "anomaly_scores", "rank_features", "partition"):
    getattr(sid_index, name)(few)

late = {name: compiled - warm[name] for name, compiled in signatures().items()}
assert not any(late.values()), f"compiled late: {[each for each in late.items() if each[1]]}"
