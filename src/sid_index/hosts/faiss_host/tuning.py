"""The settings of a FAISS index that users change, by FAISS's names."""

from collections.abc import Iterator, Mapping
from typing import Any

from sid_index.hosts.faiss_host.parts import Parts

_OF_LAYERS = ("nprobe", "max_codes", "parallel_mode", "k_factor", "qb", "rerank_factor")
_OF_GRAPHS = (
    *("efSearch", "efConstruction", "check_relative_distance", "search_bounded_queue"),
    "search_L",
)
TUNING = (*_OF_LAYERS, *_OF_GRAPHS)


def read_tuning(parts: Parts) -> dict[str, Any]:
    return {name: getattr(owner, name) for owner, name in _places(parts)}


def write_tuning(parts: Parts, settings: Mapping[str, Any]) -> None:
    for owner, name in _places(parts):
        if name in settings:  # an earlier release of FAISS may not have had it
            setattr(owner, name, type(getattr(owner, name))(settings[name]))


def _places(parts: Parts) -> Iterator[tuple[Any, str]]:
    for layer in parts.layers:
        yield from ((layer, name) for name in _OF_LAYERS if hasattr(layer, name))
    yield from ((parts.graph, name) for name in _OF_GRAPHS if hasattr(parts.graph, name))
