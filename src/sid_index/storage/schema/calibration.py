"""The saved form of the table of efforts, and of what the live check has learnt."""

from sid_index.calibration.levels import Level, Levels, Traffic
from sid_index.calibration.table import Table
from sid_index.hosts.adapter import require
from sid_index.storage.records import declare
from sid_index.storage.validation import check_shapes

declare(Levels, entries="entries", traffic="traffic", sampled="sampled")
declare(
    Traffic, means="means", deviations="deviations", count="count", trusted="trusted", slack="slack"
)
declare(Level, k="k", recall="recall", filtered="filtered", usual="usual", unusual="unusual")
declare(
    Table,
    ks="ks",
    recalls="recalls",
    class_cuts="class_cuts",
    band_cuts="band_cuts",
    usual_bands="usual_bands",
    budgets="budgets",
    ratios="ratios",
    margins="margins",
    work="work",
    wear="wear",
)


def check_table(table: Table) -> None:
    cells = 2, table.ks.size, table.recalls.size, table.band_cuts.size + 1
    check_shapes((*cells, table.class_cuts.size + 1), ratios=table.ratios)
    check_shapes(cells, margins=table.margins, work=table.work)
    check_shapes((*cells[1:3], 2), budgets=table.budgets)
    require(0 < table.usual_bands <= table.band_cuts.size, "its table has no usual queries")
    require((table.work >= 0).all(), "its table expects negative work")
    require(table.wear >= 1, "its table has an impossible wear")
