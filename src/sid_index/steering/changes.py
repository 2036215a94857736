"""Changes to a state. Each returns a new one, and leaves what earlier states see as it was."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.engines.protocol import Columns
from sid_index.hosts.contents import Labels
from sid_index.search.vectors import Rows, Vectors
from sid_index.steering.labels import Places, RowLabels
from sid_index.steering.state import SteeredState
from sid_index.versions import rewritten


def matches(state: SteeredState, labels: Labels) -> tuple[Places, Places]:
    """Every live or hidden row that has one of the labels, after its place among them."""
    places, rows = state.row_labels.find(labels)
    is_held = state.are_live(rows) | state.are_hidden(rows)
    return places[is_held], rows[is_held]


def added(
    state: SteeredState,
    vectors: Vectors,
    labels: Labels,
    values: Columns | None,
    replacing: Labels | None,
) -> SteeredState:
    rows, attributes = state.count + np.arange(len(labels)), state.attributes
    if replacing is not None:
        if attributes:
            places, earlier = matches(state, labels)
            attributes = attributes.with_copies(earlier, rows[places])
        state = removed(state, replacing)
    attributes = attributes.with_values(rows, values or {})
    host, originals, live = state.host, state.originals, state.live
    if len(host) != state.count:  # an earlier add was cut short
        host = host.subset(np.arange(state.count), originals)
    for block in vectors.blocks():
        host = host.appended(block)
    return replace(
        state,
        host=host,
        row_labels=state.row_labels.followed_by(labels),
        originals=None if originals is None else originals.followed_by(vectors),
        live=None if live is None else rewritten(live, rows, True, state.count + len(rows)),
        attributes=attributes,
        changed=state.changed + len(rows),
    )


def removed(state: SteeredState, labels: Labels, renumber: bool = False) -> SteeredState:
    if len(rows := np.unique(matches(state, labels)[1])) == 0:
        return state
    hidden = rows[state.are_hidden(rows)]
    state = _with_marks(_with_marks(state, hidden, is_live=True), rows, is_live=False)
    state = replace(state, changed=state.changed + len(rows))
    return _renumbered(state) if renumber else state


def with_hidden(state: SteeredState, labels: Labels, hidden: bool) -> SteeredState:
    rows = np.unique(matches(state, labels)[1])
    rows = rows[state.are_hidden(rows) != hidden]
    return _with_marks(state, rows, is_live=not hidden, is_hidden=hidden)


def with_attributes(state: SteeredState, labels: Labels, values: Columns) -> SteeredState:
    places, rows = matches(state, labels)
    return replace(state, attributes=state.attributes.with_values(rows, values, places))


def compacted(state: SteeredState, kept: Rows) -> SteeredState:
    """With a new host of these rows alone, which keep what was measured of them."""
    fit, originals = state.fit, None if state.originals is None else state.originals.subset(kept)
    measured, hidden = kept[kept < len(fit.id_codes)], state.are_hidden(kept)
    spacings = fit.spacings
    if spacings is not None and len(spacings):
        spacings = spacings.take(kept, mode="clip")
    hidden_count = int(np.count_nonzero(hidden))
    return replace(
        state,
        host=state.host.subset(kept, originals),
        row_labels=RowLabels.of(state.row_labels.take(kept)),
        originals=originals,
        fit=replace(fit, id_codes=fit.id_codes[measured], spacings=spacings),
        live=~hidden if hidden_count else None,
        hidden=hidden if hidden_count else None,
        dead_count=hidden_count,
        hidden_count=hidden_count,
        attributes=state.attributes.subset(kept),
    )


def _with_marks(
    state: SteeredState, rows: Rows, is_live: bool, is_hidden: bool = False
) -> SteeredState:
    """Rows that are made live must be hidden, and the others must be live."""
    if len(rows) == 0:
        return state
    live = np.ones(state.count, np.bool_) if state.live is None else state.live
    dead_count = state.dead_count + (-len(rows) if is_live else len(rows))
    state = replace(
        state, live=rewritten(live, rows, is_live) if dead_count else None, dead_count=dead_count
    )
    if not is_live and not is_hidden:
        return state
    return replace(
        state,
        hidden=rewritten(_lengthened(state.hidden, state.count), rows, is_hidden),
        hidden_count=state.hidden_count + (len(rows) if is_hidden else -len(rows)),
    )


def _lengthened(marks: NDArray[Any] | None, count: int) -> NDArray[Any]:
    if marks is None:
        return np.zeros(count, np.bool_)
    more = np.arange(len(marks), count)
    return rewritten(marks, more, False, count) if len(more) else marks


def _renumbered(state: SteeredState) -> SteeredState:
    """With the live rows labelled from 0, in the order of their labels."""
    rows, labels = state.live_rows(), np.zeros(state.count, np.int64)
    labels[rows[np.argsort(state.row_labels.take(rows), kind="stable")]] = np.arange(len(rows))
    return replace(state, row_labels=RowLabels.of(labels))
