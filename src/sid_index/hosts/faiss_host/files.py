"""Opening a FAISS file so that its rows stay on disk until they are read."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import faiss

from sid_index.hosts.adapter import damaged, require
from sid_index.hosts.faiss_host.empty import SKIP_SEARCH_TABLES
from sid_index.hosts.faiss_host.parts import reason_of
from sid_index.hosts.mapped import MappedFile, first_bytes

_LEAST_LIMIT = 1 << 26  # bytes; a small file may still need tables that it does not store
_limits_lock = threading.Lock()


def is_index_file(path: Path) -> bool:
    """FAISS starts with four letters for the class, then the dimension, which is no text."""
    return re.fullmatch(rb"I\w{3}...\0", first_bytes(path, 8), re.DOTALL) is not None


def open_index(file: MappedFile) -> Any:
    """An index whose large arrays are views of the file, which must outlive it."""
    reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(file.data), len(file.data))
    read = faiss.read_index_binary if file.data[:2].tobytes() == b"IB" else faiss.read_index
    with _allocations_limited(max(2 * len(file.data), _LEAST_LIMIT)):
        index = read(reader, SKIP_SEARCH_TABLES | faiss.IO_FLAG_READ_ONLY)
    require(reader.rp_ <= len(file.data), "it ends in the middle of an array")
    file.release(file.data)
    return index


@contextmanager
def faults_explained() -> Iterator[None]:
    """FAISS finds some damage as it reads a file, and some only when the parts are used."""
    try:
        yield
    except (RuntimeError, UnicodeDecodeError) as error:
        raise damaged(f"FAISS {faiss.__version__} cannot read it ({reason_of(error)})") from error


@contextmanager
def _allocations_limited(size: int) -> Iterator[None]:
    """Keep a damaged count from making FAISS allocate far more than the file could fill."""
    with _limits_lock:
        before = faiss.get_deserialization_vector_byte_limit()
        loops_before = faiss.get_deserialization_loop_limit()
        faiss.set_deserialization_vector_byte_limit(min(size, before))
        faiss.set_deserialization_loop_limit(loops_before or size // 32)
        try:
            yield
        finally:
            faiss.set_deserialization_vector_byte_limit(before)
            faiss.set_deserialization_loop_limit(loops_before)
