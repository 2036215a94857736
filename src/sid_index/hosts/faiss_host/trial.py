"""Run as a script: reads a FAISS file in a process whose memory is limited, and says if it fails.

A damaged count can make FAISS fill all memory, or crash. Its own limits hold for a whole process,
so they cannot be lowered in the user's, where another thread may be reading a larger index.
"""

import mmap
import sys
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

REFUSED = 3  # the exit status; the reason goes to standard output
SKIP_SEARCH_TABLES = faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE | faiss.IO_FLAG_PQ_SKIP_SDC_TABLE
_UNSTORED_BYTES = 2 << 30  # millions of empty lists take memory, but no room in a file


def read_file(path: Path, data: NDArray[np.uint8]) -> Any:
    """The index in a file, whose bytes are `data`. Its large arrays may be views of them."""
    read = faiss.read_index_binary if data[:2].tobytes() == b"IB" else faiss.read_index
    flags = SKIP_SEARCH_TABLES | faiss.IO_FLAG_READ_ONLY
    try:
        return read_in_place(read, data, flags)
    except RuntimeError as error:
        if "OnDiskInvertedLists" not in str(error):
            raise
    # A folder that is moved takes the file of the lists along, but not the name that is stored.
    return read(str(path), flags | faiss.IO_FLAG_ONDISK_SAME_DIR)


def read_in_place(read: Any, data: NDArray[np.uint8], flags: int) -> Any:
    if not hasattr(faiss, "ZeroCopyIOReader"):  # before FAISS 1.11
        rest = data

        def take(count: int) -> bytes:
            nonlocal rest
            taken, rest = rest[:count], rest[count:]
            return taken.tobytes()

        return read(faiss.PyCallbackIOReader(take), flags)
    reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(data), len(data))
    index = read(reader, flags)
    if reader.rp_ > len(data):
        raise RuntimeError("it ends in the middle of an array")
    return index


def _limit_memory(size: int) -> None:
    if hasattr(faiss, "set_deserialization_vector_byte_limit"):
        faiss.set_deserialization_vector_byte_limit(size)
        faiss.set_deserialization_loop_limit(size // 64)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (2 * size, 2 * size))


def main(path: Path) -> None:
    with path.open("rb") as file:
        data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    _limit_memory(len(data) + _UNSTORED_BYTES)
    try:
        read_file(path, data)
    except (RuntimeError, MemoryError, UnicodeDecodeError) as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(REFUSED)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
