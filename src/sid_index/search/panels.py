"""The scan's codes: a byte per component, with a proven bound on each row's error.

Rows are stored in panels, four components of one row after four of the next, so that one
instruction advances the dot products of many rows and no sum has to be folded.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_VALUE
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import BYTES, FLOATS, INT, INT32S, Pointer, ahead, aligned, start_of
from sid_index.kernels.products import PEAK, SUMS
from sid_index.kernels.simd import reinterpret
from sid_index.kernels.structs import Struct, StructType
from sid_index.kernels.threads import for_chunks
from sid_index.search.vectors import BUFFER_SLACK, Floats, Vectors, decoded, store_at

PANEL = 2 * SUMS  # rows
MIDDLE = (PEAK + 1) // 2  # the level that stands for zero
STEP, SQUARE, ERROR, LENGTH = (term * PANEL for term in range(4))  # where a panel's terms start
TERMS = 4 * PANEL
ROUNDING = np.float32(1e-4)  # a generous bound on float32's relative error in these sums

_PANELS = StructType("Panels", count=INT, rows=INT32S, quads=INT, levels=BYTES, terms=FLOATS)
panels_at = _PANELS.view


def plain_rows(rows: NDArray[np.int32]) -> Struct:
    """Rows without codes: the scan scores each one exactly."""
    return _PANELS(count=len(rows), rows=rows)


def encode_panels(vectors: Vectors, rows: NDArray[np.int32], centre: Floats) -> Struct:
    count, quads = -(-len(rows) // PANEL), -(-vectors.dim // 4)
    panels = _PANELS(
        count=len(rows),
        rows=rows,
        quads=quads,
        levels=aligned((count, quads, PANEL, 4), np.uint8),
        terms=aligned((count, TERMS), np.float32),
    )
    source = vectors.struct.address
    for_chunks(lambda a, b: _encode(source, panels.address, centre, a, b), len(rows), 64 * PANEL)
    return panels


@inline
def peak_of(values: Pointer, count: int) -> Any:
    """The largest magnitude, but never zero; NaN wins. On integers, the loop vectorises."""
    bits = reinterpret(np.float32(1e-30), np.int32)
    for at in range(count):
        bits = max(bits, np.int32(reinterpret(values[at], np.int32) & 0x7FFFFFFF))
    return reinterpret(np.int32(bits), np.float32)


@kernel
def are_finite(rows: Floats) -> bool:
    """What `check_finite` asks, in a tenth of its time for one contiguous row."""
    return peak_of(start_of(rows), rows.size) <= MAX_VALUE


@inline
def round_to_levels(values: Pointer, count: int, top: int, levels: Pointer) -> tuple[Any, ...]:
    """Round to int8 within ±top. Returns the step, the levels' sum, |values|² and |error|²."""
    step = peak_of(values, count) / np.float32(top)
    per_step = np.float32(1) / step
    square, error, summed = np.float32(0), np.float32(0), np.float32(0)
    for at in range(count):
        level = np.rint(values[at] * per_step)
        levels[at] = np.int32(level)
        gap = values[at] - level * step
        square, error, summed = square + values[at] * values[at], error + gap * gap, summed + level
    return step, summed, square, error


@kernel
def _encode(source: int, address: int, centre: Floats, start: int, stop: int) -> None:
    vectors, panels = store_at(source), panels_at(address)
    dim, quads = vectors.dim, panels.quads
    centred, levels = np.empty(dim + BUFFER_SLACK, np.float32), np.empty(4 * quads, np.int8)
    for at in range(4 * quads):
        levels[at] = 0
    for place in range(start, stop):
        vector = decoded(vectors, np.int64(panels.rows[place]), start_of(centred))
        for at in range(dim):
            centred[at] = vector[at] - centre[at]
        step, _, square, error = round_to_levels(
            start_of(centred), dim, MIDDLE - 1, start_of(levels)
        )
        panel, slot = place // PANEL, place % PANEL
        _interleave(
            start_of(levels), quads, ahead(panels.levels, (panel * quads * PANEL + slot) * 4)
        )
        terms = ahead(panels.terms, panel * TERMS + slot)
        terms[STEP], terms[SQUARE] = step, square * (1 - ROUNDING)
        terms[ERROR] = np.sqrt(error) + ROUNDING * np.sqrt(square)
        terms[LENGTH] = np.sqrt(square) + terms[ERROR]


@inline
def _interleave(levels: Pointer, quads: int, out: Pointer) -> None:
    for quad in range(quads):
        for at in range(4):
            out[quad * PANEL * 4 + at] = levels[quad * 4 + at] + MIDDLE
