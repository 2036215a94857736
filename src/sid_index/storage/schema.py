"""Every key of a saved index. To change a released one, raise VERSION and add a migration."""

from dataclasses import dataclass, field

from sid_index.calibration.levels import Level, Levels
from sid_index.calibration.table import Table
from sid_index.core.state import Settings, State
from sid_index.hosts.contents import Blueprint
from sid_index.search.codes import Coder
from sid_index.search.entries import Entries
from sid_index.search.graph import Graph
from sid_index.search.vectors import Vectors
from sid_index.storage.records import declare


@dataclass(frozen=True)
class Snapshot:
    state: State
    blueprint: Blueprint
    levels: Levels = field(default_factory=Levels)


declare(Snapshot, state="state", blueprint="blueprint", levels="levels")
declare(Levels, entries="entries")
declare(Level, k="k", recall="recall", filtered="filtered", usual="usual", unusual="unusual")
declare(
    Blueprint,
    adapter="adapter",
    dialect="dialect",
    dim="dim",
    metric="metric",
    description="description",
    truth="truth",
    renumbers="renumbers",
    requires_ids="requires_ids",
    threads="threads",
    settings="settings",
    arrays="arrays",
    graph="graph",
)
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
declare(Vectors, data="data", codebook="codebook", centroids="centroids")
declare(
    Graph,
    coder="coder",
    codes="codes",
    links="links",
    entries="entries",
    form="form",
    radius="radius",
    traits="traits",
    twins="duplicates",
)
declare(
    Coder,
    bits="bits",
    width="width",
    centre="centre",
    unit="unit",
    floor="floor",
    dropped_weight="dropped_weight",
    for_points="for_points",
    for_queries="for_queries",
)
declare(Entries, rows="rows", codes="codes")
declare(
    Table,
    ks="ks",
    recalls="recalls",
    cuts="cuts",
    leaning="leaning",
    ratios="ratios",
    gates="gates",
    work="work",
    usual="usual",
)
