"""What a path's name says: its format, its compression, and a folder's parts."""

import re
from pathlib import Path
from typing import Any

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
PARQUET, ARROW = (".parquet", ".pq"), (".arrow", ".feather", ".ipc")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def format_of(path: Path) -> str:
    """The extension, past that of a compression."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def decompressed(path: Path) -> Any:
    """A stream of the file's bytes."""
    import pyarrow as pa

    return pa.input_stream(pa.OSFile(str(path)), COMPRESSIONS.get(path.suffix.lower()))


def parts_of(folder: Path) -> list[Path]:
    """A folder's files in the order of their numbers. Scratch names start with _ or a dot."""
    found = [path for path in folder.rglob("*") if path.suffix.lower() in PARQUET + ARROW]
    named = {path.relative_to(folder).as_posix(): path for path in found if path.is_file()}
    names = [name for name in named if not re.search(r"(^|/)[_.]", name)]
    names.sort(key=lambda name: re.sub(r"[0-9]+", lambda run: run[0].zfill(20), name))
    return [named[name] for name in names]
