"""Vectors and their ids, from the files that people keep them in."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from numpy.typing import NDArray

from sid_index.checks import check_size
from sid_index.cli.readers.arrays import BIN_TYPES, is_matrix
from sid_index.cli.readers.paths import (
    ARROW,
    COMPRESSIONS,
    PARQUET,
    decompressed,
    format_of,
    is_compressed,
    parts_of,
)
from sid_index.cli.readers.records import IdColumn, Request, VectorFile

__all__ = ["FORMATS", "VectorFile", "is_vector_file", "read_vectors"]

_JSON_LINES, _TEXT = (".jsonl", ".ndjson"), (".csv", ".tsv", ".txt", ".vec")
# Each is imported when it is needed, so that arrays are read without pyarrow.
_READERS = {
    ".npy": "arrays:read_npy",
    ".npz": "archives:read_npz",
    ".safetensors": "archives:read_safetensors",
    **dict.fromkeys((".fvecs", ".bvecs"), "arrays:read_vecs"),
    **dict.fromkeys(BIN_TYPES, "arrays:read_bin"),
    **dict.fromkeys((".hdf5", ".h5"), "archives:read_hdf5"),
    **dict.fromkeys(PARQUET + ARROW, "arrow:read_arrow"),
    **dict.fromkeys(_JSON_LINES, "json_lines:read_json_lines"),
    **dict.fromkeys(_TEXT, "delimited:read_delimited"),
}
FORMATS = (
    f"{', '.join(_READERS)}; any of these followed by {', '.join(COMPRESSIONS)}; "
    "or a folder of Parquet or Arrow files"
)


def is_vector_file(path: str | PathLike[str]) -> bool:
    """Whether `read_vectors` knows the format, by names alone. No file is opened."""
    path = Path(path)
    return bool(parts_of(path)) if path.is_dir() else format_of(path) in _READERS


def read_vectors(
    path: str | PathLike[str],
    *,
    column: str | Sequence[str] | None = None,
    id_column: IdColumn = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8-sig",
    attributes: str | Sequence[str] | None = None,
) -> VectorFile:
    """Read a file by its extension. Whatever is wrong with it is a one-line ValueError.

    `column` gives names or patterns, such as "dim_*", of the columns or the array with the
    vectors, and `id_column` names the ids, or is False for none. Columns without a header are
    "0", "1" and so on. `attributes` gives names or patterns of other columns to read, such as "*".
    The other options are for text files, where an error asks for them.
    """
    path = Path(path)
    try:
        request = Request(
            _patterns(column),
            id_column,
            delimiter,
            decimal,
            header,
            encoding,
            _patterns(attributes),
        )
        if not is_vector_file(path):
            raise ValueError(f"The format is unknown. Use one of {FORMATS}.")
        if not path.is_dir() and path.stat().st_size == 0:
            raise ValueError("The file is empty. Save or download it again.")
        return _checked(_read(path, request))
    except OSError as error:
        advice = "Check the path" if error.errno else "Save or download it again"
        raise _one_line(f"{path}: {error.strerror or error}. {advice}.") from error
    except ValueError as error:
        raise _one_line(f"{path}: {error}") from error


def _patterns(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _read(path: Path, request: Request) -> VectorFile:
    extension = ".parquet" if path.is_dir() else format_of(path)
    reader: Callable[[Path, Request], VectorFile] = resolve_name(
        f"{__name__}.{_READERS[extension]}"
    )
    if path.is_dir() or not is_compressed(path) or extension in _JSON_LINES + _TEXT:
        return reader(path, request)
    # The other readers seek and map. A map outlives the removal of its file.
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        plain = Path(folder, path.stem)
        with decompressed(path) as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target)
        return reader(plain, request)


def _one_line(message: str) -> ValueError:
    return ValueError(" ".join(message.splitlines()))


def _flat(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(len(array), array.shape[-1]) if is_matrix(array.shape) else array


def _checked(found: VectorFile) -> VectorFile:
    """Check shapes only: values would pull a whole memory map off the disk."""
    vectors = _flat(found.vectors)
    queries = None if found.queries is None else _flat(found.queries)
    found = replace(found, vectors=vectors, queries=queries)
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiub" or len(vectors) == 0:
        raise ValueError(
            f"The vectors have shape {vectors.shape} and type {vectors.dtype}. "
            "Save real numbers of shape (rows, dimension), with at least one row."
        )
    check_size(*vectors.shape)
    if found.ids is not None and found.ids.shape != (len(vectors),):
        raise ValueError(
            f"The ids have shape {found.ids.shape}, but there are {len(vectors):,} vectors. "
            "Save one id per vector, or name the right ids with id_column."
        )
    if found.queries is not None and found.queries.shape[1:] != vectors.shape[1:]:
        raise ValueError(
            f"The queries have shape {found.queries.shape}, but the vectors have dimension "
            f"{vectors.shape[1]}. Save queries of the same dimension."
        )
    return found
