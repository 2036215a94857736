"""What a cell of text holds: a number, a list of numbers, or neither."""

import re
from collections.abc import Sequence

from sid_index.cli.readers.columns import Kind
from sid_index.cli.readers.records import quoted

MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", r"\n"))

# Wider than what converts, so that a column of "12%" or "1,200" is refused and not left out.
_NUMBER = re.compile(
    r"[-+\u2212(]?[$€£]?\s?[-+]?(\d+([.,'\u2019\xa0\u202f]\d{3})*([.,]\d+|\.)?|[.,]\d+)"
    r"(e[-+]?\d+)?\s?[%$€£)]?|[-+]?(nan|inf)",
    re.IGNORECASE,
)
_PLAIN = r"(?>[-+\u2212]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf))"
_UNPADDED = rf"(?!0\d){_PLAIN}"  # 2024 01 02 is a date or a code
_BARE_LIST = re.compile(rf"{_UNPADDED}(?:[\s,;|]++(?:{_UNPADDED}|\.\.\.))++")
# As in [1, {1, (1, [[1 and tensor([1; and what may follow the values, such as ]], dtype=float32).
_OPENING = re.compile(r"(?:[A-Za-z_][\w.]*\(\s*(?=\[))?(?:([\[{(])\s*)++(?=[-+\u2212.\dni])")
_ENDING = re.compile(r"[\])}\s]*+(?:,\s*\w+=[^\[]*\))?")
_FIRST_VALUE = re.compile(rf"(?:np\.\w+\()?{_PLAIN}\)?")
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def kind_of_cell(cell: str) -> Kind:
    cell = cell.strip()
    if len(cell) < 400 and _NUMBER.fullmatch(cell):
        return Kind.NUMBER
    if len(cell) < 5 and cell.lower() in MISSING:
        return Kind.OTHER
    if opening := _OPENING.match(cell):
        first = _FIRST_VALUE.match(cell, opening.end())
        # A list that a delimiter has cut after its first value must be refused, not left out.
        if first and (first.end() == len(cell) or _inside_brackets(cell) is not None):
            return Kind.LIST
    return Kind.BARE_LIST if _BARE_LIST.fullmatch(cell) else Kind.TEXT


def kind_of_column(cells: Sequence[str]) -> Kind:
    """The kind of at least half of the filled cells. The others are refused when they are read."""
    filled: list[Kind] = [kind for kind in map(kind_of_cell, cells) if kind is not Kind.OTHER]
    if not filled:
        return Kind.OTHER
    kinds = (Kind.NUMBER, Kind.LIST, Kind.BARE_LIST)
    return next((kind for kind in kinds if 2 * filled.count(kind) >= len(filled)), Kind.TEXT)


def list_items(cell: str) -> str:
    """The values of a printed list, between commas. They are not checked."""
    cell = cell.strip()
    items = _inside_brackets(cell) if _OPENING.match(cell) else cell
    if not items:
        raise ValueError(f"{quoted(cell)} is not a list such as [0.1, 0.2]. Fix or drop that row.")
    if "(" in items:
        items = _NUMPY_SCALAR.sub(r"\1", items)
    separator = next((mark for mark in ",;|" if mark in items), None)
    return items if separator == "," else ",".join(items.split(separator))


def _inside_brackets(cell: str) -> str | None:
    opening = _OPENING.match(cell)
    assert opening is not None
    end = cell.rfind(")") if opening[1] == "(" else cell.find(_CLOSERS[opening[1]])
    return cell[opening.end() : end] if end > 0 and _ENDING.fullmatch(cell, end) else None


def decimal_mark(numbers: Sequence[str]) -> str:
    commas = [cell.strip() for cell in numbers if "," in cell]
    if not commas or any("." in cell and "," not in cell for cell in numbers):
        return "."
    if all(map(_THOUSANDS.fullmatch, commas)):
        raise ValueError(
            f"The comma in {quoted(commas[0])} may mark decimals or thousands. "
            "Set decimal=',', or save the file without thousands separators."
        )
    return "." if re.search(r",\d{3}\.", commas[0]) else ","
