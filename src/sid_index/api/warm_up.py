"""Compiles every kernel ahead of its first use, by making each kind of call on small data.

Real calls reach a kernel with the types that users' calls will, so no list of signatures is kept.
A new kernel that these calls miss fails tests/api/test_warm_up.py.
"""

from typing import Any

import faiss
import numpy as np

from sid_index import hooks
from sid_index.api.augment import build
from sid_index.api.estimate import estimate
from sid_index.api.neighbourhood import neighbourhood, spanner
from sid_index.core.labels import Directory
from sid_index.neighbours.approximate import ApproximateSearch
from sid_index.neighbours.descent import descend, mirror
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats, Vectors

_ROWS, _DIM = 2500, 256  # about the least that gets a graph
_MANY_ROWS = 6000  # enough for neighbours to be found approximately
_K = 10
_INDEXES = (("graph", "Flat", "l2"), ("graph", "Flat", "ip"), ("host", "IVF32,SQ8", "l2"))


def warm_up() -> None:
    """Compile every kernel now, or load it from the cache, so that no later call waits for one.

    An image that is built after this call can run read-only on the same kind of CPU.
    """
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((_ROWS, 4), np.float32) @ rng.standard_normal((4, _DIM), np.float32)
    rows[-200:] = rows[:200] + 1e-5  # near copies
    with showing_progress(False):
        for engine, host, metric in _INDEXES:
            index = build(rows, host, metric=metric, ids=np.arange(_ROWS), engine=engine)
            _search(index, rows)
            _change(index, rows)
            _search(index, rows)
            index.maintain()  # so that no check is left running
        # A change frees slots only once no background check reads them, which is down to timing.
        Directory(np.arange(2), np.arange(2)).drop(np.arange(1))
        few = rows[:300, :8]
        build(few, "SQ4", metric="cosine", keep_originals=False, engine="graph").reconstruct(0)
        _estimate(rng.standard_normal((_MANY_ROWS, 8), np.float32))


def _search(index: Any, rows: Floats) -> None:
    ids = index.ids
    index.set_attributes(ids, tenant=ids % 50, tags=[[each % 2, each % 3] for each in ids.tolist()])
    bits = np.packbits(np.arange(ids.max() + 1) % 9 == 0, bitorder="little")
    selectors = faiss.IDSelectorRange(0, 50), faiss.IDSelectorBitmap(bits)
    filters: list[dict[str, Any]] = [
        {},
        {"where": {"tenant": 1, "tags": 1}},
        {"where": {"tags": {"$in": [0, 1]}, "$not": {"tenant": 2}}},
        *({"params": faiss.SearchParameters(sel=each)} for each in selectors),
    ]
    for queries in _as_given(rows[:20]):
        for options in filters:
            for recall in (None, 1):
                index.search(queries, _K, recall=recall, **options)
                index.search(queries[:1], _K, recall=recall, **options)
        index.range_search(queries, 1.0)


def _change(index: Any, rows: Floats) -> None:
    for vectors in _as_given(rows[300:310]):
        index.upsert(np.arange(10) + 2 * _ROWS, vectors)
        index.add_with_ids(vectors / 2, np.arange(10) + _ROWS)
        index.remove_ids(np.arange(40))
    index.maintain()


def _estimate(rows: Floats) -> None:
    estimators = [name for name, found in hooks.installed("estimators").items() if found.built_in]
    neighbourhood(rows, _K, exact=False)
    # A search descends only where that pays, which it never does on so few rows.
    everyone = np.arange(len(rows), dtype=np.int32)
    lists = ApproximateSearch(Vectors(rows), everyone, _K, None, np.random.default_rng(0)).lists
    descend(lists)
    mirror(lists.keys)
    for few in _as_given(rows[:200]):
        estimate(few, estimators)
        spanner(few, exact=True)


def _as_given(rows: Floats) -> tuple[Floats, Floats]:
    """To Numba, a read-only array, as from a memory map or from Ray, is another type."""
    frozen = rows.view()
    frozen.flags.writeable = False
    return rows, frozen
