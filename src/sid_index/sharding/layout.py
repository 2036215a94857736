"""What the driver knows of a sharded index, and the folder that a saved one is."""

import re
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.table import Attributes
from sid_index.checks import MAX_SHARDS
from sid_index.composite.router import Router
from sid_index.composite.routes import Routes
from sid_index.composite.searcher import Calibration
from sid_index.core.state import Settings
from sid_index.hosts.adapter import require
from sid_index.hosts.contents import Blueprint
from sid_index.sharding.files import read_record, write_record
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.store import Store
from sid_index.storage.atomic import copy_access
from sid_index.storage.records import declare
from sid_index.storage.schema.attributes import check_attributes
from sid_index.storage.schema.state import check_settings

_MANIFEST = "manifest"
_GENERATION = re.compile(r"shards-[0-9a-f]{16}")


@dataclass(frozen=True, eq=False)
class ShardMap:
    settings: Settings
    blueprint: Blueprint  # says how users' vectors become stored rows
    router: Router | None  # None if the shards are not regions, so that all are visited
    next_id: int
    allowances: NDArray[np.int64]  # the rows that may change in each shard before recalibration
    longest: float = 0.0  # the largest norm that was added, which matters to inner products
    schema: Attributes = field(default_factory=Attributes)  # every attribute, without any rows


@dataclass(frozen=True)
class _Manifest:
    layout: ShardMap
    generation: str  # the folder that holds the shards
    calibration: Calibration | None = None  # format version 1's knew no unusual queries


declare(_Manifest, layout="layout", generation="generation", calibration="calibration")
declare(
    ShardMap,
    settings="settings",
    blueprint="blueprint",
    router="router",
    next_id="next_id",
    allowances="allowances",
    longest="longest",
    schema="schema",
)
declare(Router, centres="centres", starts="starts", radius="radius")
declare(Routes, ks="ks", recalls="recalls", cells="cells", usual="usual")
declare(Calibration, cuts="cuts", routes="routes", levels="levels")


def save(folder: Path, fleet: Fleet, layout: ShardMap, calibration: Calibration) -> None:
    """The manifest is replaced last and in one step, so that an earlier save survives a failure."""
    earlier = _earlier_generations(folder)
    shards = folder / f"shards-{secrets.token_hex(8)}"
    shards.mkdir()
    try:
        fleet.ask(Store.export, {shard: (shards / str(shard),) for shard in range(len(fleet))})
        _keep_access(folder, shards)
    except BaseException:
        shutil.rmtree(shards, ignore_errors=True)
        raise
    write_record(folder / _MANIFEST, _Manifest(layout, shards.name, calibration))
    for generation in earlier:
        shutil.rmtree(generation)


def read(folder: Path) -> tuple[ShardMap, Calibration | None, Path]:
    """The layout of a saved index, and the folder of its shards."""
    if not (folder / _MANIFEST).is_file():
        raise ValueError("This folder holds no sharded index. Give the path that save was given.")
    manifest = read_record(folder / _MANIFEST, _Manifest, _migrate)
    require(_GENERATION.fullmatch(manifest.generation), "its manifest names no shards")
    _validate(manifest.layout, manifest.calibration)
    return manifest.layout, manifest.calibration, folder / manifest.generation


def _migrate(document: dict[str, Any], version: int) -> None:
    if version == 1:
        del document["layout"]["cuts"], document["layout"]["routes"]
        document["layout"]["settings"]["adapt"] = True  # it was no choice of the user's


def _keep_access(folder: Path, shards: Path) -> None:
    """Whoever could read the earlier save can read this one, though another user wrote it."""
    if (folder / _MANIFEST).is_file():
        for path in [shards, *shards.rglob("*")]:
            copy_access(folder if path.is_dir() else folder / _MANIFEST, path)


def _earlier_generations(folder: Path) -> list[Path]:
    if folder.is_file():
        raise FileExistsError(f"{folder} is a file, but shards need a folder. Give another name.")
    folder.mkdir(exist_ok=True)
    generations = [path for path in folder.iterdir() if _GENERATION.fullmatch(path.name)]
    if not generations and any(folder.iterdir()):
        raise FileExistsError(f"{folder} holds other files. Give a new or empty folder.")
    return generations


def _validate(layout: ShardMap, calibration: Calibration | None) -> None:
    router, shards = layout.router, len(layout.allowances)
    check_settings(layout.settings)
    check_attributes(layout.schema, 0)
    require(1 <= shards <= MAX_SHARDS, "its settings are out of range")
    require(router is None or router.starts.shape == (shards + 1,), "its router has other shards")
    if calibration is not None:
        require(calibration.routes.is_valid(), "its routes are no table")
        require(len(calibration.cuts) < layout.settings.partitions, "it has other partitions")
