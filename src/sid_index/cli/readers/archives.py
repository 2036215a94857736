"""Files of named arrays: .npz, safetensors, and HDF5 as ann-benchmarks writes it."""

import struct
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from sid_index.cli.readers.arrays import is_matrix, npy_header, pickled
from sid_index.cli.readers.attributes import attributes_from
from sid_index.cli.readers.columns import choose_ids, choose_one, is_attribute, is_id_name, matching
from sid_index.cli.readers.ids import ids_from_array
from sid_index.cli.readers.records import Request, VectorFile, decoding, import_extra, quoted

_QUERY_NAMES = ("test", "queries", "query", "xq")
_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "ip"}
_ZIP_LENGTHS = struct.Struct("<26xHH")  # of the name and extra field that precede a member


def read_npz(path: Path, request: Request) -> VectorFile:
    with decoding(".npz"):
        archive = ZipFile(path)
    with archive:
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        headers = {name: _member_header(archive, member) for name, member in members.items()}

        def load(name: str) -> NDArray[Any]:
            if headers[name][2].hasobject:
                raise pickled(f"The array {quoted(name)}")
            with decoding(".npz"):
                return _load_member(path, archive, members[name])

        pickles = [name for name, header in headers.items() if header[2].hasobject]
        shapes = {name: header[0] for name, header in headers.items()}
        return _assemble(shapes, load, request, unreadable=pickles)


def _member_header(archive: ZipFile, member: ZipInfo) -> tuple[Any, ...]:
    with decoding(".npz"), archive.open(member) as stream:
        return npy_header(stream)


def _load_member(path: Path, archive: ZipFile, member: ZipInfo) -> NDArray[Any]:
    """NumPy never maps a member, though an uncompressed one is a plain .npy within the zip."""
    if member.compress_type != ZIP_STORED:
        with archive.open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    with path.open("rb") as raw:
        raw.seek(member.header_offset)
        start = raw.seek(sum(_ZIP_LENGTHS.unpack(raw.read(_ZIP_LENGTHS.size))), 1)
        shape, fortran, dtype = npy_header(raw)
        offset = raw.tell()
    array = np.memmap(path, dtype, "r", offset, shape, "F" if fortran else "C")
    if offset + array.nbytes != start + member.file_size:
        raise ValueError(f"{member.filename} is not the size that its header gives")
    return array


def read_safetensors(path: Path, request: Request) -> VectorFile:
    safetensors = import_extra("safetensors", "safetensors")
    bfloat16 = import_extra("ml_dtypes", "safetensors").bfloat16  # which NumPy alone lacks
    with decoding("safetensors"):
        file = safetensors.safe_open(path, "numpy")
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}

    def load(name: str) -> NDArray[Any]:
        with decoding("safetensors"):
            array = file.get_tensor(name)
        return array.astype(np.float32) if array.dtype == bfloat16 else array

    with file:
        return _assemble(shapes, load, request)


def read_hdf5(path: Path, request: Request) -> VectorFile:
    h5py = import_extra("h5py", "hdf5")
    with decoding("HDF5"):
        file = h5py.File(path, "r")
    with file:
        names: list[str] = []
        with decoding("HDF5"):
            file.visit(names.append)  # follows no link to another file
            shapes = {n: file[n].shape or () for n in names if isinstance(file[n], h5py.Dataset)}
            metric, kind = (_attribute(file, name) for name in ("distance", "type"))
        if kind == "sparse":
            raise ValueError("It holds sparse sets, which are not supported. Use dense vectors.")
        found = _assemble(shapes, lambda name: _load_dataset(path, file[name]), request)
    return replace(found, metric=metric and _METRICS.get(metric, metric))


def _attribute(file: Any, name: str) -> str | None:
    value = file.attrs.get(name)
    value = value.decode() if isinstance(value, bytes) else value
    return value.lower() if isinstance(value, str) else None


def _load_dataset(path: Path, dataset: Any) -> NDArray[Any]:
    if dataset.external or dataset.is_virtual:
        raise ValueError(
            f"{quoted(dataset.name)} takes its data from other files, which are not opened. "
            "Save the array in the file itself."
        )
    with decoding("HDF5"):
        contiguous = dataset.size and dataset.id.get_storage_size() == dataset.nbytes
        offset = dataset.id.get_offset() if contiguous else None
        if offset is None or dataset.dtype.kind not in "fiu":
            return np.asarray(dataset[()])
        return np.memmap(path, dataset.dtype, "r", offset, dataset.shape)


def _assemble(
    shapes: Mapping[str, tuple[int, ...]],
    load: Callable[[str], NDArray[Any]],
    request: Request,
    unreadable: Collection[str] = (),
) -> VectorFile:
    names = list(shapes)
    matrices = [name for name in names if is_matrix(shapes[name]) and not is_id_name(name)]
    name = choose_one(matching(names, request.patterns) or matrices, names)
    queries = next((n for n in _QUERY_NAMES if n in matrices and n != name), None)
    aligned = [n for n in names if shapes[n] == shapes[name][:1] or n in ("id", "ids")]
    ids = choose_ids(names if request.id_column else aligned, request.id_column)
    if name in _QUERY_NAMES and len(matrices) > 1 and request.id_column is None:
        ids = None  # they belong to the stored vectors
    others = [n for n in aligned if shapes[n] == shapes[name][:1] and n not in unreadable]
    cells = {n: _cells(load(n)) for n in others if n != name and is_attribute(n, ids, request)}
    return VectorFile(
        load(name),
        ids=None if ids is None else ids_from_array(np.asarray(load(ids)), ids),
        queries=None if queries is None else load(queries),
        ignored=tuple(n for n in names if n not in (name, ids, queries)),
        attributes=attributes_from(cells, shapes[name][0]) if cells else {},
    )


def _cells(array: NDArray[Any]) -> list[Any]:
    cells = (array.astype(str) if array.dtype.kind == "M" else array).tolist()
    return [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells]
