"""Which class speaks for which host."""

from sid_index.engines.protocol import Engine
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.reading import adapter_of
from sid_index.index.base import Index
from sid_index.index.faiss_dialect import FaissBinaryIndex, FaissIndex
from sid_index.index.hnswlib_dialect import HnswlibIndex

_DIALECTS: dict[str, type[Index]] = {
    "faiss": FaissIndex,
    "faiss-binary": FaissBinaryIndex,
    "hnswlib": HnswlibIndex,
}


def index_of(engine: Engine, blueprint: Blueprint) -> Index:
    dialects = _DIALECTS | getattr(adapter_of(blueprint), "dialects", {})
    if blueprint.dialect not in dialects:
        raise ValueError(f"The dialect {blueprint.dialect!r} is not one of {sorted(dialects)}.")
    return dialects[blueprint.dialect](engine, blueprint)
