"""The keys under which the host engine is saved, and the checks of what is read under them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.table import Attributes
from sid_index.calibration.levels import Levels
from sid_index.core.state import Settings
from sid_index.hosts.adapter import require
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.reading import restore_host
from sid_index.search.vectors import Vectors
from sid_index.steering.labels import RowLabels
from sid_index.steering.list_model import LIST_TRAITS, WEIGHTS, ListModel
from sid_index.steering.list_scores import QUERY_FEATURES
from sid_index.steering.state import ID_LEVELS, Fit, SteeredState
from sid_index.steering.table import BANDS, MODEL_KS, Round, RoundTable
from sid_index.storage.records import declare
from sid_index.storage.schema.attributes import check_attributes
from sid_index.storage.schema.search import check_vectors
from sid_index.storage.schema.state import check_settings
from sid_index.storage.validation import check_shapes


@dataclass(frozen=True, eq=False)
class HostRecord:
    settings: Settings
    host: Mapping[str, NDArray[Any]]
    labels: NDArray[np.integer[Any]] | None  # None if each is its row's number
    hidden: NDArray[np.bool_] | None
    originals: Vectors | None
    attributes: Attributes
    fit: Fit
    changed: int
    levels: Levels


declare(
    HostRecord,
    settings="settings",
    host="host",
    labels="labels",
    hidden="hidden",
    vectors="originals",
    attributes="attributes",
    fit="fit",
    changed="changed",
    levels="levels",
)
declare(
    Fit,
    id_codes="id_codes",
    id_values="id_values",
    cuts="cuts",
    longest="longest",
    model="model",
    spacings="spacings",
    table="table",
)
declare(ListModel, traits="traits", weights="weights", ranges="ranges", floor="floor")
declare(RoundTable, ks="ks", recalls="recalls", edges="edges", rounds="rounds", times="times")


def record_of(state: SteeredState, levels: Levels) -> HostRecord:
    """The state has no removed rows."""
    labels, hidden = (
        RowLabels.of(state.row_labels.all()),
        None if state.live is None else ~state.live,
    )
    attributes = state.attributes.without(np.empty(0, np.int64))  # drops replaced strings
    rows = labels.earlier, hidden, state.originals, attributes
    return HostRecord(state.settings, state.host.arrays(), *rows, state.fit, state.changed, levels)


def state_of(record: HostRecord, blueprint: Blueprint, mapped: bool) -> SteeredState:
    check_settings(record.settings)
    if (originals := record.originals) is not None:
        check_vectors(originals)
    host = restore_host(blueprint, record.host, originals, mapped)
    count, hidden = len(host), record.hidden
    require(originals is None or len(originals) == count, "its host and its vectors differ")
    for name, array in (("labels", record.labels), ("marks", hidden)):
        check_shapes((count,), **({} if array is None else {name: array}))
    check_attributes(record.attributes, count)
    _check_fit(record.fit, count, None if host.lists is None else len(host.lists.sizes))
    labels = RowLabels(count, record.labels, are_rows=record.labels is None)
    dead = 0 if hidden is None else int(np.count_nonzero(hidden))
    marks = None if hidden is None else ~hidden, hidden, dead, dead
    parts = record.settings, host, labels, originals, record.fit
    return SteeredState(*parts, *marks, record.changed, record.attributes)


def _check_fit(fit: Fit, count: int, lists: int | None) -> None:
    check_shapes((min(len(fit.id_codes), count),), id_codes=fit.id_codes)
    check_shapes((ID_LEVELS,), id_values=fit.id_values)
    if (table := fit.table) is None:
        return
    cells = len(table.ks), len(table.recalls)
    check_shapes((*cells, BANDS, len(Round._fields)), rounds=table.rounds)
    check_shapes((cells[0], BANDS), edges=table.edges)
    check_shapes(cells, times=table.times)
    depths = np.where(np.isinf(table.rounds[..., :1]), 1, table.rounds[..., 1:3])
    sane = all(0 < k <= MODEL_KS[-1] for k in table.ks) and (table.times > 0).all()
    require(sane and ((depths >= 1) & (depths < 1 << 20)).all(), "its table is out of range")
    if lists is None:
        require(
            fit.spacings is not None and fit.spacings.size >= min(count, 1), "it lacks its spacings"
        )
        return
    require(fit.model is not None, "it lacks the model of its lists")
    assert fit.model is not None
    check_shapes((LIST_TRAITS, lists), traits=fit.model.traits)
    check_shapes((len(MODEL_KS), WEIGHTS), weights=fit.model.weights)
    check_shapes((2, QUERY_FEATURES), ranges=fit.model.ranges)
