"""The saved form of the table of efforts, and of what the live check has learnt."""

from typing import Any

from sid_index.calibration.levels import Level, Levels
from sid_index.calibration.table import Table
from sid_index.hosts.adapter import require
from sid_index.storage.records import declare
from sid_index.storage.validation import check_shapes

declare(Levels, entries="entries")
declare(Level, k="k", recall="recall", filtered="filtered", usual="usual", unusual="unusual")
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


def migrate_table(table: dict[str, Any], version: int) -> None:
    """Bring a table's entry in an earlier version's table of contents up to date."""


def check_table(table: Table) -> None:
    cells = table.ks.size, table.recalls.size
    check_shapes((*cells, table.cuts.size + 1), ratios=table.ratios)
    check_shapes((3,), leaning=table.leaning)
    check_shapes(cells, gates=table.gates, work=table.work)
    require((table.work >= 0).all(), "its table expects negative work")
