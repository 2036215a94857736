"""Parquet, with a column of lists or a column per coordinate. Read a batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_size
from sid_index.cli.readers.columns import Kind, Selection, check_unique, select
from sid_index.cli.readers.ids import ids_from_array
from sid_index.cli.readers.records import Request, VectorFile, decoding, import_extra, quoted

_BATCH_ROWS = 4_096


def read_parquet(path: Path, request: Request) -> VectorFile:
    parquet = import_extra("pyarrow.parquet", "parquet")
    with decoding("Parquet"):
        file = parquet.ParquetFile(path)
    with file:
        with decoding("Parquet"):
            schema, count = file.schema_arrow, file.metadata.num_rows
            index = next(iter((schema.pandas_metadata or {}).get("index_columns", ())), None)
        check_unique(schema.names)
        kinds = _kinds(schema)
        chosen = select(kinds, request, index if isinstance(index, str) else None)
        vectors = _read_vectors(file, chosen, kinds, count)
        ids = None if chosen.ids is None else _read_ids(file, chosen.ids)
    if ids is None and request.id_column is None:
        ids = _range_ids(index, count)
    return VectorFile(vectors, ids, ignored=chosen.ignored)


def _kinds(schema: Any) -> dict[str, Kind]:
    from pyarrow import types

    mixed = any(map(types.is_floating, schema.types))
    return {
        field.name: Kind.SERIAL if mixed and types.is_integer(field.type) else _kind(field.type)
        for field in schema
    }


def _kind(arrow_type: Any) -> Kind:
    from pyarrow import types

    stored = getattr(arrow_type, "storage_type", arrow_type)
    if types.is_integer(stored) or types.is_floating(stored) or types.is_decimal(stored):
        return Kind.NUMBER
    if types.is_string(stored) or types.is_large_string(stored):
        return Kind.TEXT
    is_list = types.is_list(stored) or types.is_large_list(stored)
    if (is_list or types.is_fixed_size_list(stored)) and _kind(stored.value_type) is Kind.NUMBER:
        return Kind.LIST
    return Kind.OTHER


def _read_vectors(file: Any, chosen: Selection, kinds: dict[str, Kind], count: int) -> NDArray[Any]:
    for name in chosen.vector:
        if kinds[name] in (Kind.TEXT, Kind.OTHER):
            raise ValueError(
                f"Column {quoted(name)} is of type {file.schema_arrow.field(name).type}. "
                "Name numbers, or lists of numbers, with column."
            )
    vectors, start = np.empty((0, 0), np.float32), 0
    for batch in _batches(file, chosen.vector):
        columns = [_complete(batch[name], name, start) for name in chosen.vector]
        if chosen.is_list:
            block = _from_lists(columns[0], chosen.vector[0], start, vectors.shape[1])
        else:
            block = np.column_stack([_numbers(column) for column in columns])
        if start == 0:
            check_size(count, block.shape[1])
            narrow = block.dtype if block.itemsize < 4 else np.float32
            vectors = np.empty((count, block.shape[1]), narrow)
        with np.errstate(over="ignore"):  # the infinity is refused later, with its row
            vectors[start : start + len(block)] = block
        start += len(block)
    return vectors[:start]


def _batches(file: Any, names: list[str]) -> Iterator[Any]:
    with decoding("Parquet"):
        yield from filter(len, file.iter_batches(_BATCH_ROWS, columns=names))


def _complete(column: Any, name: str, start: int) -> Any:
    if column.null_count:
        row = start + column.is_null().index(True).as_py()
        raise ValueError(f"Row {row:,} has no value in {quoted(name)}. Fill or drop that row.")
    return getattr(column, "storage", column)


def _numbers(column: Any) -> NDArray[Any]:
    values = column.to_numpy(zero_copy_only=False)
    return values.astype(np.float64) if values.dtype.hasobject else values


def _from_lists(column: Any, name: str, start: int, dim: int) -> NDArray[Any]:
    lengths = column.value_lengths().to_numpy()
    dim = dim or int(lengths[0])
    if (lengths != dim).any():
        row = int(np.argmax(lengths != dim))
        raise ValueError(
            f"Row {start + row:,} of {quoted(name)} has {lengths[row]:,} values, but row 0 has "
            f"{dim:,}. Fix or drop that row."
        )
    values = column.flatten()
    if values.null_count:
        row = start + values.is_null().index(True).as_py() // dim
        raise ValueError(f"Row {row:,} of {quoted(name)} holds a null. Fill or drop that row.")
    return _numbers(values).reshape(len(column), dim)


def _read_ids(file: Any, name: str) -> NDArray[Any]:
    with decoding("Parquet"):
        column = file.read(columns=[name])[name]
    column = _complete(column, name, 0)
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return ids_from_array(np.array([str(one) for one in column.to_pylist()]), name)
    with decoding("Parquet"):
        values = column.to_numpy()
    return ids_from_array(values, name)


def _range_ids(index: Any, count: int) -> NDArray[Any] | None:
    """pandas keeps an evenly spaced index in the metadata alone. Plain row numbers are no ids."""
    if not isinstance(index, dict):
        return None
    with decoding("Parquet"):
        labels = range(index["start"], index["stop"], index["step"])
    if len(labels) != count or (labels == range(count) and index.get("name") is None):
        return None
    return np.arange(labels.start, labels.stop, labels.step, dtype=np.int64)
