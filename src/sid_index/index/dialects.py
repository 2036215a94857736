"""Which class speaks for which host."""

from sid_index.engines.protocol import Engine
from sid_index.hosts.contents import Blueprint
from sid_index.index.base import Index
from sid_index.index.faiss_dialect import FaissBinaryIndex, FaissIndex
from sid_index.index.hnswlib_dialect import HnswlibIndex

_DIALECTS: dict[str, type[Index]] = {
    "faiss": FaissIndex,
    "faiss-binary": FaissBinaryIndex,
    "hnswlib": HnswlibIndex,
}


def index_of(engine: Engine, blueprint: Blueprint) -> Index:
    if blueprint.dialect not in _DIALECTS:
        raise ValueError(f"The dialect {blueprint.dialect!r} is not one of {sorted(_DIALECTS)}.")
    return _DIALECTS[blueprint.dialect](engine, blueprint)
