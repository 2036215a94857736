"""FastScan's blocks of 4-bit codes. FAISS's own CodePacker misreads blocks of over 32 rows.

A block has, for each pair of pieces and each group of 32 rows, 16 bytes for either piece. Byte j
holds row 8 (j % 2) + j // 2 of the group in its low half, and the row 16 further on in its high.
RaBitQ's factors follow in the same block, row by row. A scalar quantiser of more than 4 bits keeps
the rest of its bits apart from the blocks.
"""

from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def unpacked(blocks: Bytes, store: Any) -> Bytes:
    """Flat blocks as codes (rows, code size), with the rows that pad the last block."""
    width, blocks = store.M2 // 2, blocks.reshape(-1, store.bbs * store.code_size)
    grid = blocks[:, : store.bbs * width].reshape(-1, width, store.bbs // 32, 2, 8, 2)
    halves = np.stack(_swap_halves(grid[:, :, :, 0], grid[:, :, :, 1]), axis=3)
    codes = halves.transpose(0, 2, 3, 5, 4, 1).reshape(-1, width)
    factors = blocks[:, store.bbs * width :].reshape(len(codes), store.code_size - width)
    return np.ascontiguousarray(np.hstack([codes, factors]))


def packed(codes: Bytes, store: Any) -> Bytes:
    """The reverse of `unpacked`."""
    width, padded = store.M2 // 2, np.pad(codes, ((0, -len(codes) % store.bbs), (0, 0)))
    grid = padded[:, :width].reshape(-1, store.bbs // 32, 2, 2, 8, width)
    grid = grid.transpose(0, 5, 1, 2, 4, 3)
    halves = np.stack(_swap_halves(grid[:, :, :, 0], grid[:, :, :, 1]), axis=3)
    factors = padded[:, width:].reshape(len(grid), store.bbs * (store.code_size - width))
    return np.hstack([halves.reshape(len(grid), -1), factors]).ravel()


def joined(high: Bytes, low: Bytes, dim: int, low_bits: int) -> Bytes:
    """A scalar quantiser's codes, from the top four bits of each component and the rest."""
    levels = faiss.unpack_bitstrings(high, dim, 4) << low_bits
    return faiss.pack_bitstrings(levels | faiss.unpack_bitstrings(low, dim, low_bits), 4 + low_bits)


def split(codes: Bytes, dim: int, low_bits: int) -> tuple[Bytes, Bytes]:
    """The reverse of `joined`."""
    levels = faiss.unpack_bitstrings(codes, dim, 4 + low_bits)
    high, low = np.divmod(levels, 1 << low_bits)
    return faiss.pack_bitstrings(high, 4), faiss.pack_bitstrings(low, low_bits)


def _swap_halves(first: Bytes, second: Bytes) -> tuple[NDArray[Any], NDArray[Any]]:
    """Bytes of both low halves, and bytes of both high halves."""
    return first & 15 | second << 4, first >> 4 | second & 240
