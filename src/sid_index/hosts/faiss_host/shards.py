"""The adapter for FAISS's IndexShards: several indexes that answer as one, perhaps under an ID map.

Its blueprint holds those of the shards, with each shard's number before the names of its arrays.
"""

from dataclasses import fields, replace
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts import originals
from sid_index.hosts.adapter import Codec, build_advice
from sid_index.hosts.contents import Arrays, Blueprint, Contents, Labels
from sid_index.hosts.faiss_host import adapter as faiss_adapter
from sid_index.hosts.faiss_host.buffers import view
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.parts import downcast, name_of, take_apart
from sid_index.hosts.faiss_host.reader import labels_of
from sid_index.hosts.faiss_host.steered_shards import MakeShard, SteeredShards
from sid_index.hosts.faiss_host.tuning import TUNING
from sid_index.hosts.faiss_host.writer import put_ids
from sid_index.hosts.mapped import keep
from sid_index.hosts.steered import SteeredHost, Steering
from sid_index.search.vectors import Rows, Vectors

_SHARDS = ("IndexShards", "IndexBinaryShards")
_PLAIN_FIELDS = [each.name for each in fields(Blueprint) if each.name not in ("arrays", "graph")]


def recognises(source: Any) -> bool:
    return issubclass(type(source), faiss.Index | faiss.IndexBinary) and _find(source) is not None


@fork_safe
def read(source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Contents:
    hosts, labels, homes, given = _opened(source, vectors)
    shards = [faiss_adapter.read(host, metric, own) for host, own in zip(hosts, given, strict=True)]
    blueprint = _blueprint(downcast(source), [shard.blueprint for shard in shards], homes)
    if vectors is None:
        order = np.argsort(np.argsort(homes, kind="stable"))
        held = _joined(shards, order, blueprint.settings["alike"])
    else:
        held = originals.adopted(vectors, codec(blueprint).to_stored)
    return Contents(held, blueprint.metric, labels, None, None, blueprint)


def write(contents: Contents) -> Any:
    """Rows go back to their own shards, or after a change are shared out evenly."""
    blueprint, count = contents.blueprint, len(contents.labels)
    even = np.arange(count) * len(blueprint.settings["shards"]) // max(count, 1)

    def shard(_: int, own: Blueprint, rows: Rows, labels: Labels) -> Any:
        vectors = contents.vectors.subset(rows)
        return faiss_adapter.write(Contents(vectors, own.metric, labels, None, None, own))

    return _assembled(blueprint, contents.labels, blueprint.graph.get("homes", even), shard)


def prefers_steering(source: Any, has_originals: bool, graph_bytes: float) -> bool:
    hosts = _hosts_in(_find(source))
    return any(faiss_adapter.prefers_steering(host, has_originals, graph_bytes) for host in hosts)


def steer(source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Steering:
    hosts, labels, homes, given = _opened(source, vectors)
    shards = [
        faiss_adapter.steer(host, metric, own) for host, own in zip(hosts, given, strict=True)
    ]
    blueprints = [shard.blueprint.with_settings(holds_codes=False) for shard in shards]
    blueprint = _blueprint(downcast(source), blueprints, homes).without_graph()
    order, stages = np.argsort(homes, kind="stable"), [shard.originals for shard in shards]
    if vectors is not None and (np.diff(homes) >= 0).all():
        held: Vectors | None = originals.adopted(vectors, codec(blueprint).to_stored)
    elif all(stage is None for stage in stages):
        held = None
    elif any(stage is None for stage in stages):
        raise ValueError("Only some shards have a refine stage. Pass vectors=, or engine='graph'.")
    else:
        blocks = (block for stage in stages if stage is not None for block in stage.blocks())
        held = Vectors.from_blocks(
            blocks, len(labels), next(s.dim for s in stages if s is not None)
        )
    host = SteeredShards([shard.host for shard in shards], _assembled)
    return Steering(host, blueprint.metric, labels[order], None, held, blueprint)


def restore(
    blueprint: Blueprint, arrays: Arrays, vectors: Vectors | None, mapped: bool
) -> SteeredHost:
    shards = [
        faiss_adapter.restore(own, {"core": arrays[str(place)]}, None, mapped)
        for place, own in enumerate(_blueprints_in(blueprint))
    ]
    return SteeredShards(shards, _assembled)


def _opened(source: Any, vectors: NDArray[Any] | None) -> tuple[list[Any], Labels, Rows, list[Any]]:
    """The shards, each row's label and shard, and each shard's share of the originals."""
    hosts = _hosts_in(whole := _find(source))
    labels, homes = _labels_and_homes(hosts, whole.successive_ids)
    if hasattr(downcast(source), "id_map"):
        labels = view(downcast(source).id_map, len(labels), np.int64, "ids")[labels]
    if vectors is None:
        return hosts, labels, homes, [None] * len(hosts)
    originals.check_shape(vectors, len(labels), whole.d)
    given = [_picked(vectors, np.flatnonzero(homes == place)) for place in range(len(hosts))]
    return hosts, labels, homes, given


def _hosts_in(whole: Any) -> list[Any]:
    return [downcast(whole.at(place)) for place in range(whole.count())]


def _assembled(blueprint: Blueprint, ids: Labels, homes: Rows, make_shard: MakeShard) -> Any:
    shards, count = _blueprints_in(blueprint), len(ids)
    kind = faiss.IndexBinaryShards if blueprint.is_binary else faiss.IndexShards
    whole = root = kind(blueprint.dim, False, shards[0].renumbers)
    whole.metric_type, labels = shards[0].settings["metric_type"], ids
    if (name := blueprint.settings["class"]) not in _SHARDS:  # it accepts only an empty index
        root, labels = getattr(faiss, name)(whole), np.arange(count)
    for place, shard in enumerate(shards):
        rows = np.flatnonzero(homes == place)
        whole.add_shard(host := make_shard(place, shard, rows, labels[rows]))
        whole.referenced_objects = [*getattr(whole, "referenced_objects", []), host]
    if root is not whole:
        root.ntotal, root.is_trained = count, True
        put_ids(root, ids)
    return root


def codec(blueprint: Blueprint) -> Codec:
    return faiss_adapter.codec(_blueprints_in(blueprint)[0])


def _find(source: Any) -> Any:
    index = downcast(source)
    if hasattr(index, "id_map"):
        index = downcast(index.index)
    return index if name_of(index) in _SHARDS else None


def _labels_and_homes(hosts: list[Any], successive: bool) -> tuple[Labels, Rows]:
    """The id that a search gives for each row, and the row's shard."""
    if not hosts:
        raise ValueError("The IndexShards has no shards. Call add_shard first.")
    parts = [take_apart(host) for host in hosts]
    own = [labels_of(each, keep)[0] for each in parts]
    sizes = np.array([len(each) for each in own])
    by_row = [each.id_map is None and not each.lists_hold_labels for each in parts]
    if any(by_row) and not (all(by_row) and (successive or len(hosts) == 1)):
        raise ValueError(
            "Some shards number their rows from 0, so the IndexShards can give one id to several "
            "vectors. Set successive_ids and use one kind of shard, or give each an ID map."
        )
    homes = np.repeat(np.arange(len(hosts), dtype=np.int32), sizes)
    labels = np.concatenate(own) + successive * (sizes.cumsum() - sizes)[homes]
    if not all(each.lists_hold_labels for each in parts):
        return labels, homes
    order = np.argsort(labels, kind="stable")  # as for a single IVF index
    return labels[order], homes[order]


def _picked(vectors: NDArray[Any], rows: Rows) -> NDArray[Any]:
    """A slice where one will do, which leaves a memory map in place."""
    is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return vectors[rows[0] : rows[-1] + 1] if is_run else vectors[rows]


def _blueprint(root: Any, shards: list[Blueprint], homes: Rows) -> Blueprint:
    first = shards[0]
    alike = all(np.array_equal(each.arrays["empty"], first.arrays["empty"]) for each in shards)
    if not alike:
        _check_one_space(shards)
        shards = [each.with_settings(holds_codes=False) for each in shards]
    common = {
        name: value
        for name, value in first.settings.items()
        if name in TUNING and all(each.settings.get(name) == value for each in shards)
    }
    settings = common | {
        "class": name_of(root),
        "alike": alike,
        "shards": [{name: getattr(each, name) for name in _PLAIN_FIELDS} for each in shards],
    }
    mapped = hasattr(root, "id_map")
    return replace(
        first,
        adapter="faiss-shards",
        description=f"FAISS {name_of(root)} of {len(shards)} shards, such as {first.description}",
        truth="decoded" if any(each.truth == "decoded" for each in shards) else first.truth,
        renumbers=first.renumbers and not mapped,
        requires_ids=first.requires_ids or mapped,
        settings=settings,
        arrays=_numbered([each.arrays for each in shards]),
        graph=_numbered([each.graph for each in shards]) | {"homes": homes},
    )


def _check_one_space(shards: list[Blueprint]) -> None:
    """Shards that were trained apart can be held as one only if their vectors are comparable."""
    probe = np.ones((1, shards[0].columns), np.uint8)
    images = [faiss_adapter.codec(each).to_stored(probe) for each in shards]
    if not all(np.array_equal(image, images[0]) for image in images):
        raise ValueError(
            "The shards transform their vectors differently, so their distances cannot be "
            f"compared. {build_advice(shards[0].distance)}"
        )


def _joined(shards: list[Contents], order: Rows, alike: bool) -> Vectors:
    """Codes if all shards have one quantiser, and otherwise decoded rows."""
    if alike:
        joined = shards[0].vectors
        for shard in shards[1:]:
            joined = joined.followed_by(shard.vectors)
        return joined.subset(order)
    blocks = (block for shard in shards for block in shard.vectors.blocks())
    return Vectors.from_blocks(blocks, len(order), shards[0].vectors.dim).subset(order)


def _numbered(groups: list[Arrays]) -> dict[str, NDArray[Any]]:
    return {f"{at}/{name}": each for at, group in enumerate(groups) for name, each in group.items()}


def _blueprints_in(blueprint: Blueprint) -> list[Blueprint]:
    def own(arrays: Arrays, place: int) -> Arrays:
        names = (name for name in arrays if name.startswith(f"{place}/"))
        return {name.partition("/")[2]: arrays[name] for name in names}

    tuning = {name: value for name, value in blueprint.settings.items() if name in TUNING}
    return [
        Blueprint(
            **plain, arrays=own(blueprint.arrays, place), graph=own(blueprint.graph, place)
        ).with_settings(**tuning)
        for place, plain in enumerate(blueprint.settings["shards"])
    ]
