"""What a cell of text holds, and its conversion to numbers."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_VALUE
from sid_index.cli.readers.records import quoted

# Wider than what converts, so that a column of "12%" or "1,200" is refused and not left out.
_NUMBER_LIKE = re.compile(
    r"[-+\u2212(]?[$€£]?\s?[-+]?(\d+([.,'\u2019\xa0\u202f]\d{3})*([.,]\d+|\.)?|[.,]\d+)"
    r"(e[-+]?\d+)?\s?[%$€£)]?|[-+]?(nan|inf)",
    re.IGNORECASE,
)
_LIST_LIKE = re.compile(r"[\[{(]\s*(np\.\w+\()?[-+\u2212]?(\.?\d|nan|inf)[^\[\]{}]*[\]})]", re.I)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_CLOSERS = {"[": "]", "{": "}", "(": ")"}


def is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER_LIKE.fullmatch(cell.strip()))


def is_list(cell: str) -> bool:
    return bool(_LIST_LIKE.fullmatch(cell.strip())) and not is_number(cell)


def is_value(cell: str) -> bool:
    return is_number(cell) or is_list(cell)


def decimal_mark(cells: Sequence[tuple[int, str]]) -> str:
    """The mark that these (line, number) pairs use."""
    commas = [(line, cell) for line, cell in cells if "," in cell]
    if not commas or any("." in cell and "," not in cell for _, cell in cells):
        return "."
    if all(_GROUPED.fullmatch(cell.strip()) for _, cell in commas):
        line, cell = commas[0]
        raise ValueError(
            f"Line {line}: the comma in {quoted(cell)} may mark decimals or thousands. "
            "Set decimal=',', or save the file without thousands separators."
        )
    return "." if re.search(r",\d{3}\.", commas[0][1]) else ","


def join_cells(cells: Sequence[str], decimal: str) -> str:
    """Cells as one line for `to_floats`. A point among decimal commas is made to fail."""
    text = ";".join(cells)
    return text.replace(".", "?").replace(",", ".") if decimal == "," else text


def join_list(cell: str) -> str:
    """A list, as Python, JSON, NumPy or PostgreSQL prints it, as one line for `to_floats`."""
    cell = cell.strip()
    if cell[-1:] != _CLOSERS.get(cell[:1]):
        raise ValueError(f"{quoted(cell)} is not a list such as [0.1, 0.2]. Fix or drop that row.")
    inner = cell[1:-1]
    if "(" in inner:
        inner = _NUMPY_SCALAR.sub(r"\1", inner)
    if ";" in inner:
        return inner
    return inner.replace(",", ";") if "," in inner else ";".join(inner.split())


def to_floats(lines: Sequence[str]) -> NDArray[np.float32] | None:
    """Lines of numbers between semicolons, or None if any is not a usable number."""
    cleaned = [line.replace("\u2212", "-").replace("\n", " ") or "?" for line in lines]
    try:
        values = np.loadtxt(cleaned, np.float32, comments=None, delimiter=";", ndmin=2)
    except ValueError:
        return None
    return values if (np.abs(values) <= MAX_VALUE).all() else None
