"""Filling the shards: from vectors, which actors sort into regions, or from users' index files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from sid_index.checks import check_finite, check_size
from sid_index.composite.router import Router, as_points
from sid_index.core.fitting import fit, norms_of
from sid_index.core.state import HIDDEN, LIVE, Settings
from sid_index.hosts.contents import Blueprint, Labels
from sid_index.hosts.ids import as_labels
from sid_index.hosts.making import make_host
from sid_index.hosts.reading import codec_for, read_host
from sid_index.index.base import checked_sample
from sid_index.progress import stage
from sid_index.search.vectors import Floats, Vectors
from sid_index.sharding import regions
from sid_index.sharding.fleet import Fleet, answer_of
from sid_index.sharding.layout import ShardMap
from sid_index.sharding.sources import Piece
from sid_index.sharding.store import Store


@dataclass(frozen=True)
class _Part:
    """A piece, and its place among all the rows."""

    piece: Piece
    first: int
    count: int
    ids: Labels | None

    def read(self, blueprint: Blueprint) -> tuple[Floats, Labels]:
        rows, ids = self.piece.read()
        check_finite(rows, "the vectors", self.first)
        ids = self.ids if ids is None else as_labels(ids, self.count)
        labels = np.arange(self.first, self.first + self.count) if ids is None else ids
        return codec_for(blueprint).to_stored(rows), labels


def from_vectors(
    fleet: Fleet, pieces: list[Piece], ids: Any, settings: Settings, queries: Any
) -> ShardMap:
    parts, dim = _parts_of(fleet, pieces, ids)
    empty = make_host(np.empty((0, dim), np.float32), "IDMap2,Flat", settings.metric)
    blueprint = read_host(empty).blueprint
    _check_queries(blueprint, queries)
    with stage("Drawing the regions"):
        router, largest_id = _router_for(fleet, parts, blueprint, settings)
    with stage("Building the shards"):
        sorted_parts = [
            fleet.start(turn, _sort, part, blueprint, router, results=len(fleet) + 1)
            for turn, part in enumerate(parts)
        ]
        sizes = sum(answer_of(each[-1], turn) for turn, each in enumerate(sorted_parts))
        calls = {
            shard: ([each[shard] for each in sorted_parts], (size, dim), settings, blueprint)
            for shard, size in enumerate(np.asarray(sizes).tolist())
        }
        fleet.fill(_build, calls)
    return ShardMap(settings, blueprint, router, largest_id + 1, np.zeros(len(fleet), np.int64))


def from_files(
    fleet: Fleet, paths: list[Path], metric: str | None, settings: Settings, queries: Any
) -> ShardMap:
    """Where ids are row numbers, each file's count on from the last, as in faiss.IndexShards."""
    blueprints, counts = zip(*fleet.spread(_describe, [(p, metric) for p in paths]), strict=True)
    for path, blueprint in zip(paths, blueprints, strict=True):
        _check_alike(blueprints[0], blueprint, path)
    _check_queries(blueprints[0], queries)
    settings = replace(settings, metric=blueprints[0].metric)
    offsets = np.cumsum([0, *counts[:-1]]) * blueprints[0].renumbers
    with stage("Building the shards"):
        calls = {
            shard: (path, metric, offsets[shard], settings) for shard, path in enumerate(paths)
        }
        largest_id = max(fleet.fill(_adopt, calls))
    return ShardMap(settings, blueprints[0], None, largest_id + 1, np.zeros(len(fleet), np.int64))


def check_shapes(shapes: list[tuple[int, ...]], shards: int) -> int:
    """The dimension of pieces that can fill so many shards."""
    total, dims = sum(count for count, _ in shapes), sorted({dim for count, dim in shapes if count})
    if total < shards:
        raise ValueError(
            f"{total} vectors cannot fill {shards} shards. Give more, or fewer shards."
        )
    if len(dims) > 1:
        raise ValueError(f"The vectors must all have one dimension, but have {dims}.")
    check_size(total // shards, dims[0])
    return dims[0]


def _parts_of(fleet: Fleet, pieces: list[Piece], ids: Any) -> tuple[list[_Part], int]:
    shapes = fleet.spread(_shape_of, [(piece,) for piece in pieces])
    counts, dim = [count for count, _ in shapes], check_shapes(shapes, len(fleet))
    labels = None if ids is None else as_labels(ids, sum(counts))
    firsts = np.cumsum([0, *counts[:-1]]).tolist()
    return [
        _Part(piece, first, count, None if labels is None else labels[first : first + count])
        for piece, first, count in zip(pieces, firsts, counts, strict=True)
        if count
    ], dim


def _router_for(
    fleet: Fleet, parts: list[_Part], blueprint: Blueprint, settings: Settings
) -> tuple[Router, int]:
    """From one pass, which also checks every row and finds the largest id."""
    rng, counts = np.random.default_rng(settings.seed), np.array([part.count for part in parts])
    shares = np.ceil(counts / counts.sum() * regions.sample_size(len(fleet), blueprint.dim))
    calls = [
        (part, blueprint, min(int(share), part.count), own_rng)
        for part, share, own_rng in zip(parts, shares, rng.spawn(len(parts)), strict=True)
    ]
    samples, norms, largest_ids = zip(*fleet.spread(_survey, calls), strict=True)
    radius = max(norms) if settings.by_product else None
    sample = as_points(np.concatenate(samples), radius)
    centres, owners = regions.draw_regions(sample, len(fleet), settings.seed)
    return Router.of(centres, owners, len(fleet), radius), max(largest_ids)


def _check_queries(blueprint: Blueprint, queries: Any) -> None:
    """Before the long wait."""
    if queries is not None:
        checked_sample(codec_for(blueprint), queries)


def _check_alike(first: Blueprint, other: Blueprint, path: Path) -> None:
    if other.is_binary:
        raise ValueError(f"{path} is a binary index, which cannot be a shard. Use augment on it.")
    for name in ("dim", "metric", "renumbers"):
        if getattr(other, name) != getattr(first, name):
            what = {"dim": "dimension", "renumbers": "kind of ids"}.get(name, name)
            raise ValueError(
                f"{path} differs from the first shard in its {what}. Rebuild it alike."
            )
    probes = np.random.default_rng(0).standard_normal((4, first.dim))
    ours, theirs = (codec_for(blueprint).to_stored(probes) for blueprint in (first, other))
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=1e-5):
        raise ValueError(
            f"{path} transforms vectors unlike the first shard, so their distances cannot be "
            "compared. Fill all shards from one trained index, or pass the vectors."
        )


def _shape_of(piece: Piece) -> tuple[int, ...]:
    return piece.read()[0].shape


def _survey(part: _Part, blueprint: Blueprint, count: int, rng: np.random.Generator) -> Any:
    rows, labels = part.read(blueprint)
    sample = rows[rng.choice(len(rows), count, replace=False)]
    return sample, float(norms_of(Vectors(rows)).max()), int(labels.max())


def _sort(part: _Part, blueprint: Blueprint, router: Router) -> list[Any]:
    """The rows and labels for each shard, and lastly how many each gets."""
    rows, labels = part.read(blueprint)
    distances = router.from_rows(rows)
    owners = distances.argmin(axis=1)
    members = [np.flatnonzero(owners == shard) for shard in range(distances.shape[1])]
    return [*((rows[each], labels[each]) for each in members), np.array([*map(len, members)])]


def _build(
    store: Store, shares: list[Any], shape: Any, settings: Settings, blueprint: Blueprint
) -> None:
    labels: list[NDArray[Any]] = []

    def rows_of(share: Any) -> Floats:
        rows, own_labels = ray.get(share)
        labels.append(own_labels.copy())  # a view would pin its rows in the object store
        return rows

    vectors = Vectors.from_blocks(map(rows_of, shares), *shape)
    status = np.full(len(vectors), LIVE, np.uint8)
    store.create(fit(settings, vectors, np.concatenate(labels), status), blueprint)


def _describe(path: Path, metric: str | None) -> tuple[Blueprint, int]:
    contents = read_host(path, metric=metric)
    return contents.blueprint.without_graph(), len(contents.labels)


def _adopt(store: Store, path: Path, metric: str | None, offset: int, settings: Settings) -> int:
    contents = read_host(path, metric=metric)
    labels, status = contents.labels + offset, np.full(len(contents.labels), LIVE, np.uint8)
    if contents.live is not None:
        status[~contents.live] = HIDDEN
    state = fit(settings, contents.vectors, labels, status, contents.links)
    store.create(state, contents.blueprint.without_graph())
    return int(labels.max(initial=-1))
