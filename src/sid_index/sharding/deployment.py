"""Everything that a sharded index holds open: Ray, a working folder and the actors."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sid_index.sharding import cluster
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.store import Store


@contextmanager
def deployed(
    shards: int, folder: Path | None, options: Mapping[str, Any], mmap: bool = False
) -> Iterator[Fleet]:
    """Empty shards on a Ray that is connected. Their files go to a new folder inside `folder`."""
    threads = max(int(options.get("num_cpus") or cluster.cores() // shards), 1)
    with (
        TemporaryDirectory(prefix="sid-index-", dir=folder, ignore_cleanup_errors=True) as own,
        closing(Fleet(Path(own).resolve(), shards, threads, options, mmap)) as fleet,
    ):
        fleet.ask_all(Store.check_folder)
        yield fleet
