"""JSON Lines: an object, or just a list of numbers, on each line.

pyarrow's own reader is not used, since it refuses a whole file if any field changes its type.
"""

import json
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from sid_index.cli.readers.columns import Columns, choose_columns
from sid_index.cli.readers.lines import in_blocks, lines_of
from sid_index.cli.readers.records import Request, VectorFile
from sid_index.cli.readers.tables import Batch, kinds_of, read_table

_SAMPLE_ROWS = 50


def read_json_lines(path: Path, request: Request) -> VectorFile:
    with closing(lines_of(path, request.encoding)) as lines:
        blocks = in_blocks(line for line in lines if not line[1].isspace())
        first = next(blocks, None)
        if first is None:
            raise ValueError("It has no rows. Save it again with one JSON object a line.")
        sample = {name: _array(cells) for name, cells in _fields(first[:_SAMPLE_ROWS]).items()}
        columns = choose_columns(kinds_of(sample), request)
        batches = (_batch(block, columns) for block in chain([first], blocks))
        return read_table(batches, columns, request)


def _fields(block: list[tuple[int, str]]) -> dict[str, list[Any]]:
    rows = [_parsed(*line) for line in block]
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows))}


def _parsed(number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"Line {number} is not JSON ({getattr(error, 'msg', error)}). "
            "Save one whole object on each line, or drop that line."
        ) from error
    return row if isinstance(row, dict) else {"vector": row}


def _batch(block: list[tuple[int, str]], columns: Columns) -> Batch:
    fields = _fields(block)
    for name in (*columns.vector, columns.ids):
        if name is not None:
            fields[name] = _array(fields.get(name, [None] * len(block)))
    return Batch(fields, [number for number, _ in block])


def _array(cells: list[Any]) -> pa.Array:
    """Cells of mixed types become text, in which the odd one can be found and named."""
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):
        texts = [c if c is None or isinstance(c, str) else json.dumps(c) for c in cells]
        return pa.array(texts, pa.string())
