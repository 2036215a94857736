"""USearch's types of numbers, and the codecs between them and users' vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_matrix, check_finite
from sid_index.hosts.adapter import BitCodec, Codec
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.normalising import unit_rows
from sid_index.search.vectors import Floats, Vectors

BITS = {"F64": 64, "F32": 32, "F16": 16, "BF16": 16, "I8": 8, "B1": 1}
ROUNDED = ("F16", "BF16", "I8")
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "I8": np.int8}
_I8_LENGTH = 127  # USearch scales floats to this length, and truncates them


def floats_of(matrix: NDArray[np.uint8], scalar: str) -> Floats:
    if scalar == "BF16":
        return (matrix.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return matrix.view(_DTYPES[scalar]).astype(np.float32)


def bytes_of(rows: Floats, scalar: str, metric: str) -> NDArray[np.uint8]:
    """Stored rows as USearch holds them."""
    if scalar == "B1":
        return np.packbits(rows > 0.5, axis=1, bitorder="little")
    if scalar == "BF16":  # to the nearest, and ties to even
        bits = rows.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(np.uint8)
    if scalar == "I8" and metric == "cosine":
        rows = np.rint(rows * _I8_LENGTH)
    return rows.astype(_DTYPES[scalar]).view(np.uint8)


class NumberCodec(Codec):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self._scalar, self._metric = blueprint.settings["dtype"], blueprint.metric
        self._rounds = blueprint.truth == "decoded"
        self._scales = self._scalar == "I8" and self._metric != "cosine"

    def to_stored(self, data: Any, name: str = "the vectors") -> Floats:
        if self._scales and (rows := as_matrix(data, name, self.dim)).dtype == np.int8:
            return rows.astype(np.float32)
        return super().to_stored(data, name)

    def mapped(self, rows: Floats) -> Floats:
        if self._scales:
            return np.trunc(unit_rows(rows) * _I8_LENGTH)
        return unit_rows(rows) if self._metric == "cosine" else rows

    def encode(self, rows: Floats) -> Vectors:
        if self._rounds:
            with np.errstate(over="ignore"):
                rows = floats_of(bytes_of(rows, self._scalar, self._metric), self._scalar)
            check_finite(rows, f"the vectors, as {self._scalar},")
        return super().encode(unit_rows(rows) if self._metric == "cosine" else rows)


def codec(blueprint: Blueprint) -> Codec:
    return BitCodec(blueprint) if blueprint.is_binary else NumberCodec(blueprint)
