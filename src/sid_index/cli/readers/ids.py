"""Ids, exactly as the file has them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TEXT = np.dtypes.StringDType()
_PLAIN_INTEGER = re.compile(r" *(0|-?[1-9][0-9]{0,19}) *")


def ids_from_text(cells: Sequence[str]) -> NDArray[Any]:
    """Integers if every id would be written back the same, so "007" and "1e3" stay text."""
    if all(map(_PLAIN_INTEGER.fullmatch, cells)):
        numbers = list(map(int, cells))
        for limits in np.iinfo(np.int64), np.iinfo(np.uint64):
            if limits.min <= min(numbers) and max(numbers) <= limits.max:
                return np.array(numbers, limits.dtype)
    return np.array(cells, _TEXT)


def ids_from_array(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Stored integers stay integers, and stored text stays text."""
    if values.dtype.kind in "iu":
        return values.astype(np.int64 if np.can_cast(values.dtype, np.int64) else np.uint64)
    if values.dtype.kind == "f" and _are_exact_integers(values):
        return values.astype(np.int64)
    items = values.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise ValueError(
            f"The ids in {name!r} are not all text or whole numbers that are held exactly. "
            "Save them as integers or text, or set id_column to other ids or to False."
        )
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in items]
    except UnicodeDecodeError as error:
        raise ValueError(
            f"The id {error.object[:20]!r} in {name!r} is not UTF-8. Save the ids as text."
        ) from error
    return np.array(texts, _TEXT).reshape(values.shape)


def _are_exact_integers(values: NDArray[Any]) -> bool:
    limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    return bool(((np.abs(values) < limit) & (values == values.round())).all())
