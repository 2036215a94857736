"""FAISS ⇄ plain arrays."""

from pathlib import Path
from typing import Any

import faiss
from numpy.typing import NDArray

from sid_index.hosts.adapter import Codec, Searcher
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.hosts.faiss_host import files, maker, steered
from sid_index.hosts.faiss_host.codecs import BinaryCodec, FloatCodec
from sid_index.hosts.faiss_host.forks import fork_safe, one_thread
from sid_index.hosts.faiss_host.parts import layers_of
from sid_index.hosts.faiss_host.reader import read_index
from sid_index.hosts.faiss_host.tuning import read_tuning, write_tuning
from sid_index.hosts.faiss_host.writer import write_index
from sid_index.hosts.mapped import MappedFile, keep

_EFFORTS = ("efSearch", "search_L", "nprobe")

new_host, fill, keeping = maker.new_host, maker.fill, maker.keeping
prefers_steering, steer, restore = steered.prefers_steering, steered.steer, steered.restore


def recognises(source: Any) -> bool:
    if isinstance(source, Path):
        return files.is_index_file(source)
    return issubclass(type(source), faiss.Index | faiss.IndexBinary)


@fork_safe
def read(source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Contents:
    if not isinstance(source, Path):
        return read_index(source, metric, vectors, keep)
    file = MappedFile(source)
    with files.faults_explained():
        return read_index(files.open_index(file), metric, vectors, file.release)


@fork_safe
def write(contents: Contents) -> Any:
    return write_index(contents)


def codec(blueprint: Blueprint) -> Codec:
    return BinaryCodec(blueprint) if blueprint.is_binary else FloatCodec(blueprint)


def effort_setting(host: Any) -> str | None:
    tuning = read_tuning(layers_of(host))
    return next((name for name in _EFFORTS if name in tuning), None)


def searcher(host: Any, effort: int) -> Searcher:
    if name := effort_setting(host):
        # NSG draws as many distinct rows as this to start from, for ever if there are too few.
        effort = min(effort, host.ntotal) if name == "search_L" else effort
        write_tuning(layers_of(host), {name: effort})

    def search(queries: NDArray[Any], k: int) -> Labels:
        with one_thread():
            return host.search(queries, k)[1]

    return search
