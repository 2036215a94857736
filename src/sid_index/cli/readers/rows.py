"""From lines of text to rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from sid_index.cli.readers.cells import is_list, is_number, is_value

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_DELIMITERS = "\t;,| "
_DECLARED = re.compile(r"sep=(.)\s*")  # Excel's optional first line
_QUOTED = re.compile(r'"[^"]*"')
_LONGEST_CELL = 1 << 24


def find_delimiter(head: Sequence[str]) -> str:
    """The candidate that leaves the most text in cells that are numbers or lists."""
    if declared := _DECLARED.fullmatch(head[0]):
        return declared[1]
    scores = {mark: sum(map(_valued_length, _sample(head, mark))) for mark in _DELIMITERS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _valued_length(cells: list[str]) -> int:
    # Uncut, the row 1,5 would pass for one number.
    return sum(len(cell.strip()) for cell in filter(is_value if cells[1:] else is_list, cells))


def rows_of(head: Sequence[str], rest: Iterable[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything. Only lines with quotes need the slower `csv` module."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    lines, number, padded = chain(head, rest), 0, _is_padded(head, delimiter)
    for line in lines:
        number = start = number + 1
        if delimiter == " ":
            line = line.strip(" \n")
        # Among words between spaces, as in GloVe's files, a lone quote is a word.
        if '"' in line and (delimiter != " " or line.count('"') > 1):
            cells, spanned = _quoted_row(chain([line], lines), delimiter, padded, start)
            number += spanned - 1
        elif delimiter == " ":
            cells = list(filter(None, line.split(" ")))
        else:
            cells = line.rstrip("\n").split(delimiter)
            cells = [cell.strip(" ") for cell in cells] if padded else cells
        if any(map(str.strip, cells)) and not (start == 1 and _DECLARED.fullmatch(line)):
            yield start, cells


def is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith("#") and not any(map(is_list, cells)) and is_wordy(cells[1:])


def is_wordy(cells: Sequence[str]) -> bool:
    """Whether under half of the filled cells are numbers."""
    return 2 * sum(map(is_number, cells)) < max(sum(bool(cell.strip()) for cell in cells), 1)


def _is_padded(head: Sequence[str], delimiter: str) -> bool:
    """Whether spaces around cells are layout. If not, they are part of an id."""
    bare = _QUOTED.sub("x", "".join(head))
    return delimiter == " " or 4 * bare.count(delimiter + " ") > 3 * bare.count(delimiter)


def _quoted_row(
    lines: Iterable[str], delimiter: str, padded: bool, start: int
) -> tuple[list[str], int]:
    """The cells, and how many lines they took."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"Line {start}: a quotation mark is unmatched ({error}). Enclose the cell "
            'in quotes, and write each quote within it as "".'
        ) from error


def _sample(head: Sequence[str], delimiter: str) -> Iterator[list[str]]:
    """The rows before any broken quote, which may only be where the head was cut."""
    with suppress(ValueError):
        yield from (cells for _, cells in rows_of(head, (), delimiter))
