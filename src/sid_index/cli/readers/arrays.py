"""Files of one array, all memory-mapped: .npy, and TEXMEX's .fvecs and .bvecs."""

from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_DIM
from sid_index.cli.readers.records import Request, VectorFile, decoding


def read_npy(path: Path, request: Request) -> VectorFile:
    _refuse_columns(request)
    with path.open("rb") as stream, decoding(".npy"):
        holds_objects = npy_header(stream)[2].hasobject
    if holds_objects:
        raise pickled("It")
    with decoding(".npy"):
        vectors = np.load(path, mmap_mode="r", allow_pickle=False)
    return VectorFile(vectors[np.newaxis] if vectors.ndim == 1 else vectors)


def npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Shape, whether in Fortran order, and type. Leaves the stream at the data."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


def pickled(subject: str) -> ValueError:
    return ValueError(
        f"{subject} holds pickled Python objects, which could run code, so it is not loaded. "
        "Save plain arrays: np.stack(vectors) for vectors, np.array(ids, dtype=str) for text."
    )


def read_vecs(path: Path, request: Request) -> VectorFile:
    """Each row is its dimension, as a little-endian int32, and then its values."""
    _refuse_columns(request)
    raw = np.memmap(path, np.uint8, "r")
    dtype = np.dtype("<f4" if path.suffix.lower() == ".fvecs" else "u1")
    dim = int.from_bytes(raw[:4].tobytes(), "little", signed=True)
    if not 1 <= dim <= MAX_DIM:
        raise ValueError(
            f"Row 0 claims dimension {dim:,}, outside 1 to {MAX_DIM:,}. "
            f"Check that the file is really in {path.suffix} format."
        )
    width = 4 + dim * dtype.itemsize
    count, excess = divmod(len(raw), width)
    rows = raw[: count * width].reshape(count, width)
    _check_dimensions(rows[:, :4].view("<i4")[:, 0], dim)
    if excess:
        raise ValueError(
            f"Row {count:,} ends after {excess} of its {width} bytes. Download the file again."
        )
    return VectorFile(rows[:, 4:].view(dtype))


def _check_dimensions(claimed: NDArray[Any], dim: int) -> None:
    if len(claimed) and not claimed.min() == claimed.max() == dim:
        row = int(np.argmax(claimed != dim))
        raise ValueError(
            f"Row {row:,} claims dimension {claimed[row]:,}, but row 0 has {dim:,}. "
            "Check that the extension is right: .fvecs for floats, .bvecs for bytes."
        )


def _refuse_columns(request: Request) -> None:
    if request.patterns or request.id_column:
        raise ValueError("This format has no named columns. Leave out column and id_column.")
