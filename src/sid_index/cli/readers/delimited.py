"""CSV and its relatives, converted a block of rows at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_VALUE, check_size
from sid_index.cli.readers.cells import decimal_mark, join_cells, join_list, to_floats
from sid_index.cli.readers.columns import Selection, select
from sid_index.cli.readers.ids import ids_from_text
from sid_index.cli.readers.layout import Layout, find_layout
from sid_index.cli.readers.records import Request, VectorFile, quoted
from sid_index.cli.readers.rows import Row, find_delimiter, is_comment, rows_of

_SAMPLE_CHARACTERS = 1 << 18
_SAMPLE_ROWS = 50
_BLOCK_ROWS = 256
_TOTALS = ("total", "totals", "sum", "grand total")


def read_delimited(path: Path, request: Request) -> VectorFile:
    _check_options(request)
    with path.open(encoding=request.encoding) as stream:
        lines = _decoded(stream)
        head = _head(lines)
        delimiter = request.delimiter or find_delimiter(head)
        rows = rows_of(head, lines, delimiter)
        sample = list(islice(rows, _SAMPLE_ROWS))
        if not sample:
            raise ValueError("It has no rows. Save it again with one vector a line.")
        layout = find_layout(sample, request.header)
        table = _Table(layout, select(layout.kinds, request, layout.index), request.decimal)
        return table.read(chain(layout.body, rows))


def _check_options(request: Request) -> None:
    if request.delimiter is not None and (
        len(request.delimiter) != 1 or request.delimiter in '"\r\n'
    ):
        raise ValueError(f"delimiter is {request.delimiter!r}. Give one character, such as ';'.")
    if request.decimal not in (None, ".", ","):
        raise ValueError(f"decimal is {request.decimal!r}. Give '.' or ','.")
    try:
        "".encode(request.encoding)
    except LookupError as error:
        raise ValueError(f"{error}. Give one such as 'utf-16' or 'cp1252'.") from error


def _decoded(stream: TextIO) -> Iterator[str]:
    count = 0
    try:
        for line in stream:
            count += 1
            yield line
    except UnicodeDecodeError as error:
        number = count + 1 + error.object[: error.start].count(b"\n")
        raise ValueError(
            f"Line {number}: the byte 0x{error.object[error.start]:02x} is not {error.encoding}. "
            "Save the file as UTF-8, or set encoding, such as 'utf-16' or 'cp1252'."
        ) from error


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(head) > _SAMPLE_ROWS:
            break
    return head or [""]


class _Table:
    """Turns rows of cells into vectors and ids."""

    def __init__(self, layout: Layout, chosen: Selection, decimal: str | None) -> None:
        places = {name: at for at, name in enumerate(layout.kinds)}
        self._width, self._header, self._chosen = len(places), layout.header, chosen
        self._id_at = None if chosen.ids is None else places[chosen.ids]
        taken = [places[name] for name in chosen.vector]
        adjacent = taken == list(range(taken[0], taken[-1] + 1))
        self._pick = itemgetter(slice(taken[0], taken[-1] + 1)) if adjacent else itemgetter(*taken)
        full = [row for row in layout.body if len(row[1]) == self._width and not chosen.is_list]
        numbers = [(line, cell) for line, cells in full for cell in self._pick(cells)]
        self._decimal = decimal or decimal_mark(numbers)
        self._dim = 0 if chosen.is_list else len(taken)

    def read(self, rows: Iterable[Row]) -> VectorFile:
        # A bytearray grows in place, where joining blocks would hold every value twice.
        values, ids, data = bytearray(), [], filter(self._is_data, rows)
        while block := list(islice(data, _BLOCK_ROWS)):
            values += self._convert(block).tobytes()
            last = block[-1]
            if self._id_at is not None:
                ids += [_id(line, cells[self._id_at]) for line, cells in block]
        vectors = np.frombuffer(values, np.float32).reshape(-1, max(self._dim, 1))
        if len(vectors) > 2:
            _refuse_totals(last, vectors)
        return VectorFile(
            vectors, ids_from_text(ids) if ids else None, ignored=self._chosen.ignored
        )

    def _is_data(self, row: Row) -> bool:
        line, cells = row
        if len(cells) == self._width:
            return cells != self._header  # repeated where files were joined
        if is_comment(cells):
            return False
        if len(cells) > self._width and not any(map(str.strip, cells[self._width :])):
            return True
        raise ValueError(
            f"Line {line} (from {quoted(cells[0])}) has {len(cells):,} cells, but other rows have "
            f"{self._width:,}. Fix or drop it; quote any cell that holds the delimiter."
        )

    def _convert(self, block: list[Row]) -> NDArray[np.float32]:
        texts = [self._text(row) for row in block]
        self._dim = self._dim or texts[0].count(";") + 1
        check_size(0, self._dim)
        values = to_floats(texts)
        if values is not None and values.shape == (len(block), self._dim):
            return values
        return np.array([self._convert_one(*pair) for pair in zip(block, texts, strict=True)])

    def _text(self, row: Row) -> str:
        cells = self._pick(row[1])
        try:
            return join_list(cells[0]) if self._chosen.is_list else join_cells(cells, self._decimal)
        except ValueError as error:
            raise ValueError(f"Line {row[0]}: {error}") from error

    def _convert_one(self, row: Row, text: str) -> NDArray[np.float32]:
        """The slow way, which can say what is wrong."""
        values = to_floats([text])
        if values is not None and values.shape == (1, self._dim):
            return values[0]
        line, names, is_list = row[0], self._chosen.vector, self._chosen.is_list
        cells = text.split(";") if is_list else self._pick(row[1])
        if is_list and "..." in text:
            raise ValueError(
                f"Line {line}: the list has '...' in place of most values, as NumPy prints long "
                "arrays. Convert each vector with .tolist() and save the file again."
            )
        for at, cell in enumerate(cells):
            if ";" in cell or to_floats([join_cells([cell], self._decimal)]) is None:
                raise ValueError(
                    f"Line {line}, column {quoted(names[0 if is_list else at])}: "
                    f"{quoted(cell.strip())} is not a plain number such as -1{self._decimal}5, "
                    f"within ±{MAX_VALUE:g}. Fix or drop that row, or choose others with column."
                )
        raise ValueError(
            f"Line {line}: the list has {len(cells):,} values, but the first has {self._dim:,}. "
            "Fix or drop that row."
        )


def _refuse_totals(last: Row, vectors: NDArray[np.float32]) -> None:
    """The name alone proves nothing, since "total" is also a word with a vector."""
    line, cells = last
    if cells[0].strip(" :").lower() in _TOTALS:
        sums = vectors[:-1].sum(axis=0, dtype=np.float64)
        if np.allclose(vectors[-1], sums, rtol=0.01, atol=0.01):
            raise ValueError(f"Line {line}: {quoted(cells[0])} sums the rows above. Drop that row.")


def _id(line: int, cell: str) -> str:
    if not cell.strip():
        raise ValueError(
            f"Line {line}: the id is empty. Fill it, or set id_column to other ids or to False."
        )
    return cell
