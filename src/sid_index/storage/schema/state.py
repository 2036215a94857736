"""The saved form of the graph engine."""

from dataclasses import dataclass, field
from typing import Any

from sid_index.calibration.levels import Levels
from sid_index.checks import METRICS
from sid_index.core.state import PERCENTILES, REMOVED, Settings, State
from sid_index.hosts.adapter import require
from sid_index.storage.records import declare
from sid_index.storage.schema.attributes import check_attributes
from sid_index.storage.schema.calibration import check_table
from sid_index.storage.schema.search import check_codes, check_graph, check_vectors
from sid_index.storage.validation import check_range, check_shapes


@dataclass(frozen=True)
class GraphRecord:
    state: State
    levels: Levels = field(default_factory=Levels)


declare(GraphRecord, state="state", levels="levels")
declare(
    State,
    settings="settings",
    vectors="vectors",
    labels="labels",
    status="status",
    heads="representatives",
    structural_id="structural_id",
    cuts="cuts",
    percentiles="percentiles",
    graph="graph",
    table="table",
    fitted="fitted",
    checked="checked",
    arrivals="arrivals",
    calibrated="calibrated",
    attributes="attributes",
)
declare(
    Settings,
    metric="metric",
    recall="recall",
    partitions="partitions",
    estimator="estimator",
    adapt="adapt",
    seed="seed",
)


def migrate(document: dict[str, Any], version: int) -> None:
    """Bring an earlier version's table of contents up to date."""
    if version == 1:
        document["engine"] = "graph"
        document["state"].pop("health", None)
        document["state"]["table"] = None  # it knew no unusual queries, so it is fitted anew


def check_settings(settings: Settings) -> None:
    sane = settings.metric in METRICS and 0 < settings.recall <= 1 and settings.partitions > 0
    require(sane and settings.seed >= 0, "its settings are out of range")


def check_state(state: State) -> None:
    count, linked = len(state.vectors), len(state.representatives)
    check_settings(state.settings)
    check_vectors(state.vectors)
    check_shapes((count,), labels=state.labels, status=state.status)
    check_shapes(
        (min(linked, count),),
        representatives=state.representatives,
        structural_id=state.structural_id,
    )
    check_attributes(state.attributes, count)
    check_range(0, REMOVED + 1, status=state.status)
    check_range(-1, linked, representatives=state.representatives)
    check_range(0, linked, representatives=state.representatives[state.status[:linked] != REMOVED])
    if state.arrivals is not None:
        check_shapes((linked,), arrivals=state.arrivals)
    require(max(len(state.cuts), len(state.percentiles)) <= PERCENTILES, "it has too many cuts")
    require(state.graph is not None or state.table is None, "it lacks its graph")
    if state.graph is not None:
        check_graph(state.graph, linked)
        check_codes(state.graph, linked, state.vectors.dim)
    if state.table is not None:
        check_table(state.table)
