"""A report for the terminal. Everything is `Text`, so that no id is read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from sid_index.report import wording
from sid_index.report.advice import advice_for
from sid_index.report.records import Findings, Listed

_EXAMPLES = 3


def table_of(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    columns = (Column(name, justify="right" if at else "left") for at, name in enumerate(header))
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def rendered(found: Findings) -> Group:
    parts: list[RenderableType] = [
        Text(wording.shown(found.title), "bold"),
        Text(wording.subject(found)),
        Text(wording.dimension_summary(found)),
        table_of(*wording.partition_table(found)),
        *(Text(line, "bold") for line in wording.speed_summary(found.comparison)),
        Text(wording.engine_summary(found)),
        Text(wording.method(found.comparison) + "\n", "dim"),
        _two_columns(_notable(found)),
    ]
    if advice := advice_for(found):
        parts += [Text("\nAdvice", "bold"), _two_columns(("-", line) for line in advice)]
    return Group(*parts)


def _notable(found: Findings) -> Iterable[tuple[str, str]]:
    health = found.health
    yield "Hardest ids", _examples(found.hardest, "ID {:.1f}")
    yield "Hubs", _examples(found.hubs, "{:,.0f}x the mean") or "none"
    copied = _examples(health.most_copied, "{:,.0f} rows")
    yield "Duplicates", f"{health.duplicates:,}" + (copied and f", most of all {copied}")
    largest = "".join(f", most of all {wording.some_of(each)}" for each in health.near_groups[:1])
    yield "Near copies", f"{health.near_duplicates:,}{largest}"
    yield "Zero rows", f"{health.zero_rows:,}"
    if health.unreachable is not None:
        some = ", ".join(map(wording.shown, health.some_unreachable[:_EXAMPLES]))
        yield "Unreachable", f"{health.unreachable:,} in the host" + (some and f", such as {some}")


def _examples(points: Sequence[Listed], form: str) -> str:
    return ", ".join(f"{wording.shown(p.id)} ({form.format(p.value)})" for p in points[:_EXAMPLES])


def _two_columns(rows: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for row in rows:
        grid.add_row(*map(Text, row))
    return grid
