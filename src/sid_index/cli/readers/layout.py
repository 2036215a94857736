"""The delimiter, header and kinds of column of a text table, judged by where its numbers are.

General-purpose sniffers go by the shape of the rows alone. They cut "0,5;1,5" and "[1, 2]" at the
commas, take pandas' header "0,1,2" for a vector, and skip a damaged first row as a title.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sid_index.checks import MAX_DIM, check_size
from sid_index.cli.readers.cells import kind_of_cell, kind_of_column
from sid_index.cli.readers.columns import Kind, check_unique, is_embedding_name, is_id_name
from sid_index.cli.readers.lines import Record, cells_of, records_of
from sid_index.cli.readers.records import listed
from sid_index.cli.readers.whole_numbers import (
    LEAST_COUNT,
    counts_up,
    is_index,
    is_integer,
    may_be_ids,
)

SAMPLE_ROWS = 50
_DELIMITERS = "\t;,| "
_VALUES = (Kind.NUMBER, Kind.LIST, Kind.BARE_LIST)
# The number in a name such as "Room 12" or "12 Oak Street", and in one such as "Python 3.11".
_NAME_NUMBER = r"(?<=[^\d\s] ){0}$|^{0}(?=,? [^\W\d])"
_WHOLE_IN_NAME, _ANY_IN_NAME = (re.compile(_NAME_NUMBER.format(n)) for n in (r"\d+", r"\d[\d.]*"))
_PROSE = re.compile(r"[A-Z][a-z]+(?: [a-z]{2,})+")
_PADDED_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\t;,|]")  # as cutting "1; 2" at the space leaves it
_SCORED_CELLS = 2_000  # of each row

Cells = Sequence[str]


@dataclass(frozen=True)
class Layout:
    header: Record | None
    first_line: int  # of the data
    kinds: dict[str, Kind]  # by column name, in order
    sample: dict[str, Cells]
    index: str | None  # a column of row numbers that has no name


def find_delimiter(head: Sequence[tuple[int, str]]) -> str:
    """The candidate that leaves the most digits in numbers and lists, in the most regular rows."""
    text = "".join(line for _, line in head)
    candidates = [mark for mark in _DELIMITERS if mark in text] + ["\x1f"]  # last: one column
    return max(candidates, key=lambda delimiter: _score(head, delimiter))


def _score(head: Sequence[tuple[int, str]], delimiter: str) -> tuple[float, int, int]:
    records: list[Record] = []
    with suppress(ValueError):  # an unmatched quote, which is named once the delimiter is known
        for record in records_of(head, delimiter, padded=True):
            records.append(record)
    if not records:
        return 0, 0, 0
    records = _regular(records)
    last = records[-5:]  # enough, and past any title
    rows = _rows(last, delimiter)
    cells = [(cell, kind_of_cell(cell)) for row in rows for cell in row[:_SCORED_CELLS]]
    kinds = _VALUES if last[0].width > 1 else (Kind.LIST,)  # uncut, 1,5 would pass for a number
    placed = _digits(cell for cell, kind in cells if kind in kinds)
    if not placed or (
        delimiter == " " and any(_PADDED_NUMBER.fullmatch(c) for c, k in cells if k is Kind.TEXT)
    ):
        return 0, 0, 0
    # A cut inside a name must gain nothing by the number in it. But in "tea 0.5,1.5", with no
    # header to say otherwise, the fraction is a value.
    has_header = not _count_values(_rows(records[:1], delimiter)[0])
    in_name = _ANY_IN_NAME if has_header or delimiter in "\t;|" else _WHOLE_IN_NAME
    texts = [cell for cell, kind in cells if kind is Kind.TEXT]
    placed += _digits(number for text in texts for number in in_name.findall(text))
    share = placed / _digits(cell for cell, _ in cells)
    has_title = has_header and _is_before_gap(records)
    # Both suggest that the real delimiter was left uncut.
    uncut = sum(kind is Kind.BARE_LIST for _, kind in cells)
    uncut += 2 * sum(row[0].endswith(tuple("\t;,|")) for row in rows)
    return share * _digits(r.text for r in records), len(records) - has_title, -uncut


def _digits(texts: Iterable[str]) -> int:
    return sum(map("".join(texts).count, "0123456789"))


def is_comment(record: Record, delimiter: str, width: int) -> bool:
    """A row whose id merely starts with # has values after it."""
    if not record.text.startswith("#"):
        return False
    rest = record.text.split(delimiter)[1:]
    if record.width == width:
        return not any(re.match(r"\W*(\w+\(\W*)?\d", cell) for cell in rest)
    return 2 * _count_values(rest) < max(len(rest), 1)


def find_layout(records: list[Record], delimiter: str, has_header: bool | None) -> Layout:
    regular = _regular(records)
    if (width := regular[0].width) > 2 * MAX_DIM:  # too wide, whichever columns are left out
        check_size(0, width)
    rows = _rows(regular[len(regular) // 2 :][-5:], delimiter)
    columns = zip(*rows, strict=True)
    valued = [at for at, cells in enumerate(columns) if kind_of_column(cells) in _VALUES]
    records = _after_titles(records, delimiter, width, valued)
    if has_header is None:
        has_header = _is_header(records, delimiter, width, valued)
    header, body = (records[0], records[1:]) if has_header else (None, records)
    full = [each for each in body if each.width == width and not is_comment(each, delimiter, width)]
    full = [each for each in full if header is None or each.text != header.text]
    if not full:
        raise ValueError("It has a header but no rows of data. Save it again with its rows.")
    names = _names(header, delimiter, width) if header else [str(at) for at in range(width)]
    sample: dict[str, Cells] = dict(
        zip(names, zip(*_rows(full, delimiter), strict=True), strict=True)
    )
    kinds = {name: kind_of_column(cells) for name, cells in sample.items()}
    if header:  # an empty column under a number is a lost coordinate, which must be refused
        kinds |= {n: Kind.NUMBER for n in names if n.isdecimal() and kinds[n] is Kind.OTHER}
    index = "0" if header is None and is_index(sample["0"], list(kinds.values())) else None
    numeric = {n: sample[n] for n in names if kinds[n] is Kind.NUMBER and n != index}
    outer = names if header else list(numeric)
    kinds |= {n: Kind.INTEGER for n in outer[:1] + outer[-1:] if may_be_ids(n, numeric)}
    return Layout(header, body[0].line, kinds, sample, index)


def _rows(records: Sequence[Record], delimiter: str) -> list[Cells]:
    if not any('"' in record.text for record in records):  # pyarrow's set-up is slow for wide rows
        return [record.text.split(delimiter) for record in records]
    return list(zip(*(column.to_pylist() for column in cells_of(records, delimiter)), strict=True))


def _regular(records: Sequence[Record]) -> list[Record]:
    """Those of the commonest width."""
    records = [record for record in records if not record.text.startswith("# ")] or records
    width = Counter(record.width for record in reversed(records)).most_common(1)[0][0]
    return [record for record in records if record.width == width]


def _is_before_gap(records: Sequence[Record]) -> bool:
    """Whether a blank line follows the first, as it often does a title."""
    return len(records) > 1 and records[1].line > records[0].line + 1 + records[0].text.count("\n")


def _is_title(records: Sequence[Record], words: Cells, width: int) -> bool:
    if words[0] == "#":
        return True
    is_prose = len(words) != width or _PROSE.fullmatch(records[0].text) is not None
    return is_prose and _is_before_gap(records) and not _names_ids(words)


def _is_coordinate(cell: str) -> bool:
    return kind_of_cell(cell) is Kind.NUMBER and not cell.isdecimal()


def _count_values(cells: Cells) -> int:
    return sum(kind_of_cell(cell) in _VALUES for cell in cells)


def _after_titles(
    records: list[Record], delimiter: str, width: int, valued: list[int]
) -> list[Record]:
    """Drop remarks above the table. A row that could be damaged data is kept, to be refused."""
    start = 0
    for at, record in enumerate(records[:-1]):
        cells = _rows([record], delimiter)[0]
        filled = [cell for cell in cells if cell.strip()]
        below, values = _rows([records[at + 1]], delimiter)[0], _count_values(filled)
        # Spaces cut a sentence into cells, which may be as many as a header's.
        is_words = delimiter == " " and not values
        is_title = is_words and _is_title(records[at:], cells, width)
        is_sentence = is_title or (is_words and len(cells) != width)
        # R's short header stands above row names, not above another header or coordinates.
        is_outranked = is_title or (
            is_sentence and (_names_columns(below, width, valued) or _is_coordinate(below[0]))
        )
        is_named = len(filled) > 1 or not cells[0].strip()
        if is_named and not is_outranked and _names_columns(cells, width, valued):
            return records[at:]
        is_lone_text = len(filled) == 1 and not values
        is_lone_text &= width > 1 or _is_title_over_name(cells[0], below[0])
        if is_sentence or is_lone_text or is_comment(record, delimiter, width):
            start += start == at
        # One number after a word may be a title's year.
        elif _count_values(cells[:1]) or values > 1 or Kind.LIST in map(kind_of_cell, filled):
            break
    return records[start:]


def _is_title_over_name(title: str, name: str) -> bool:
    """Above a single column, two lines of text could also be a header and a damaged row."""
    is_name = name.isidentifier() and kind_of_cell(name) is Kind.TEXT
    return is_name and (" " in title or is_embedding_name(name))


def _names_columns(cells: Cells, width: int, valued: list[int]) -> bool:
    """Whether there is a name, or a count as pandas writes, above every column of values."""
    if len(cells) not in (width, width - 1) or not valued:
        return False
    cells = [""] * (width - len(cells)) + list(cells)
    above = [cells[at] for at in valued if at or cells[0].strip()]
    numbers = [cell for cell in above if kind_of_cell(cell) in _VALUES]
    if not all(map(str.strip, above)) or (numbers and not counts_up(numbers)):
        return False
    return len(numbers) != 1 or len(above) == 1 or _names_ids(cells)


def _names_ids(cells: Cells) -> bool:
    return any(is_id_name(cell.strip("# ")) for cell in [cells[0], *filter(str.strip, cells)])


def _is_header(records: list[Record], delimiter: str, width: int, valued: list[int]) -> bool:
    cells = _rows(records[:1], delimiter)[0]
    numbers = [cell for cell in cells if kind_of_cell(cell) in _VALUES]
    if len(records) == 1 or not valued or (not numbers and all(map(str.strip, cells))):
        return not numbers
    if not _names_columns(cells, width, valued):
        return False
    if not numbers or _names_ids(cells):
        return True
    rows = _rows([record for record in records[1:] if record.width == width], delimiter)
    below = [row[at] for row in rows for at in valued]
    if len(numbers) > 1 and counts_up(numbers + below):  # as in 1,2 over 3,4
        return False
    # Each is common in a header. Together they are as common in a vector, such as 1,2,3.
    doubts = len(numbers) < LEAST_COUNT, numbers[0].strip() != "0", any(map(is_integer, below))
    if sum(doubts) > 1:
        raise ValueError(
            f"Line {records[0].line} ({listed(cells)}) may be column numbers or a vector. "
            "Set header to true or false."
        )
    return True


def _names(header: Record, delimiter: str, width: int) -> list[str]:
    if header.width not in (width, width - 1):  # R leaves out the cell above its row names
        raise ValueError(
            f"Line {header.line}: the header has {header.width:,} cells, but the rows have "
            f"{width:,}. Put quotes around each list, and around any text that holds the delimiter."
        )
    names = [""] * (width - header.width) + [n.strip() for n in _rows([header], delimiter)[0]]
    names[0] = names[0].removeprefix("#").strip()  # np.savetxt's header
    names = [name or (f"(column {at})" if at else "") for at, name in enumerate(names)]
    check_unique(names)
    return names
