"""A word and its values on each line, between spaces. Nothing is quoted, and # is a word."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from sid_index.checks import check_size
from sid_index.cli.readers.columns import Kind, choose_columns
from sid_index.cli.readers.lines import Record, cells_of, in_blocks
from sid_index.cli.readers.records import Request, VectorFile, quoted
from sid_index.cli.readers.tables import Batch, read_table

_COUNTS = re.compile(r"([0-9]{1,18}) ([0-9]{1,18})\s*")  # word2vec's first line: rows, dimension
_FRACTION = r"[-+]?[0-9]*+\.[0-9]++(?:[eE][-+]?[0-9]++)?"
_WORD_ROW = re.compile(rf"([^ \t]+)(?: (?:{_FRACTION}|[-+]?[0-9]++(?:[eE][-+]?[0-9]++)?))++\s*")
# Not a number, nor cells between other delimiters, nor text in quotes.
_PLAIN_WORD = re.compile(r'[,;|"]|[^\d,;|"]+|[^\W\d][^,;|"]*')


def are_word_vectors(head: list[tuple[int, str]], request: Request) -> bool:
    """Whether there is a line of counts, or else a plain word before the numbers of most lines."""
    if request.delimiter not in (None, " ") or request.header or request.decimal == ",":
        return False
    if _declared_shape(head):
        return True
    rows = [_WORD_ROW.fullmatch(line) for _, line in head[:20]]
    words = sum(bool(row and _PLAIN_WORD.fullmatch(row[1])) for row in rows)
    has_header = bool(head) and "." not in head[0][1].partition(" ")[2]
    is_table = any(re.match(r'"[^"]* [^"]*" |[^ ]+  ', line) for _, line in head)  # quoted, aligned
    return 2 * words >= len(rows) > 0 and rows[0] is not None and not has_header and not is_table


def _declared_shape(head: list[tuple[int, str]]) -> tuple[int, int] | None:
    counts = _COUNTS.fullmatch(head[0][1]) if len(head) > 1 else None
    if counts is None or int(counts[2]) < 2:  # the first row of a table of two columns
        return None
    count, dim = int(counts[1]), int(counts[2])
    rows = [line.strip(" \n").count(" ") for _, line in head[1:20]]
    return (count, dim) if 2 * rows.count(dim) >= len(rows) else None


def read_words(
    head: list[tuple[int, str]], rest: Iterable[tuple[int, str]], request: Request
) -> VectorFile:
    count, dim = _declared_shape(head) or (None, len(head[0][1].split()) - 1)
    check_size(count or 0, dim)
    kinds = {"0": Kind.TEXT} | {str(place): Kind.NUMBER for place in range(1, dim + 1)}
    lines = chain(head if count is None else head[1:], rest)
    records = (_record(number, line, dim) for number, line in lines if line.strip(" \n"))
    found = read_table(_batches(records, kinds), choose_columns(kinds, request, "0"), request, ".")
    if count not in (None, len(found.vectors)):
        raise ValueError(
            f"Line 1 announces {count:,} words, but {len(found.vectors):,} follow. "
            "Download the file again, or correct or drop that line."
        )
    return found


def _record(number: int, line: str, dim: int) -> Record:
    """The line with its word in quotes. Spaces that the values do not need are in the word."""
    line = line.rstrip(" \n")
    spaces = line.count(" ") - dim
    *parts, values = line.split(" ", max(spaces, 0) + 1)
    if spaces < 0 or any(re.fullmatch(_FRACTION, part) for part in parts[1:]):
        raise ValueError(
            f"Line {number} ({quoted(line)}) has {dim + spaces:,} values, but other rows have "
            f"{dim:,}. Fix or drop it."
        )
    word = " ".join(parts).replace('"', '""')
    return Record(number, f'"{word}" {values.replace(chr(34), "?")}', dim + 1)


def _batches(records: Iterable[Record], names: Iterable[str]) -> Iterator[Batch]:
    for block in in_blocks(records):
        cells = dict(zip(names, cells_of(block, " "), strict=True))
        yield Batch(cells, [record.line for record in block])
