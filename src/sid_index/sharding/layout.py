"""What the driver knows of a sharded index, and the folder that a saved one is."""

import re
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_SHARDS, METRICS
from sid_index.core.state import Settings
from sid_index.hosts.adapter import require
from sid_index.hosts.contents import Blueprint
from sid_index.search.vectors import Floats
from sid_index.sharding.files import read_record, write_record
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.router import Router
from sid_index.sharding.routes import Routes
from sid_index.sharding.searching import Route
from sid_index.sharding.store import Store
from sid_index.storage.records import declare

_MANIFEST = "manifest"
_GENERATION = re.compile(r"shards-[0-9a-f]{16}")


@dataclass(frozen=True, eq=False)
class ShardMap:
    settings: Settings
    blueprint: Blueprint  # says how users' vectors become stored rows
    router: Router | None  # None if the shards are not regions, so that all are visited
    next_id: int
    allowances: NDArray[np.int64]  # the rows that may change in each shard before recalibration
    cuts: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    routes: Routes = field(default_factory=Routes.exact)


@dataclass(frozen=True)
class _Manifest:
    layout: ShardMap
    generation: str  # the folder that holds the shards


declare(_Manifest, layout="layout", generation="generation")
declare(
    ShardMap,
    settings="settings",
    blueprint="blueprint",
    router="router",
    next_id="next_id",
    allowances="allowances",
    cuts="cuts",
    routes="routes",
)
declare(Router, centres="centres", starts="starts", radius="radius")
declare(Routes, ks="ks", recalls="recalls", cells="cells")


def save(folder: Path, fleet: Fleet, layout: ShardMap) -> None:
    """The manifest is replaced last and in one step, so that an earlier save survives a failure."""
    earlier = _earlier_generations(folder)
    shards = folder / f"shards-{secrets.token_hex(8)}"
    shards.mkdir()
    try:
        fleet.ask(Store.export, {shard: (shards / str(shard),) for shard in range(len(fleet))})
    except BaseException:
        shutil.rmtree(shards, ignore_errors=True)
        raise
    write_record(folder / _MANIFEST, _Manifest(layout, shards.name))
    for generation in earlier:
        shutil.rmtree(generation)


def read(folder: Path) -> tuple[ShardMap, Path]:
    """The layout of a saved index, and the folder of its shards."""
    if not (folder / _MANIFEST).is_file():
        raise ValueError("This folder holds no sharded index. Give the path that save was given.")
    manifest = read_record(folder / _MANIFEST, _Manifest)
    require(_GENERATION.fullmatch(manifest.generation), "its manifest names no shards")
    _validate(manifest.layout)
    return manifest.layout, folder / manifest.generation


def _earlier_generations(folder: Path) -> list[Path]:
    if folder.is_file():
        raise FileExistsError(f"{folder} is a file, but shards need a folder. Give another name.")
    folder.mkdir(exist_ok=True)
    generations = [path for path in folder.iterdir() if _GENERATION.fullmatch(path.name)]
    if not generations and any(folder.iterdir()):
        raise FileExistsError(f"{folder} holds other files. Give a new or empty folder.")
    return generations


def _validate(layout: ShardMap) -> None:
    routes, router, shards = layout.routes, layout.router, len(layout.allowances)
    sane = layout.settings.metric in METRICS and 0 < layout.settings.recall <= 1
    require(sane and 1 <= shards <= MAX_SHARDS, "its settings are out of range")
    shape = routes.ks.size, routes.recalls.size, len(Route())
    require(routes.cells.shape == shape, "its routes are no table")
    require(router is None or router.starts.shape == (shards + 1,), "its router has other shards")
