"""The walk's short codes: principal components, evenly mixed, in a few bits each.

A code estimates a squared distance as |q|² + bias - 2·scale·(q·levels). Scale and bias make the
error vanish at q = x, as in RaBitQ (Gao and Long, 2024), so near neighbours are estimated best.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import kernel
from sid_index.kernels.memory import (
    FLOAT,
    FLOATS,
    INT,
    INT16S,
    ahead,
    aligned,
    aligned_copy,
    recast,
    start_of,
)
from sid_index.kernels.products import SUMS
from sid_index.kernels.structs import Struct, StructType
from sid_index.kernels.threads import for_chunks
from sid_index.search.code_design import GRID_STEP, TAIL, Shape, Spectrum, error_of, stretches
from sid_index.search.vectors import Floats, Vectors, block_rows

WORD_LENGTH = 32_000  # the length of a 16-bit vector whose dot products cannot overflow
COLUMNS = 4 * SUMS  # of the query's rotation, computed together

_CODER = StructType(
    "Coder",
    dim=INT,
    bits=INT,
    width=INT,
    centre=FLOATS,
    unit=FLOAT,
    floor=FLOAT,
    rotation=INT16S,
    rotation_step=FLOAT,
)
coder_at = _CODER.view


@dataclass(frozen=True, eq=False)
class Coder:
    bits: int
    width: int
    centre: Floats
    unit: float  # turns the data's lengths into the codes'
    floor: float  # added to every estimate, so that ratios stay sane where noise exceeds distance
    dropped_weight: float  # how much of a point's dropped part counts towards its distances
    for_points: Floats  # (dim, slots)
    for_queries: Floats  # (dim, slots); times for_points.T, it projects on the kept axes

    @classmethod
    def fit(cls, spectrum: Spectrum, shape: Shape, rng: np.random.Generator) -> Self:
        stretch = stretches(spectrum, shape).astype(np.float32)
        kept = len(stretch)
        mixing = np.linalg.qr(rng.standard_normal((shape.slots, kept), np.float32))[0].T
        axes = spectrum.axes[:, :kept]
        return cls(
            bits=shape.bits,
            width=shape.width,
            centre=spectrum.centre,
            unit=spectrum.unit,
            floor=error_of(spectrum, shape),
            dropped_weight=float(spectrum.dropped_weight[kept]),
            for_points=axes * stretch @ mixing,
            for_queries=axes / stretch @ mixing,
        )

    @cached_property
    def struct(self) -> Struct:
        dim, planes = len(self.centre), 8 // self.bits
        step = float(np.linalg.norm(self.for_queries, axis=0).max()) / WORD_LENGTH
        # Zero columns face the codes' tails; rows come in pairs, as the instruction wants them.
        words = np.zeros((dim + dim % 2, planes, self.width), np.int16)
        words[:dim, :, :-TAIL] = np.rint(self.for_queries / step).reshape(dim, planes, -1)
        tiles = words.reshape(len(words) // 2, 2, -1, COLUMNS).transpose(2, 0, 3, 1)
        return _CODER(
            dim=dim,
            bits=self.bits,
            width=self.width,
            centre=self.centre,
            unit=self.unit,
            floor=self.floor,
            rotation=aligned_copy(tiles),
            rotation_step=step,
        )

    def encode(self, vectors: Vectors) -> NDArray[np.uint8]:
        codes = aligned((len(vectors), self.width), np.uint8)
        grid = self.bits, np.float32(GRID_STEP[self.bits]), np.float32(self.dropped_weight)

        def work(start: int, stop: int) -> None:
            centred = vectors.take(slice(start, stop)) - self.centre
            centred *= np.float32(self.unit)
            points, duals = centred @ self.for_points, centred @ self.for_queries
            _pack(points, duals, np.vecdot(centred, centred), *grid, codes[start:stop])

        for_chunks(work, len(vectors), block_rows(max(self.for_points.shape)))
        return codes


@kernel
def _pack(
    points: Floats,
    duals: Floats,
    squares: Floats,
    bits: int,
    grid_step: float,
    dropped_weight: float,
    out: NDArray[np.uint8],
) -> None:
    """Fill out (n, width) from points (n, slots); duals are the same rows, rotated as queries."""
    slots, width = points.shape[1], out.shape[1]
    payload, top = width - TAIL, np.float32((1 << bits) - 1)
    middle, tiny = top / np.float32(2), np.float32(1e-30)
    for row in range(len(points)):
        point, dual = ahead(start_of(points), row * slots), ahead(start_of(duals), row * slots)
        code = ahead(start_of(out), row * width)
        energy = kept = along = facing = np.float32(0)
        for at in range(slots):
            energy, kept = energy + point[at] * point[at], kept + point[at] * dual[at]
        per_step = np.float32(1) / (grid_step * np.sqrt(energy / np.float32(slots)) + tiny)
        for at in range(payload):
            code[at] = 0
        for plane in range(slots // payload):
            values, faces = ahead(point, plane * payload), ahead(dual, plane * payload)
            for at in range(payload):
                level = min(max(np.rint(values[at] * per_step + middle), np.float32(0)), top)
                code[at] |= np.uint8(np.int32(level) << (plane * bits))
                along += (level - middle) * values[at]
                facing += (level - middle) * faces[at]
        tail, scale = recast(ahead(code, payload), np.float32), energy / (along + tiny)
        tail[0] = scale
        tail[1] = 2 * scale * facing - kept + dropped_weight * (squares[row] - kept)
