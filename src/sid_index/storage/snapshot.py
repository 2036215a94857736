"""Writing and reading everything that an index holds."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sid_index.core.state import State
from sid_index.hosts.adapter import damaged, require
from sid_index.hosts.reading import codec_for
from sid_index.storage.container import Entry, Reader, Writer
from sid_index.storage.migration import migrated
from sid_index.storage.records import decoded, encoded
from sid_index.storage.schema import Snapshot
from sid_index.storage.validation import validate


def write(file: BinaryIO, snapshot: Snapshot) -> None:
    """No change may run meanwhile, since a change rewrites links in place."""
    writer, state = Writer(file), _without_stray_links(snapshot.state)
    writer.finish(encoded(replace(snapshot, state=state), Snapshot, writer.array))


def read(file: BinaryIO, mapped: bool = False, verify: bool = False) -> Snapshot:
    try:
        snapshot = _read(Reader(file, mapped), verify)
        validate(snapshot.state)
        _check_agreement(snapshot)
    except (AttributeError, LookupError, OverflowError, RuntimeError, TypeError) as error:
        raise damaged(f"its contents are not those of an index ({error!r})") from error
    if mapped:  # which tells the engine to keep no copies of them
        snapshot.state.vectors.data.flags.writeable = False
    return snapshot


def _read(reader: Reader, verify: bool) -> Snapshot:
    # Compressed rows hold indexes that kernels follow, so they are always checked.
    may_wait = not verify and reader.document["state"]["vectors"]["codebook"] is None

    def get(entry: Entry, name: str) -> NDArray[Any]:
        return reader.array(entry, name, may_wait and name == "index.state.vectors.data")

    snapshot: Snapshot = decoded(migrated(reader.document, reader.version), Snapshot, get, "index")
    state = snapshot.state
    if state.graph is None:
        return snapshot
    graph = replace(state.graph, vectors=state.vectors.first(len(state.representatives)))
    return replace(snapshot, state=replace(state, graph=graph))


def _check_agreement(snapshot: Snapshot) -> None:
    state, blueprint = snapshot.state, snapshot.blueprint
    width = blueprint.dim // 8 if blueprint.dialect == "faiss-binary" else blueprint.dim
    dim = codec_for(blueprint).to_stored(np.empty((0, width), np.uint8)).shape[1]
    require(dim == state.vectors.dim, "its host and its vectors differ in dimension")


def _without_stray_links(state: State) -> State:
    """An interrupted change can leave links to rows that were never added."""
    graph = state.graph
    if graph is None or graph.links.max() < len(graph.links):
        return state
    links = np.where(graph.links < len(graph.links), graph.links, -1)
    links = np.take_along_axis(links, np.argsort(links < 0, axis=1, kind="stable"), axis=1)
    return replace(state, graph=replace(graph, links=links))
