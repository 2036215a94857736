"""A table's other columns as attributes: numbers, text, booleans or lists of tags."""

import ast
import re
from collections.abc import Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any

from sid_index.cli.readers.cells import MISSING

# Without leading zeros, so that a postcode or a code such as 007 stays text.
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,18})(\.[0-9]*)?|\.[0-9]+)([eE][-+][0-9]{1,3})?")
_BOOLEANS = {"true": True, "false": False}


def attributes_from(
    columns: Mapping[str, list[Any]], count: int, decimal: str | None = None
) -> dict[str, list[Any]]:
    """None marks a missing value. With a decimal mark, the cells are text of no known type."""
    padded = {name: cells + [None] * (count - len(cells)) for name, cells in columns.items()}
    if decimal is not None:
        padded = {name: _typed(cells, decimal) for name, cells in padded.items()}
    found = {name: _of_one_kind(cells) for name, cells in _flattened(padded)}
    return {name: cells for name, cells in found.items() if cells is not None}


def _typed(cells: list[str], decimal: str) -> list[Any]:
    """Numbers, booleans or lists if all filled cells are, and otherwise text."""
    filled = {cell for cell in set(cells) if cell.strip().lower() not in MISSING}
    for parse in (lambda cell: _number(cell, decimal)), _boolean, _tags:
        try:
            return list(map({cell: parse(cell.strip()) for cell in filled}.get, cells))
        except (ValueError, KeyError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return [cell or None for cell in cells]


def _number(cell: str, decimal: str) -> int | float:
    cell = cell.replace("\u2212", "-")
    cell = cell.replace(".", "?").replace(",", ".") if decimal == "," else cell
    if not _NUMBER.fullmatch(cell):
        raise ValueError(cell)
    return int(cell) if cell.lstrip("+-").isdecimal() else float(cell)


def _boolean(cell: str) -> bool:
    return _BOOLEANS[cell.lower()]


def _tags(cell: str) -> Any:
    if not cell.startswith("["):
        raise ValueError(cell)
    # NumPy prints ['a' 'b'], which Python would read as the one tag 'ab'.
    return ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell))


def _flattened(columns: Mapping[str, list[Any]]) -> Iterator[tuple[str, list[Any]]]:
    """The field `year` of a nested column `metadata` becomes `metadata.year`."""
    for name, cells in columns.items():
        keys = dict.fromkeys(key for cell in cells if isinstance(cell, dict) for key in cell)
        if not keys:
            yield name, cells
        for key in keys:
            field = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
            yield from _flattened({f"{name}.{key}": field})


def _of_one_kind(cells: list[Any]) -> list[Any] | None:
    """Mixed kinds become text. None for a column that no filter can test, such as a vector."""
    types = {type(item) for cell in cells for item in _items(cell) if item == item}
    types.discard(type(None))
    if not all(issubclass(each, int | float | str | date | time | Decimal) for each in types):
        return None
    if types & {float, Decimal} and any(isinstance(cell, list) for cell in cells):
        return None
    numeric = types <= {int, float, Decimal} and not any(map(_is_beyond_int64, cells))
    if types <= {str} or types == {bool} or (numeric and Decimal not in types):
        return cells
    return [_converted(cell, float if numeric else _text) for cell in cells]


def _items(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _is_beyond_int64(cell: Any) -> bool:
    return isinstance(cell, int) and not -(2**63) <= cell < 2**63


def _converted(cell: Any, convert: Any) -> Any:
    if isinstance(cell, list):
        return [convert(item) for item in cell if item is not None]
    return None if cell is None or cell != cell else convert(cell)


def _text(item: Any) -> str:
    return item.isoformat() if isinstance(item, date | time) else str(item)
