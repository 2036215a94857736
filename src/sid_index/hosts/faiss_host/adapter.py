"""FAISS ⇄ plain arrays."""

from pathlib import Path
from typing import Any

import faiss
from numpy.typing import NDArray

from sid_index.hosts.adapter import Codec
from sid_index.hosts.contents import Blueprint, Contents
from sid_index.hosts.faiss_host import files
from sid_index.hosts.faiss_host.codecs import BinaryCodec, FloatCodec
from sid_index.hosts.faiss_host.reader import read_index
from sid_index.hosts.faiss_host.writer import write_index
from sid_index.hosts.mapped import MappedFile, keep


def recognises(source: Any) -> bool:
    if isinstance(source, Path):
        return files.is_index_file(source)
    return issubclass(type(source), faiss.Index | faiss.IndexBinary)


def read(source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Contents:
    if not isinstance(source, Path):
        return read_index(source, metric, vectors, keep)
    file = MappedFile(source)
    with files.faults_explained():
        return read_index(files.open_index(file), metric, vectors, file.release)


def write(contents: Contents) -> Any:
    return write_index(contents)


def codec(blueprint: Blueprint) -> Codec:
    return BinaryCodec(blueprint) if blueprint.is_binary else FloatCodec(blueprint)
