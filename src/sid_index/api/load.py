"""Loading a saved index."""

from pathlib import Path
from typing import Any

from sid_index.engines import saving
from sid_index.index.dialects import index_of
from sid_index.storage.atomic import AnyPath


def load(path: AnyPath, *, mmap: bool = False, verify: bool = False) -> Any:
    """The index that `index.save` wrote. Nothing is recalibrated, and no code in the file is run.

    mmap: leave the file on disk, and share its pages with other processes that map it.
    verify: check the exact vectors of a mapped file too. All else is always checked.
    """
    if Path(path).is_dir():
        from sid_index.api.shard import load_sharded

        return load_sharded(Path(path), bool(mmap), bool(verify))
    with Path(path).open("rb") as file:
        try:
            return index_of(*saving.read(file, bool(mmap), bool(verify)))
        except ValueError as error:
            raise ValueError(f"Cannot load {path}. {error}") from error
