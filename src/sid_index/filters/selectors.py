"""FAISS's ID selectors, which answer one label at a time, as filters over arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np

from sid_index.core.planning import Mask
from sid_index.filters.filtering import PYTHON_COST, Selection
from sid_index.hosts.contents import Labels

_ASKING_COST = 15
_FEW_LABELS = 40  # for which calls from Python are quicker than setting up a pass in C++


def selection_in(params: Any) -> Selection | None:
    """The selector of search parameters, also where it is nested. Their other fields are moot."""
    if not isinstance(params, faiss.SearchParameters):
        raise TypeError(f"params must be a faiss.SearchParameters, but is {params!r}.")
    if (selector := params.sel) is not None:
        return selection_of(_original(selector, params))
    inner = getattr(params, "index_params", None) or getattr(params, "base_index_params", None)
    return None if inner is None else selection_in(_original(inner, params))


def selection_of(selector: Any) -> Selection:
    return _READERS.get(type(selector), _opaque)(selector)


def selection_of_function(admits: Callable[[int], Any]) -> Selection:
    """hnswlib's filter, which sees labels as unsigned."""
    if not callable(admits):
        raise TypeError(f"filter must be a function of a label, but is {admits!r}.")
    return Selection(
        lambda labels: np.fromiter(map(admits, labels.view(np.uint64).data), np.bool_, len(labels)),
        cost=PYTHON_COST,
    )


def _original(pointer: Any, owner: Any) -> Any:
    """A field gives only a base class, but FAISS keeps the object that was put there."""
    kept = vars(owner)
    for each in (*kept.get("_sp_field_refs", {}).values(), *kept.get("referenced_objects", ())):
        for candidate in each if isinstance(each, tuple) else (each,):
            if getattr(candidate, "this", None) == pointer.this:
                return candidate
    return pointer


def _range(selector: Any) -> Selection:
    least, limit = selector.imin, selector.imax
    return Selection(lambda labels: (labels >= least) & (labels < limit), ("range", least, limit))


def _array(selector: Any) -> Selection:
    ids = _bytes_at(selector.ids, selector.n)
    admits = partial(np.isin, test_elements=np.frombuffer(ids, np.int64))
    return Selection(admits, ("array", ids), _ASKING_COST)


def _bitmap(selector: Any) -> Selection:
    bitmap = _bytes_at(selector.bitmap, selector.n) + b"\0"  # for all labels beyond its end

    def admits(labels: Labels) -> Mask:
        places = np.minimum(labels.view(np.uint64) >> 3, len(bitmap) - 1).view(np.int64)
        held = np.frombuffer(bitmap, np.uint8).take(places)
        return (held >> (labels.astype(np.uint8) & 7) & 1).view(np.bool_)

    return Selection(admits, ("bitmap", bitmap))


def _bytes_at(pointer: Any, count: int) -> bytes:
    """A copy, since the user may change the array that a selector points to."""
    return faiss.rev_swig_ptr(pointer, count).tobytes() if count else b""


def _batch(selector: Any) -> Selection:
    """Python can neither read nor change its set, so the selector itself is the key."""
    return Selection(lambda labels: _ask(selector, labels), selector, _ASKING_COST)


def _not(selector: Any) -> Selection:
    inner = selection_of(_original(selector.sel, selector))
    key = None if inner.key is None else ("not", inner.key)
    return Selection(lambda labels: ~inner.admits(labels), key, inner.cost)


def _joined_by(operation: np.ufunc) -> Callable[[Any], Selection]:
    def read(selector: Any) -> Selection:
        a, b = (selection_of(_original(side, selector)) for side in (selector.lhs, selector.rhs))
        return Selection(
            lambda labels: operation(a.admits(labels), b.admits(labels)),
            None if a.key is None or b.key is None else (operation, a.key, b.key),
            a.cost + b.cost,
        )

    return read


def _opaque(selector: Any) -> Selection:
    cost = 3 * PYTHON_COST if isinstance(selector, faiss.PyCallbackIDSelector) else _ASKING_COST
    return Selection(lambda labels: _ask(selector, labels), None, cost)


def _ask(selector: Any, labels: Labels) -> Mask:
    if len(labels) <= _FEW_LABELS:
        return np.fromiter(map(selector.is_member, labels.tolist()), np.bool_, len(labels))
    # FAISS has no call that tests many labels, but removing rows does. These hold their numbers.
    rows = faiss.IndexFlatL2(1)
    mapped = faiss.IndexIDMap(rows)
    rows.add(np.arange(len(labels), dtype=np.int32).view(np.float32)[:, None])
    faiss.copy_array_to_vector(np.ascontiguousarray(labels), mapped.id_map)
    translated = faiss.IDSelectorTranslated(mapped, selector)
    rows.remove_ids(faiss.IDSelectorNot(translated))
    passes = np.zeros(len(labels), np.bool_)
    passes[faiss.vector_to_array(rows.codes).view(np.int32)] = True
    return passes


_READERS: dict[type, Callable[[Any], Selection]] = {
    faiss.IDSelectorRange: _range,
    faiss.IDSelectorArray: _array,
    faiss.IDSelectorBitmap: _bitmap,
    faiss.IDSelectorBatch: _batch,
    faiss.IDSelectorNot: _not,
    faiss.IDSelectorAnd: _joined_by(np.logical_and),
    faiss.IDSelectorOr: _joined_by(np.logical_or),
    faiss.IDSelectorXOr: _joined_by(np.logical_xor),
}
