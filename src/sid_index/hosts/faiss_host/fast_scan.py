"""FastScan's blocks of 4-bit codes. FAISS's own CodePacker misreads blocks of over 32 rows.

A block has, for each pair of pieces and each group of 32 rows, 16 bytes for either piece. Byte j
holds row 8 (j % 2) + j // 2 of the group in its low half, and the row 16 further on in its high.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def unpacked(blocks: Bytes, block_rows: int, code_size: int) -> Bytes:
    """Flat blocks as codes (rows, code_size), with the rows that pad the last block."""
    grid = blocks.reshape(-1, code_size, block_rows // 32, 2, 8, 2)
    halves = np.stack(_swap_halves(grid[:, :, :, 0], grid[:, :, :, 1]), axis=3)
    return np.ascontiguousarray(halves.transpose(0, 2, 3, 5, 4, 1).reshape(-1, code_size))


def packed(codes: Bytes, block_rows: int) -> Bytes:
    """The reverse of `unpacked`."""
    padded = np.pad(codes, ((0, -len(codes) % block_rows), (0, 0)))
    grid = padded.reshape(-1, block_rows // 32, 2, 2, 8, codes.shape[1]).transpose(0, 5, 1, 2, 4, 3)
    return np.stack(_swap_halves(grid[:, :, :, 0], grid[:, :, :, 1]), axis=3).ravel()


def _swap_halves(first: Bytes, second: Bytes) -> tuple[NDArray[Any], NDArray[Any]]:
    """Bytes of both low halves, and bytes of both high halves."""
    return first & 15 | second << 4, first >> 4 | second & 240
