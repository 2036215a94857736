"""Parquet and Arrow files, alone or as a folder."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from sid_index.cli.readers.columns import check_unique, choose_columns, is_attribute
from sid_index.cli.readers.paths import PARQUET, parts_of
from sid_index.cli.readers.records import Request, VectorFile, decoding, quoted
from sid_index.cli.readers.tables import Batch, kinds_of, read_table

_BATCH_ROWS, _SAMPLE_ROWS = 4_096, 50


def read_arrow(path: Path, request: Request) -> VectorFile:
    parts = parts_of(path) if path.is_dir() else [path]
    first = next(chain.from_iterable(_batches(part, None, _SAMPLE_ROWS) for part in parts), None)
    if first is None:
        raise ValueError("It has no rows. Save it again with its rows.")
    check_unique(names := first.schema.names)
    with decoding("Parquet or Arrow"):
        index = next(iter((first.schema.pandas_metadata or {}).get("index_columns", ())), None)
    kinds = kinds_of(dict(zip(names, first.columns, strict=True)))
    columns = choose_columns(kinds, request, index if isinstance(index, str) else None)
    needed = [*columns.vector, *([] if columns.ids is None else [columns.ids])]
    wanted = {*needed, *(name for name in names if is_attribute(name, columns.ids, request))}
    batches = (_numbered(path, part, needed, wanted) for part in parts)
    found = read_table(chain.from_iterable(batches), columns, request)
    if found.ids is None and request.id_column is None:
        return replace(found, ids=_range_ids(index, len(found.vectors)))
    return found


def _batches(path: Path, names: set[str] | None, size: int) -> Iterator[pa.RecordBatch]:
    """pyarrow gets an open file, never a name that it could take for a URL."""
    is_parquet = path.suffix.lower() in PARQUET
    with pa.OSFile(str(path)) as file, decoding("Parquet" if is_parquet else "Arrow", path.name):
        if is_parquet:
            reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            columns = names and [name for name in reader.schema_arrow.names if name in names]
            yield from filter(len, reader.iter_batches(size, columns=columns, use_threads=False))
            return
        if file.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            stored = map(reader.get_batch, range(reader.num_record_batches))
        else:  # a stream, as Hugging Face's datasets saves
            file.seek(0)
            stored = pa.ipc.open_stream(file)
        for batch in stored:
            batch.validate(full=True)
            yield from (batch[start : start + size] for start in range(0, len(batch), size))


def _numbered(root: Path, part: Path, needed: list[str], wanted: set[str]) -> Iterator[Batch]:
    where, start = part.relative_to(root), 0
    keys = [folder.partition("=") for folder in where.parts[:-1] if "=" in folder]
    for batch in _batches(part, wanted, _BATCH_ROWS):
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        if lacking := [name for name in needed if name not in columns]:
            raise ValueError(f"{where} has no column {quoted(lacking[0])}. Move that file away.")
        columns = {key: [_key_value(value)] * len(batch) for key, _, value in keys} | columns
        unit = "Row" if part == root else f"{where}, row"
        yield Batch(columns, range(start, start := start + len(batch)), unit)


def _key_value(text: str) -> int | str | None:
    """Of a Hive partition's folder, such as year=2024."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return int(text)
    return None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)


def _range_ids(index: Any, count: int) -> NDArray[Any] | None:
    """pandas keeps an evenly spaced index in the metadata alone. Plain row numbers are no ids."""
    if not isinstance(index, dict):
        return None
    with decoding("Parquet or Arrow"):
        labels = range(index["start"], index["stop"], index["step"])
    if len(labels) != count or (labels == range(count) and index.get("name") is None):
        return None
    return np.arange(labels.start, labels.stop, labels.step, dtype=np.int64)
