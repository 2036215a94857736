"""The same index, spread over Ray actors."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sid_index.api.augment import checked_options
from sid_index.checks import MAX_SHARDS, as_count, as_metric
from sid_index.core.state import Settings
from sid_index.hosts.ids import as_labels
from sid_index.progress import showing_progress
from sid_index.sharding import building, cluster, layout, sources
from sid_index.sharding.deployment import deployed
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.index import ShardedIndex
from sid_index.sharding.store import Store
from sid_index.storage.atomic import AnyPath

_DEFAULT_SHARDS = 2

Filler = Callable[[Fleet, Settings, Any], layout.ShardMap]  # the last is the sample of queries


def shard(
    vectors: Any,
    shards: int | None = None,
    *,
    metric: str | None = None,
    ids: Any = None,
    column: str | None = None,
    recall: float = 0.95,
    queries: Any = None,
    partitions: int = 5,
    adapt: bool = True,
    folder: AnyPath | None = None,
    actor_options: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ShardedIndex:
    """An index with one Ray actor for each shard, which holds `recall` in every partition.

    vectors: an array, a memory map, .npy files or a Ray Dataset, to be split into `shards` regions
        (by default 2). Or FAISS or hnswlib index files, each of which becomes a shard.
    metric: "l2" (the default), "ip" or "cosine". Of index files, only hnswlib's need it.
    ids: one whole number for each vector, or the name of a Dataset's column of them.
    column: the Dataset's column of vectors, if it has others.
    queries: a sample of real queries to calibrate on.
    adapt: whether a sample of real queries is checked against exact search, and sets the effort.
    folder: where the shards keep their working files. On a cluster, all machines must share it.
    actor_options: Ray's options for each actor. `num_cpus` also sets its threads.
    """
    options = checked_options(recall, partitions, "structural", adapt, seed)
    settings = Settings(as_metric("l2" if metric is None else metric), *options)
    count = None if shards is None else as_count(shards, "shards", most=MAX_SHARDS)
    if (column is not None or isinstance(ids, str)) and not sources.is_dataset(vectors):
        raise TypeError(
            "Only a Ray Dataset has named columns. Leave column= out; give ids as numbers."
        )
    paths = sources.paths_in(vectors)
    if any(not sources.is_numpy_file(path) for path in paths):
        count, fill = _from_files(paths, count, metric, ids)
    else:
        count = count or _DEFAULT_SHARDS
        fill = _from_vectors(vectors, count, ids, column)
    with ExitStack() as resources, showing_progress(progress):
        resources.enter_context(cluster.connected())
        home = None if folder is None else Path(folder)
        fleet = resources.enter_context(deployed(count, home, actor_options or {}))
        index = ShardedIndex(fleet, fill(fleet, settings, queries), None, held := ExitStack())
        if queries is not None:
            index.calibrate(queries)
        held.enter_context(resources.pop_all())
    return index


def load_sharded(path: Path, mmap: bool, verify: bool) -> ShardedIndex:
    try:
        plan, calibration, saved = layout.read(path.resolve())
        count = len(plan.allowances)
        with ExitStack() as resources:
            resources.enter_context(cluster.connected())
            # Where a cluster can read the saved index, it shares the folder.
            home = None if cluster.is_one_machine() else path.resolve().parent
            fleet = resources.enter_context(deployed(count, home, {}, mmap))
            fleet.fill(Store.restore, {each: (saved / str(each), verify) for each in range(count)})
            index = ShardedIndex(fleet, plan, calibration, held := ExitStack())
            held.enter_context(resources.pop_all())
            return index
    except ValueError as error:
        raise ValueError(f"Cannot load {path}. {error}") from error


def _from_files(
    paths: list[Path], shards: int | None, metric: str | None, ids: Any
) -> tuple[int, Filler]:
    if ids is not None or shards not in (None, len(paths)):
        raise ValueError(
            "Each index file becomes one shard, with the ids that it holds. Leave shards= and "
            "ids= out, or pass vectors, as an array or as .npy files."
        )
    count = as_count(len(paths), "The number of index files", most=MAX_SHARDS)
    return count, lambda fleet, *rest: building.from_files(fleet, paths, metric, *rest)


def _from_vectors(vectors: Any, shards: int, ids: Any, column: str | None) -> Filler:
    """What can be checked without Ray is checked at once."""
    if sources.is_dataset(vectors):
        id_column, ids = (ids, None) if isinstance(ids, str) else (None, ids)
        pieces = sources.pieces_of_dataset(vectors, column, id_column)
        return lambda fleet, *rest: building.from_vectors(fleet, pieces, ids, *rest)
    arrays = sources.arrays_in(vectors)
    building.check_shapes([array.shape for array in arrays], shards)
    ids = None if ids is None else as_labels(ids, sum(map(len, arrays)))
    return lambda fleet, *rest: building.from_vectors(
        fleet, sources.pieces_of_arrays(arrays), ids, *rest
    )
