"""FAISS's ID selectors, as conditions on rows."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np

from sid_index.filters.filtering import Selection
from sid_index.filters.label_tests import Calling, InBitmap, InRange, Labelled, LabelSet
from sid_index.hosts.contents import Labels
from sid_index.search.conditions import (
    EVERYTHING,
    NOTHING,
    AllOf,
    AnyOf,
    Condition,
    InRows,
    Mask,
    Not,
    rows_in,
)

_FEW_LABELS = 40  # for which calls from Python are quicker than setting up a pass in C++
_LONGEST_BITMAP = 1 << 60  # bytes; no label lies beyond

# For each selector that is still in use: the ids that it had, if they can change, and their rows.
_sets: "weakref.WeakKeyDictionary[Any, tuple[bytes, LabelSet]]" = weakref.WeakKeyDictionary()


def selection_in(params: Any, mapped_ids: Callable[[], Labels] | None = None) -> Selection | None:
    """The selector of search parameters, also where it is nested. Their other fields are moot.

    For a host with an ID map, `mapped_ids` gives the labels in that map.
    """
    if not isinstance(params, faiss.SearchParameters):
        raise TypeError(f"params must be a faiss.SearchParameters, but is {params!r}.")
    if (pointer := params.sel) is None:
        inner = getattr(params, "index_params", None) or getattr(params, "base_index_params", None)
        return None if inner is None else selection_in(_original(inner, params), mapped_ids)
    selector = _original(pointer, params)
    if mapped_ids is not None and type(selector) is faiss.IDSelectorTranslated:
        return _on_mapped_rows(selector, mapped_ids)
    return selection_of(selector)


def selection_of(selector: Any) -> Selection:
    return Selection(partial(_READERS.get(type(selector), _opaque), selector))


def selection_of_function(admits: Callable[[int], Any]) -> Selection:
    """hnswlib's filter, which sees labels as unsigned."""
    if not callable(admits):
        raise TypeError(f"filter must be a function of a label, but is {admits!r}.")
    return Selection(partial(Calling, admits, unsigned=True))


def _on_mapped_rows(selector: Any, mapped_ids: Callable[[], Labels]) -> Selection:
    """An ID map hands a translated selector its row numbers, where any other gets labels."""
    if any(hasattr(each, "id_map") for each in _kept_by(selector)):
        # It was made from a host, whose map no longer follows our changes.
        return selection_of(_original(selector.sel, selector))
    labels = mapped_ids()
    chosen = labels[selection_of(selector).admits(np.arange(len(labels)))]
    return Selection(lambda source: InRows(rows_in(np.isin(source.labels, chosen))))


def _kept_by(owner: Any) -> list[Any]:
    """FAISS keeps the Python objects that were given to a constructor or put in a field."""
    fields = vars(owner)
    kept = [*fields.get("_sp_field_refs", {}).values()]
    for each in fields.get("referenced_objects", ()):
        kept += each if isinstance(each, tuple) else (each,)
    return kept


def _original(pointer: Any, owner: Any) -> Any:
    """A field gives only a base class, and not the object that was put there."""
    for candidate in _kept_by(owner):
        if getattr(candidate, "this", None) == pointer.this:
            return candidate
    return pointer


def _part(pointer: Any, owner: Any, source: Labelled) -> Condition:
    selector = _original(pointer, owner)
    return _READERS.get(type(selector), _opaque)(selector, source)


def _range(selector: Any, source: Labelled) -> Condition:
    least, limit = selector.imin, selector.imax
    return InRange(least, limit - 1, source) if least < limit else NOTHING


def _bitmap(selector: Any, source: Labelled) -> Condition:
    size = min(selector.n, _LONGEST_BITMAP)
    return InBitmap(int(selector.bitmap), size, selector, source) if size else NOTHING


def _array(selector: Any, source: Labelled) -> Condition:
    if selector.n == 0:
        return NOTHING
    held = faiss.rev_swig_ptr(selector.ids, selector.n).tobytes()  # the user may change them
    known, labels = _sets.get(selector, (None, None))
    if labels is None or known != held:
        _, labels = _sets[selector] = held, LabelSet()
    return labels.condition(source, partial(np.isin, test_elements=np.frombuffer(held, np.int64)))


def _batch(selector: Any, source: Labelled) -> Condition:
    """Python can neither read nor change its set. Only one that comes again is worth listing."""
    if (known := _sets.get(selector)) is None:
        _sets[selector] = b"", LabelSet()
        return _opaque(selector, source)
    return known[1].condition(source, partial(_ask, selector))


def _not(selector: Any, source: Labelled) -> Condition:
    return Not(_part(selector.sel, selector, source))


def _sides(selector: Any, source: Labelled) -> list[Condition]:
    return [_part(side, selector, source) for side in (selector.lhs, selector.rhs)]


def _either(selector: Any, source: Labelled) -> Condition:
    sides = _sides(selector, source)
    return AllOf([AnyOf(sides), Not(AllOf(sides))])


def _translated(selector: Any, source: Labelled) -> Condition:
    """Labels are places in its map. FAISS would read past the map's end, but we refuse."""
    size, inner = selector.id_map.size(), selection_of(_original(selector.sel, selector))

    def admits(labels: Labels) -> Mask:
        if len(outside := labels[(labels < 0) | (labels >= size)]):
            raise ValueError(
                f"The id {outside[0]} is no place in the map of an IDSelectorTranslated, which has "
                f"{size:,} entries. To select by id, pass its inner selector alone."
            )
        ids = faiss.rev_swig_ptr(selector.id_map.data(), size) if size else labels
        return inner.admits(ids[labels])

    def is_member(label: int) -> Any:
        return selector.is_member(label) if 0 <= label < size else admits(np.array([label]))

    return Calling(is_member, source, admits, is_costly=False)


def _opaque(selector: Any, source: Labelled) -> Condition:
    # A callback is not taken out of its selector: reading that field drops a reference to it.
    is_costly = isinstance(selector, faiss.PyCallbackIDSelector)
    return Calling(selector.is_member, source, partial(_ask, selector), is_costly)


def _ask(selector: Any, labels: Labels) -> Mask:
    if len(labels) <= _FEW_LABELS:
        return np.fromiter(map(selector.is_member, labels.tolist()), np.bool_, len(labels))
    # FAISS has no call that tests many labels, but removing rows does. These hold their numbers.
    rows = faiss.IndexFlatL2(1)
    mapped = faiss.IndexIDMap(rows)
    rows.add(np.arange(len(labels), dtype=np.int32).view(np.float32)[:, None])
    faiss.copy_array_to_vector(np.ascontiguousarray(labels), mapped.id_map)
    rows.remove_ids(faiss.IDSelectorNot(faiss.IDSelectorTranslated(mapped, selector)))
    passes = np.zeros(len(labels), np.bool_)
    passes[faiss.vector_to_array(rows.codes).view(np.int32)] = True
    return passes


_READERS: dict[type, Callable[[Any, Labelled], Condition]] = {
    faiss.IDSelectorAll: lambda selector, source: EVERYTHING,
    faiss.IDSelectorRange: _range,
    faiss.IDSelectorArray: _array,
    faiss.IDSelectorBitmap: _bitmap,
    faiss.IDSelectorBatch: _batch,
    faiss.IDSelectorNot: _not,
    faiss.IDSelectorAnd: lambda selector, source: AllOf(_sides(selector, source)),
    faiss.IDSelectorOr: lambda selector, source: AnyOf(_sides(selector, source)),
    faiss.IDSelectorXOr: _either,
    faiss.IDSelectorTranslated: _translated,
}
