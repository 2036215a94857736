"""The saved form of a host without its rows."""

from sid_index.hosts.contents import Blueprint
from sid_index.storage.records import declare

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
