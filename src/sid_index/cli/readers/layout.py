"""The layout of a text table, from its first rows: titles, header and kinds of column."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sid_index.cli.readers.cells import is_list, is_number, is_value
from sid_index.cli.readers.columns import Kind, check_unique, is_id_name
from sid_index.cli.readers.records import listed
from sid_index.cli.readers.rows import Row, is_comment, is_wordy

_WHOLE = re.compile(r"\s*[-+]?[0-9]{1,30}\s*")
_VALUED = (Kind.NUMBER, Kind.LIST)
_NO_COINCIDENCE = 5  # numbers in a row that count up


@dataclass(frozen=True)
class Layout:
    kinds: dict[str, Kind]  # by column name, in order
    header: list[str] | None
    body: list[Row]  # the sample's rows of data
    index: str | None  # a column of row numbers that has no name


def find_layout(rows: list[Row], has_header: bool | None) -> Layout:
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    full = [cells for _, cells in rows if len(cells) == width]
    valued = [at for at, kind in enumerate(_kinds(full[1:] or full)) if kind in _VALUED]
    rows = _after_titles(rows, width, valued)
    if has_header is None:
        has_header = _is_header(rows, width, valued)
    header, body = (rows[0][1], rows[1:]) if has_header else (None, rows)
    full = [cells for _, cells in body if len(cells) == width]
    if not full:
        raise ValueError("It has a header but no rows of data. Save it again with its rows.")
    names = _names(rows[0], width) if header else [str(at) for at in range(width)]
    kinds = dict(zip(names, _kinds(full), strict=True))
    if header:  # an empty column under a number is a lost coordinate, which must be refused
        kinds |= {n: Kind.NUMBER for n in names if n.isdecimal() and kinds[n] is Kind.OTHER}
    first = [cells[0] for cells in full]
    indexed = header is None and width > 1 and _is_index(first, Kind.LIST in kinds.values())
    for at in {0, width - 1}.intersection(valued):
        if _is_serial(full, at, valued):
            kinds[names[at]] = Kind.SERIAL
    return Layout(kinds, header, body, names[0] if indexed else None)


def _kinds(rows: Sequence[list[str]]) -> list[Kind]:
    return [_kind(column) for column in zip(*rows, strict=True)]


def _kind(column: Sequence[str]) -> Kind:
    filled = [cell for cell in column if cell.strip()]
    if not filled:
        return Kind.OTHER
    for kind, test in (Kind.NUMBER, is_number), (Kind.LIST, is_list):
        if 2 * sum(map(test, filled)) >= len(filled):
            return kind
    return Kind.TEXT


def _after_titles(rows: list[Row], width: int, valued: list[int]) -> list[Row]:
    """Drop remarks above the table. A row that could be damaged data is kept, to be refused."""
    start = 0
    for at, (_, cells) in enumerate(rows[:-1]):
        filled = [cell for cell in cells if cell.strip()]
        if _names_columns(cells, width, valued) and (len(filled) > 1 or not cells[0].strip()):
            return rows[at:]
        if is_comment(cells) or (len(filled) == 1 < width != len(cells) and is_wordy(cells)):
            start += start == at
        elif is_number(cells[0]) or any(map(is_list, cells)) or _is_numeric(filled[1:]):
            break
    return rows[start:]


def _is_numeric(cells: list[str]) -> bool:
    """One number alone may be a title's year."""
    return len(cells) > 1 and not is_wordy(cells)


def _names_columns(cells: list[str], width: int, valued: list[int]) -> bool:
    """Whether there is a name, or a count as pandas writes, above every column of values."""
    if len(cells) not in (width, width - 1) or not valued:
        return False
    cells = [""] * (width - len(cells)) + cells
    above = [cells[at] for at in valued if at or cells[0].strip()]
    numbers = [cell for cell in above if is_value(cell)]
    if not all(map(str.strip, above)) or (numbers and not _counts_up(numbers)):
        return False
    return len(numbers) != 1 or len(above) == 1


def _is_header(rows: list[Row], width: int, valued: list[int]) -> bool:
    line, cells = rows[0]
    if len(rows) == 1 or not valued:
        return not any(map(is_value, cells))
    numbers = [cell for cell in cells if is_value(cell)]
    if not numbers and len(cells) > 1 and all(map(str.strip, cells)):
        return True
    if not _names_columns(cells, width, valued):
        return False
    if is_id_name(cells[0].strip("# ")):
        return True
    below = [row[at] for _, row in rows[1:] if len(row) == width for at in valued]
    if not 0 < len(numbers) < _NO_COINCIDENCE or not any(map(_WHOLE.fullmatch, below)):
        return True
    raise ValueError(
        f"Line {line} ({listed(cells)}) may be column numbers or a vector. "
        "Set header to true or false."
    )


def _counts_up(cells: Sequence[str]) -> bool:
    counted = [cell.strip() for cell in cells]
    return any(counted == [str(n) for n in range(at, at + len(cells))] for at in (0, 1))


def _is_index(first: list[str], beside_list: bool) -> bool:
    if beside_list:
        return all(map(_WHOLE.fullmatch, first)) and len(set(first)) == len(first)
    return len(first) >= _NO_COINCIDENCE and _counts_up(first)


def _is_serial(rows: list[list[str]], place: int, valued: list[int]) -> bool:
    """Distinct whole numbers that are zero-padded, beside fractions, or far above the rest."""
    column = [cells[place] for cells in rows]
    if not all(map(_WHOLE.fullmatch, column)) or len(set(column)) < max(len(column), 3):
        return False
    rest = [cells[at] for cells in rows for at in valued if at != place]
    if any(re.match(r"\s*0\d", cell) for cell in column) or not all(map(_WHOLE.fullmatch, rest)):
        return True
    return bool(rest) and max(map(int, column)) > 10 * max(abs(int(cell)) for cell in rest)


def _names(header: Row, width: int) -> list[str]:
    line, cells = header
    if len(cells) not in (width, width - 1):  # R leaves out the cell above its row names
        raise ValueError(
            f"Line {line}: the header has {len(cells):,} cells, but the rows have {width:,}. "
            "Put quotes around each list, and around any text that holds the delimiter."
        )
    names = [""] * (width - len(cells)) + [cell.strip() for cell in cells]
    names[0] = names[0].removeprefix("#").strip()  # np.savetxt's header
    names = [name or (f"(column {at})" if at else "") for at, name in enumerate(names)]
    check_unique(names)
    return names
