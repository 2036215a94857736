"""Vectors and their ids, from the files that people keep them in."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from sid_index.checks import check_size
from sid_index.cli.readers.archives import read_hdf5, read_npz
from sid_index.cli.readers.arrays import read_npy, read_vecs
from sid_index.cli.readers.delimited import read_delimited
from sid_index.cli.readers.parquet import read_parquet
from sid_index.cli.readers.records import IdColumn, Request, VectorFile

__all__ = ["VectorFile", "is_vector_file", "read_vectors"]

_READERS: dict[str, Callable[[Path, Request], VectorFile]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".fvecs": read_vecs,
    ".bvecs": read_vecs,
    ".hdf5": read_hdf5,
    ".h5": read_hdf5,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
}


def is_vector_file(path: str | PathLike[str]) -> bool:
    """Whether the name ends as one of the formats of `read_vectors`. The file is not opened."""
    return Path(path).suffix.lower() in _READERS


def read_vectors(
    path: str | PathLike[str],
    *,
    column: str | Sequence[str] | None = None,
    id_column: IdColumn = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8-sig",
) -> VectorFile:
    """Read a file by its extension. Whatever is wrong with it is a one-line ValueError.

    `column` gives names or patterns, such as "dim_*", of the columns or the array with the
    vectors, and `id_column` names the ids, or is False for none. Columns without a header are
    "0", "1" and so on. The other options are for text files, where an error asks for them.
    """
    path = Path(path)
    patterns = (column,) if isinstance(column, str) else tuple(column or ())
    request = Request(patterns, id_column, delimiter, decimal, header, encoding)
    try:
        if not is_vector_file(path):
            raise ValueError(f"The format is unknown. Use one of {', '.join(_READERS)}.")
        if path.stat().st_size == 0:
            raise ValueError("The file is empty. Save or download it again.")
        return _checked(_READERS[path.suffix.lower()](path, request))
    except OSError as error:
        raise _one_line(f"{path}: {error.strerror or error}. Check the path.") from error
    except ValueError as error:
        raise _one_line(f"{path}: {error}") from error


def _one_line(message: str) -> ValueError:
    return ValueError(" ".join(message.splitlines()))


def _checked(found: VectorFile) -> VectorFile:
    """Check shapes only: values would pull a whole memory map off the disk."""
    vectors = found.vectors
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
