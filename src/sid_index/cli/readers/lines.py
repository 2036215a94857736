"""A text file's records with their line numbers, and their cells as pyarrow splits them."""

import io
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.csv

from sid_index.cli.readers.paths import decompressed
from sid_index.cli.readers.records import decoding

_BLOCK_CHARACTERS = 1 << 22
_BLOCK_ROWS = 256  # at least, since each column of a block has a fixed cost


class Record(NamedTuple):
    line: int
    text: str  # several lines, if a quoted cell spans them
    width: int = 1  # in cells


def lines_of(path: Path, encoding: str) -> Generator[tuple[int, str]]:
    """Numbered from 1, and decompressed as the name says."""
    number = 0
    with io.TextIOWrapper(decompressed(path), encoding) as stream:
        try:
            for number, line in enumerate(stream, 1):
                yield number, line
        except UnicodeDecodeError as error:
            number += 1 + error.object[: error.start].count(b"\n")
            raise ValueError(
                f"Line {number}: the byte 0x{error.object[error.start]:02x} is not {encoding}. "
                "Save the file as UTF-8, or set encoding, such as 'utf-16' or 'cp1252'."
            ) from error


def records_of(lines: Iterable[tuple[int, str]], delimiter: str, padded: bool) -> Iterator[Record]:
    """The records that hold anything. If `padded`, spaces after a delimiter are dropped.

    Quotes are checked here, since pyarrow lets an unmatched one swallow the following rows.
    """
    mark, lines, blank = re.escape(delimiter), iter(lines), f' \t"{delimiter}'
    opening = re.compile(rf'"(?<![^{mark}]")')
    quoted_cell = re.compile(rf'{opening.pattern}[^"]*+(?:""[^"]*+)*+"(?= *(?:{mark}|\Z))')
    for number, line in lines:
        text = bare = _unpadded(line, delimiter) if padded else line.rstrip("\n")
        if '"' in text and opening.search(bare := quoted_cell.sub("", text)):
            text = _through_closing_quote(line, lines)
            text = _unpadded(text, delimiter) if padded else text.rstrip("\n")
            if opening.search(bare := quoted_cell.sub("", text)):
                raise ValueError(
                    f"Line {number}: a quotation mark is unmatched. Enclose the cell in quotes, "
                    'and write each quote within it as "".'
                )
        if text.lstrip(blank):
            yield Record(number, text, bare.count(delimiter) + 1)


def _through_closing_quote(first: str, lines: Iterator[tuple[int, str]]) -> str:
    parts = [first]
    for _, line in lines:
        parts.append(line)
        if line.count('"') % 2:
            break
    return "".join(parts)


def _unpadded(text: str, delimiter: str) -> str:
    text = text.strip(" \n")
    if delimiter + " " not in text:
        return text
    parts = text.split('"')
    parts[::2] = [re.sub(re.escape(delimiter) + " +", delimiter, part) for part in parts[::2]]
    return '"'.join(parts)


def cells_of(records: Sequence[Record], delimiter: str) -> list[pa.Array]:
    """A column of text for each cell. The records are all of one width."""
    # A byte order mark at the start would be dropped, and the empty line keeps it.
    data = "\n".join(["", *(record.text for record in records), ""]).encode()
    names = [str(place) for place in range(records[0].width)]
    with decoding("text"):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    return [column.chunk(0) for column in table.columns]


Numbered = TypeVar("Numbered", Record, tuple[int, str])


def in_blocks(records: Iterable[Numbered]) -> Iterator[list[Numbered]]:
    """A few megabytes at a time, so that the whole text is never in memory."""
    block, size = [], 0
    for record in records:
        block.append(record)
        size += len(record[1])
        if size > _BLOCK_CHARACTERS and len(block) >= _BLOCK_ROWS:
            yield block
            block, size = [], 0
    if block:
        yield block
