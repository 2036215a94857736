"""Every value is held as an int64 key, and keys sort as their values do."""

import struct

import numpy as np
from numpy.typing import NDArray

from sid_index.search.row_tests import MISSING

Keys = NDArray[np.int64]

NO_TAGS = MISSING + 1  # the one entry of a row whose list is empty
LEAST, MOST = NO_TAGS + 1, (1 << 63) - 1  # the keys of real values

# How keys are read. A string's key is its place in a list of words.
UNKNOWN, BOOLEAN, INTEGER, FLOAT, STRING = "", "boolean", "integer", "float", "string"
KINDS = {UNKNOWN: None, BOOLEAN: "boolean", INTEGER: "number", FLOAT: "number", STRING: "string"}


def keys_of_floats(values: NDArray[np.float64]) -> Keys:
    """NaN counts as no value, and the two zeros as one."""
    return np.where(np.isnan(values), MISSING, _flip_negative((values + 0.0).view(np.int64)))


def key_of_float(value: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", value + 0.0))[0]
    return bits ^ (bits >> 63 & MOST)


def floats_of(keys: Keys) -> NDArray[np.float64]:
    return _flip_negative(keys).view(np.float64)


def as_float_keys(keys: Keys, name: str) -> Keys:
    """The keys of integers, for a column that also holds fractions."""
    is_value = keys >= LEAST
    for large in keys[is_value & (np.abs(keys) > 1 << 53)].tolist():
        if float(large) != large:
            raise ValueError(
                f"The attribute {name!r} mixes floats with the integer {large}, which a float "
                "cannot hold exactly. Give it integers only, or use two attributes."
            )
    return np.where(is_value, keys_of_floats(keys.astype(np.float64)), keys)


def translated(keys: Keys, table: Keys) -> Keys:
    """The keys of strings in another list of words, where word i has the key table[i]."""
    return np.where(keys >= 0, table[np.maximum(keys, 0)], keys) if len(table) else keys


def _flip_negative(bits: Keys) -> Keys:
    return bits ^ (bits >> 63 & MOST)
