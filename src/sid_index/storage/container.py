"""The bytes of a saved index: a prefix, arrays, a JSON document and a trailer, all checksummed."""

import json
import math
import mmap
import os
import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from sid_index.hosts.adapter import require
from sid_index.kernels.memory import aligned
from sid_index.search.vectors import ROOM

VERSION = 2
MAGIC = b"\x89SID\r\n\x1a\n"  # as in PNG, a transfer that mangles binary files mangles this

_ALIGNMENT = 64
_PREFIX = struct.Struct("<8sQ48s")  # the magic, the version, zeros
_TRAILER = struct.Struct("<QQ")  # the length and the checksum of the document
_CHUNK = 1 << 19  # bytes that are still in cache when their checksum is taken
_CODES = ("b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
_DTYPES = {np.dtype(code).name: np.dtype("<" + code) for code in _CODES}

Entry = dict[str, Any]  # where an array lies, its type, shape and checksum


class _Blanked(np.ndarray):
    rows: NDArray[np.int64] = np.empty(0, np.int64)


def blanked(array: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
    """A view that a `Writer` writes with zeros in these ascending rows, without a whole copy."""
    if len(rows) == 0:
        return array
    view = array.view(_Blanked)
    view.rows = rows
    return view


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(_PREFIX.pack(MAGIC, VERSION, b""))

    def array(self, array: NDArray[Any]) -> Entry:
        offset, checksum = self._file.tell(), xxh3_64()
        plain = np.ascontiguousarray(array, _DTYPES[array.dtype.name])
        chunks = (
            _chunks_with_zeros(plain, array.rows)
            if isinstance(array, _Blanked)
            else _chunks(_bytes_of(plain))
        )
        for chunk in chain(chunks, [memoryview(bytes(-plain.nbytes % _ALIGNMENT))]):
            checksum.update(chunk)
            self._file.write(chunk)
        return {
            "offset": offset,
            "dtype": array.dtype.name,
            "shape": list(array.shape),
            "xxh3": checksum.hexdigest(),
        }

    def finish(self, document: Any) -> None:
        text = json.dumps(document, default=np.generic.item).encode()
        self._file.write(text + _TRAILER.pack(len(text), xxh3_64_intdigest(text)))


class Reader:
    """With `mapped`, arrays are views of the file, whose pages are copied only if they change."""

    def __init__(self, file: BinaryIO, mapped: bool = False) -> None:
        self._file = file
        self.version = _version_in(file.read(_PREFIX.size))
        self.document = self._read_document()
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if mapped else None

    def _read_document(self) -> Any:
        end = self._file.seek(0, os.SEEK_END) - _TRAILER.size
        require(end > _PREFIX.size, "its file ends before its contents")
        self._file.seek(end)
        length, checksum = _TRAILER.unpack(self._file.read())
        self._arrays_end = end - length
        in_place = self._arrays_end >= _PREFIX.size and self._arrays_end % _ALIGNMENT == 0
        require(in_place, "its file does not end in a table of contents")
        self._file.seek(self._arrays_end)
        text = self._file.read(length)
        require(xxh3_64_intdigest(text) == checksum, "its table of contents fails its checksum")
        return json.loads(text)

    def array(self, entry: Entry, name: str, leave_unread: bool = False) -> NDArray[Any]:
        """`leave_unread` spares a mapped array its checksum."""
        offset, dtype, shape = entry["offset"], _DTYPES[entry["dtype"]], tuple(entry["shape"])
        counts = all(type(count) is int and count >= 0 for count in (offset, *shape))
        require(counts and offset % _ALIGNMENT == 0, f"{name} has no place or no shape")
        size = math.prod(shape) * dtype.itemsize
        padded = size + -size % _ALIGNMENT
        require(offset + padded <= self._arrays_end, f"{name} lies outside its file")
        if self._map is None:
            array, checksum = self._read(offset, shape, dtype, padded - size)
        else:
            array = np.ndarray(shape, dtype, self._map, offset)
            if leave_unread:
                return array
            checksum = xxh3_64(memoryview(self._map)[offset : offset + padded])
        require(checksum.hexdigest() == entry["xxh3"], f"{name} fails its checksum")
        return array

    def _read(
        self, offset: int, shape: tuple[int, ...], dtype: Any, padding: int
    ) -> tuple[NDArray[Any], xxh3_64]:
        array, checksum = aligned(shape, dtype, ROOM * shape[0]), xxh3_64()
        self._file.seek(offset)
        for chunk in _chunks(_bytes_of(array)):
            self._file.readinto(chunk)  # type: ignore[attr-defined]
            checksum.update(chunk)
        checksum.update(self._file.read(padding))
        return array, checksum


def _version_in(prefix: bytes) -> int:
    if not prefix.startswith(MAGIC):
        raise ValueError(
            "This is not a file written by an augmented index's save, or it is truncated or "
            "damaged. For a FAISS or hnswlib file, use sid_index.augment."
        )
    require(len(prefix) == _PREFIX.size, "its file ends before its contents")
    _, version, zeros = _PREFIX.unpack(prefix)
    require(not any(zeros), "the start of its file is garbled")
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"The file has format version {version}, but this release reads 1 to {VERSION}. "
            "Upgrade sid-index; if that does not help, the file is damaged."
        )
    return int(version)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _chunks(data: memoryview) -> Iterator[memoryview]:
    return (data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK))


def _chunks_with_zeros(array: NDArray[Any], rows: NDArray[np.int64]) -> Iterator[memoryview]:
    step = _CHUNK // array.strides[0] + 1
    for start in range(0, len(array), step):
        chunk, (first, last) = (
            array[start : start + step].copy(),
            rows.searchsorted([start, start + step]),
        )
        chunk[rows[first:last] - start] = 0
        yield _bytes_of(chunk)
