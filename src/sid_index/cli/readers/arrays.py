"""Files of one array, all memory-mapped: .npy, TEXMEX's .fvecs and big-ann's .fbin."""

from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_DIM
from sid_index.cli.readers.records import Request, VectorFile, decoding

BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}


def read_npy(path: Path, request: Request) -> VectorFile:
    _refuse_columns(request)
    with path.open("rb") as stream, decoding(".npy"):
        holds_objects = npy_header(stream)[2].hasobject
    if holds_objects:
        raise pickled("It")
    with decoding(".npy"):
        vectors = np.load(path, mmap_mode="r", allow_pickle=False)
    return VectorFile(vectors[np.newaxis] if vectors.ndim == 1 else vectors)


def is_matrix(shape: tuple[int, ...]) -> bool:
    """Embedding one item at a time and stacking the results gives (rows, 1, dimension)."""
    return len(shape) >= 2 and all(size == 1 for size in shape[1:-1])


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


def read_bin(path: Path, request: Request) -> VectorFile:
    """The rows and the dimension, as little-endian uint32, and then all values."""
    _refuse_columns(request)
    dtype = np.dtype(BIN_TYPES[path.suffix.lower()])
    with decoding(path.suffix):
        count, dim = np.fromfile(path, "<u4", 2).tolist()
    size, needed = path.stat().st_size, 8 + count * dim * dtype.itemsize
    if size != needed:
        raise ValueError(
            f"Its header gives {count:,} rows of dimension {dim:,}, which take {needed:,} bytes, "
            f"but it has {size:,}. Check the extension. If it is the start of a larger set, write "
            "its number of rows into the first four bytes; if not, download it again."
        )
    return VectorFile(np.memmap(path, dtype, "r", 8, (count, dim)))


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
