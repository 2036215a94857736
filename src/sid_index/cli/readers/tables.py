"""Vectors, ids and attributes from the Arrow columns of any table, a batch of rows at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from sid_index.checks import MAX_VALUE, check_size
from sid_index.cli.readers.attributes import attributes_from
from sid_index.cli.readers.cells import kind_of_column, list_items
from sid_index.cli.readers.columns import Columns, Kind, is_attribute
from sid_index.cli.readers.ids import ids_from_array, ids_from_text
from sid_index.cli.readers.records import Request, VectorFile, quoted

_TEXT_TYPES = (pa.string(), pa.large_string())
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@dataclass(frozen=True)
class Batch:
    columns: Mapping[str, Any]  # Arrow arrays; an attribute may be a list
    places: Sequence[int]  # of each row in the file
    unit: str = "Line"

    def fault(self, row: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.unit} {self.places[row]}, column {quoted(name)}: {problem}")


def kind_of_array(sample: pa.Array) -> Kind:
    sample = _plain(sample)
    if sample.type in _TEXT_TYPES:
        kind = kind_of_column([cell or "" for cell in sample.to_pylist()])
        return kind if kind in (Kind.LIST, Kind.BARE_LIST) else Kind.TEXT
    if isinstance(sample.type, _LIST_TYPES):
        numeric = kind_of_array(sample.flatten()) in (Kind.NUMBER, Kind.LIST)
        return Kind.LIST if numeric and sample.type.value_type not in _TEXT_TYPES else Kind.OTHER
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return Kind.NUMBER if any(test(sample.type) for test in tests) else Kind.OTHER


def kinds_of(sample: Mapping[str, pa.Array]) -> dict[str, Kind]:
    """For a table whose columns have types."""
    mixed = any(pa.types.is_floating(column.type) for column in sample.values())
    return {
        name: Kind.INTEGER if mixed and pa.types.is_integer(column.type) else kind_of_array(column)
        for name, column in sample.items()
    }


def read_table(
    batches: Iterable[Batch], columns: Columns, request: Request, decimal: str | None = None
) -> VectorFile:
    """`decimal` is given for a text table, whose ids and attributes have no types of their own."""
    # A bytearray grows in place, where joining blocks would hold every value twice.
    values, count, dim, dtype = bytearray(), 0, 0, np.dtype(np.float32)
    ids: list[Any] = []
    others: dict[str, list[Any]] = {}
    coordinates = set(columns.vector)
    for batch in batches:
        if columns.is_list:
            block = _from_lists(batch, columns.vector[0], dim)
        else:
            block = _from_columns(batch, columns.vector, decimal or ".")
        check_size(count + len(block), dim := block.shape[1])
        if count == 0 and block.itemsize < dtype.itemsize:
            dtype = block.dtype
        with np.errstate(over="ignore"):  # the infinity is refused later, with its row
            values += np.ascontiguousarray(block, dtype).data
        if columns.ids is not None:
            ids.append(_ids(batch, columns.ids, typed=decimal is None))
        for name, column in batch.columns.items():
            if name not in coordinates and is_attribute(name, columns.ids, request):
                cells = others.setdefault(name, [])
                cells += [None] * (count - len(cells))
                cells += column if isinstance(column, list) else column.to_pylist()
        count += len(block)
    if count == 0:
        raise ValueError("It has no rows. Save it again with its rows.")
    return VectorFile(
        np.frombuffer(values, dtype).reshape(count, dim),
        _joined_ids(ids, typed=decimal is None) if ids else None,
        ignored=columns.others,
        attributes=attributes_from(others, count, decimal),
    )


def _plain(column: pa.Array) -> pa.Array:
    column = getattr(column, "storage", column)
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _complete(batch: Batch, name: str) -> pa.Array:
    column = batch.columns[name]
    if column.null_count:
        row = column.is_null().to_pylist().index(True)
        raise batch.fault(row, name, "there is no value. Fill or drop that row.")
    return _plain(column)


def _from_columns(batch: Batch, names: list[str], decimal: str) -> NDArray[Any]:
    columns = [_complete(batch, name) for name in names]
    if all(column.type == pa.string() for column in columns):
        rows = len(batch.places)
        values, bad = _parsed(pa.concat_arrays(columns), decimal)
        if bad is not None:
            cell = columns[bad // rows][bad % rows].as_py()
            raise batch.fault(bad % rows, names[bad // rows], _not_a_number(cell, decimal))
        return values.reshape(-1, rows).T
    return np.stack([_numbers(batch, *pair) for pair in zip(names, columns, strict=True)]).T


def _from_lists(batch: Batch, name: str, dim: int) -> NDArray[Any]:
    column = _complete(batch, name)
    if column.type in _TEXT_TYPES:
        column = _split(batch, name, column.to_pylist())
    if isinstance(column.type, _LIST_TYPES):
        items, lengths = column.flatten(), np.from_dlpack(column.value_lengths())
        while isinstance(items.type, _LIST_TYPES) and (lengths == 1).all() and not items.null_count:
            items, lengths = items.flatten(), np.from_dlpack(items.value_lengths())
    else:
        items, lengths = column, np.ones(len(column), np.int64)
    dim = dim or int(lengths[0])
    if (lengths != dim).any():
        row = int(np.argmax(lengths != dim))
        problem = f"the list has {lengths[row]:,} values, but the first has {dim:,}."
        raise batch.fault(row, name, problem + " Fix or drop that row.")
    check_size(0, dim)
    return _numbers(batch, name, items, dim).reshape(-1, dim)


def _split(batch: Batch, name: str, cells: list[str]) -> pa.Array:
    """Printed lists as lists of text."""
    lists = []
    for row, cell in enumerate(cells):
        try:
            lists.append(list_items(cell).encode())
        except ValueError as error:
            raise batch.fault(row, name, str(error)) from error
    # pa.array would import pandas, which takes longer than reading most files.
    starts = np.cumsum([0, *map(len, lists)], dtype=np.int64)
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(b"".join(lists))]
    texts = pa.Array.from_buffers(pa.large_string(), len(lists), buffers)
    return pa.compute.split_pattern(texts, ",")


def _numbers(batch: Batch, name: str, items: pa.Array, per_row: int = 1) -> NDArray[Any]:
    if items.null_count:
        row = items.is_null().to_pylist().index(True) // per_row
        raise batch.fault(row, name, "the list holds a null. Fill or drop that row.")
    if items.type in _TEXT_TYPES:
        values, bad = _parsed(items, ".")
        if bad is not None:
            raise batch.fault(bad // per_row, name, _not_a_number(items[bad].as_py(), "."))
        return values
    if kind_of_array(items[:0]) is not Kind.NUMBER:
        raise ValueError(
            f"Column {quoted(name)} is of type {batch.columns[name].type}. Save one flat list of "
            "numbers a row, or name other vectors with column."
        )
    return np.from_dlpack(items.cast(pa.float64()) if pa.types.is_decimal(items.type) else items)


def _parsed(cells: pa.Array, decimal: str) -> tuple[NDArray[np.float32], int | None]:
    """The cells as numbers, or else the place of the first that is none."""
    if decimal == ",":  # a point among decimal commas separates thousands, and must fail
        cells = pa.compute.replace_substring(
            pa.compute.replace_substring(cells, ".", "?"), ",", "."
        )
    if cells[-1].as_py().startswith(" "):  # usual after commas, and Arrow is slow to fail on it
        cells = pa.compute.ascii_trim_whitespace(cells)
    if (values := _floats(cells)) is None:
        cells = pa.compute.replace_substring(pa.compute.utf8_trim_whitespace(cells), "\u2212", "-")
        values = _floats(cells)
    if values is not None:
        return values, None
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if _floats(cells[low:middle]) is None else (middle, high)
    return np.empty(0, np.float32), low


def _floats(cells: pa.Array) -> NDArray[Any] | None:
    try:
        values = np.from_dlpack(cells.cast(pa.float32()))
    except pa.ArrowInvalid:
        return None
    return values if (np.abs(values) <= MAX_VALUE).all() else None


def _not_a_number(cell: str, decimal: str) -> str:
    if cell.strip() == "...":
        return (
            "the list has '...' in place of most values, as NumPy prints long arrays. "
            "Convert each vector with .tolist() and save the file again."
        )
    return (
        f"{quoted(cell.strip())} is not a plain number such as -1{decimal}5, within "
        f"±{MAX_VALUE:g}. Fix or drop that row, or choose others with column."
    )


def _ids(batch: Batch, name: str, typed: bool) -> Any:
    column = _complete(batch, name)
    if getattr(batch.columns[name].type, "extension_name", None) == "arrow.uuid":
        return ids_from_array(np.array([str(one) for one in batch.columns[name].to_pylist()]), name)
    if typed and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return ids_from_array(np.from_dlpack(column), name)
    cells = column.to_pylist()
    if typed:
        return ids_from_array(np.fromiter(cells, object), name)
    if not all(stripped := [cell.strip(" \t") for cell in cells]):
        problem = "the id is empty. Fill it, or set id_column to other ids or to False."
        raise batch.fault(stripped.index(""), name, problem)
    return cells


def _joined_ids(parts: list[Any], typed: bool) -> NDArray[Any]:
    if typed and len({part.dtype for part in parts}) == 1:
        return np.concatenate(parts)
    return ids_from_text([str(one) for part in parts for one in part])
