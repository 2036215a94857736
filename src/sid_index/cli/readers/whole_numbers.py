"""Whether a text table's column of whole numbers holds row numbers, ids or coordinates."""

import re
from collections.abc import Mapping, Sequence

from sid_index.cli.readers.columns import Kind

LEAST_COUNT = 5  # fewer numbers could count up by chance
_LEAST_FRACTIONS = 8  # among fewer, one value could be whole by chance
_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,30}\s*")


def is_integer(cell: str) -> bool:
    return _INTEGER.fullmatch(cell) is not None


def counts_up(cells: Sequence[str]) -> bool:
    counted = [cell.strip() for cell in cells]
    return any(counted == [str(n) for n in range(at, at + len(cells))] for at in (0, 1))


def is_index(first: Sequence[str], kinds: Sequence[Kind]) -> bool:
    """Whether the first column of a table without a header cannot be a coordinate."""
    if not _are_distinct_integers(first):
        return False
    if Kind.NUMBER in kinds[1:] and len(first) >= LEAST_COUNT and counts_up(first):
        return True
    # Text parts it from the values. In a single row, that text could be a damaged value.
    is_set_apart = Kind.NUMBER in kinds[2:] and kinds[1] is Kind.TEXT and len(first) > 1
    return is_set_apart or Kind.LIST in kinds or Kind.BARE_LIST in kinds


def may_be_ids(name: str, numeric: Mapping[str, Sequence[str]]) -> bool:
    """Whether the column holds distinct whole numbers that are unlike the other values."""
    column = numeric.get(name, ())
    if not column or not _are_distinct_integers(column):
        return False
    rest = [cell for other, cells in numeric.items() if other != name for cell in cells]
    if not rest:
        return False
    if any(re.match(r"\s*0\d", cell) for cell in column):
        return True
    ratio, whole = _magnitude(column) / _magnitude(rest), sum(map(is_integer, rest))
    if len(column) < 3:  # so few prove little, and need a sharper contrast
        is_count = name == "0" and len(column) == 2 and counts_up(column)
        return ratio > 100 or (not whole and (is_count or len(rest) >= _LEAST_FRACTIONS))
    is_count = counts_up(column) and (len(column) >= LEAST_COUNT or ratio < 0.1)
    return ratio > 10 or whole < len(rest) or is_count


def _magnitude(numbers: Sequence[str]) -> float:
    """The largest whole part, or 1."""
    parts = (re.search(r"(?<![\d.,])\d{1,30}", cell) for cell in numbers)
    return max([1, *(int(part[0]) for part in parts if part)])


def _are_distinct_integers(cells: Sequence[str]) -> bool:
    return all(map(is_integer, cells)) and len(set(cells)) == len(cells)
