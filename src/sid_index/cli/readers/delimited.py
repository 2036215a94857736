"""CSV and its relatives, and word vectors as word2vec, fastText and GloVe write them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sid_index.cli.readers.cells import decimal_mark
from sid_index.cli.readers.columns import Columns, Kind, choose_columns
from sid_index.cli.readers.layout import (
    SAMPLE_ROWS,
    Layout,
    find_delimiter,
    find_layout,
    is_comment,
)
from sid_index.cli.readers.lines import Record, cells_of, in_blocks, lines_of, records_of
from sid_index.cli.readers.records import Request, VectorFile, quoted
from sid_index.cli.readers.tables import Batch, read_table
from sid_index.cli.readers.words import are_word_vectors, read_words

_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\n])\W*')  # Excel's optional first line
_HEAD_CHARACTERS = 1 << 16
_TOTALS = ("total", "totals", "sum", "grand total")


def read_delimited(path: Path, request: Request) -> VectorFile:
    with closing(lines_of(path, request.encoding)) as lines:
        head = _head(lines)
        declared = _DECLARED_DELIMITER.fullmatch(head[0][1]) if head else None
        if not declared and are_word_vectors(head, request):
            return read_words(head, lines, request)
        head = head[1:] if declared else head
        delimiter = request.delimiter or (declared[1] if declared else find_delimiter(head))
        records = records_of(chain(head, lines), delimiter, _is_padded(head, delimiter))
        sample = list(islice(records, SAMPLE_ROWS))
        if not sample:
            raise ValueError("It has no rows. Save it again with one vector a line.")
        layout = find_layout(sample, delimiter, request.header)
        columns = choose_columns(layout.kinds, request, layout.index)
        body = _Body(layout, delimiter)
        decimal = request.decimal or _decimal_mark(layout, columns)
        found = read_table(body.batches(chain(sample, records)), columns, request, decimal)
    _refuse_totals(body.last, delimiter, found.vectors)
    return found


def _head(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    """Enough lines for some rows, even where each holds a list that NumPy wrapped."""
    head, size, quotes = [], 0, 0
    for number, line in lines:
        head.append((number, line))
        size, quotes = size + len(line), quotes + line.count('"')
        enough = _HEAD_CHARACTERS * (8 if quotes % 2 else 1)  # try not to stop inside a cell
        if size > enough and len(head) > SAMPLE_ROWS:
            break
    return head


def _is_padded(head: list[tuple[int, str]], delimiter: str) -> bool:
    """Whether spaces after delimiters are layout. If not, they are part of an id."""
    bare = re.sub(r'"[^"]*"', "x", "".join(line for _, line in head))
    return delimiter == " " or 4 * bare.count(delimiter + " ") > 3 * bare.count(delimiter)


def _decimal_mark(layout: Layout, columns: Columns) -> str:
    if not columns.is_list:
        return decimal_mark([cell for name in columns.vector for cell in layout.sample[name]])
    numeric = [name for name in columns.others if layout.kinds[name] is Kind.NUMBER]
    with suppress(ValueError):  # attributes in doubt stay text
        return decimal_mark([cell for name in numeric for cell in layout.sample[name]])
    return "."


class _Body:
    """The rows of data."""

    last: Record

    def __init__(self, layout: Layout, delimiter: str) -> None:
        self._layout, self._delimiter, self._width = layout, delimiter, len(layout.kinds)

    def batches(self, records: Iterable[Record]) -> Iterator[Batch]:
        for block in in_blocks(self._data(records)):
            self.last = block[-1]
            cells = dict(zip(self._layout.kinds, cells_of(block, self._delimiter), strict=True))
            yield Batch(cells, [record.line for record in block])

    def _data(self, records: Iterable[Record]) -> Iterator[Record]:
        header, delimiter, width = self._layout.header, self._delimiter, self._width
        for record in records:
            if record.line < self._layout.first_line or is_comment(record, delimiter, width):
                continue
            if header and record.text.lstrip("\ufeff") == header.text:  # where files were joined
                continue
            yield record if record.width == width else self._trimmed(record)

    def _trimmed(self, record: Record) -> Record:
        """Without its empty cells beyond the table."""
        extra = record.width - self._width
        if extra > 0 and record.text.endswith(self._delimiter * extra):
            return Record(record.line, record.text[:-extra], self._width)
        raise ValueError(
            f"Line {record.line} ({quoted(record.text)}) has {record.width:,} cells, but other "
            f"rows have {self._width:,}. Fix or drop it; quote any cell that holds the delimiter."
        )


def _refuse_totals(last: Record, delimiter: str, vectors: NDArray[np.float32]) -> None:
    """The name alone proves nothing, since "total" is also a word with a vector."""
    name = last.text.partition(delimiter)[0].strip(' :"')
    if len(vectors) > 2 and name.lower() in _TOTALS:
        sums = vectors[:-1].sum(axis=0, dtype=np.float64)
        if np.allclose(vectors[-1], sums, rtol=0.01, atol=0.01):
            raise ValueError(
                f"Line {last.line}: {quoted(name)} sums the rows above. Drop that row."
            )
