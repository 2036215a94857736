"""A FAISS index taken apart: its wrappers, and the one or two indexes in it that hold rows."""

import re
from dataclasses import dataclass, field
from typing import Any

import faiss

from sid_index.hosts.adapter import build_advice, require

# Exact names, since subclasses such as the Panorama indexes lay out their rows differently.
_ID_MAPS = {"IndexIDMap", "IndexIDMap2", "IndexBinaryIDMap", "IndexBinaryIDMap2"}
_REFINERS = {"IndexRefine", "IndexRefineFlat"}
_GRAPHS = {
    *("IndexHNSWFlat", "IndexHNSWSQ", "IndexHNSWPQ", "IndexHNSWRaBitQ", "IndexBinaryHNSW"),
    *("IndexNSGFlat", "IndexNSGSQ", "IndexNSGPQ"),
}
_QUANTISERS = (
    *("PQ", "RaBitQ", "ResidualQuantizer", "LocalSearchQuantizer"),
    *("ProductResidualQuantizer", "ProductLocalSearchQuantizer"),
)
_CODES = (
    *("Flat", "ScalarQuantizer", "SQFastScan"),
    *(name + layout for name in _QUANTISERS for layout in ("", "FastScan")),
)
_STORES = {
    *("IndexFlatL2", "IndexFlatIP", "IndexBinaryFlat", "IndexBinaryIVF"),
    *(prefix + codes for prefix in ("Index", "IndexIVF") for codes in _CODES),
}
METRICS = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "ip"}


@dataclass
class Parts:
    """Views into `root`, which owns them and is kept alive here."""

    root: Any
    layers: list[Any] = field(default_factory=list)  # from the root to the store
    id_map: Any = None
    transforms: list[Any] = field(default_factory=list)  # that every row passes through
    refine_store: Any = None
    base_transforms: list[Any] = field(default_factory=list)  # that the refine store never sees
    graph_index: Any = None  # an HNSW or NSG index, whose storage is the store

    @property
    def store(self) -> Any:
        return self.layers[-1]

    @property
    def best_store(self) -> Any:
        """The store whose distances the host returns."""
        return self.store if self.refine_store is None else self.refine_store

    @property
    def graph(self) -> Any:
        """FAISS's HNSW or NSG object, if there is one."""
        return getattr(self.graph_index, "hnsw", None) or getattr(self.graph_index, "nsg", None)

    @property
    def is_binary(self) -> bool:
        return isinstance(self.root, faiss.IndexBinary)

    @property
    def metric(self) -> str:
        """Hamming distance is the squared L2 distance between vectors of 0 and 1."""
        return "l2" if self.is_binary else METRICS[self.best_store.metric_type]

    @property
    def lists_hold_labels(self) -> bool:
        return is_ivf(self.store) and self.id_map is None and self.refine_store is None

    @property
    def lossy_transforms(self) -> list[Any]:
        """All but normalisation, which defines the distance."""
        return [t for t in self.transforms if not isinstance(t, faiss.NormalizationTransform)]

    def describe(self) -> str:
        shown = self.layers if self.graph_index is None else self.layers[:-1]
        return "FAISS " + " > ".join(name_of(layer) for layer in shown)


def take_apart(root: Any) -> Parts:
    """Refuses what cannot be read faithfully."""
    parts = layers_of(root)
    _check_agreement(parts)
    return parts


def layers_of(root: Any) -> Parts:
    """Refuses only classes that are not supported, so the index may be untrained."""
    parts, inner = Parts(root), root
    while inner is not None:
        layer = downcast(inner)
        parts.layers.append(layer)
        inner = _enter(layer, parts)
    return parts


def downcast(index: Any) -> Any:
    require(index is not None, "a part of it is missing")
    binary = isinstance(index, faiss.IndexBinary)
    return faiss.downcast_IndexBinary(index) if binary else faiss.downcast_index(index)


def name_of(index: Any) -> str:
    return type(index).__name__


def reason_of(error: Exception) -> str:
    """The message of an error from FAISS, without the C++ function that raised it."""
    return re.sub(r"^Error in .*? at \S+:\d+: ", "", str(error), flags=re.DOTALL)


def is_ivf(index: Any) -> bool:
    return isinstance(index, faiss.IndexIVF | faiss.IndexBinaryIVF)


def is_fast_scan(index: Any) -> bool:
    return isinstance(index, faiss.IndexFastScan | faiss.IndexIVFFastScan)


def quantiser_of(store: Any) -> Any:
    """What makes the store's codes; None if it holds floats or bits."""
    names = (name for name in ("pq", "sq", "aq", "rabitq") if hasattr(store, name))
    return getattr(store, next(names, ""), None)


def unsupported(what: str, index: Any) -> TypeError:
    return TypeError(f"FAISS's {what} is not supported. {advice_for(index)}")


def advice_for(index: Any) -> str:
    if isinstance(index, faiss.IndexBinary):
        return build_advice("hamming")
    if index.metric_type not in METRICS:
        return "Use METRIC_L2 or METRIC_INNER_PRODUCT, or sid_index.multistep for another distance."
    chain = getattr(downcast(index), "chain", None)
    steps = [chain.at(step) for step in range(chain.size())] if chain else []
    is_cosine = any(normalises(faiss.downcast_VectorTransform(step)) for step in steps)
    return build_advice("cosine" if is_cosine else METRICS[index.metric_type])


def normalises(transform: Any) -> bool:
    return getattr(transform, "norm", None) == 2


def _enter(layer: Any, parts: Parts) -> Any:
    """Note what the layer adds, and return the index inside it, if any."""
    name, refined = name_of(layer), parts.refine_store is not None
    if name in _STORES:
        if name.endswith("RaBitQFastScan") and not hasattr(layer, "get_block_stride"):
            raise unsupported(f"{name} in its layout of version {faiss.__version__}", parts.root)
        if hasattr(layer, "sq") and layer.sq.code_size == 0:
            raise unsupported(f"{name} without codes", parts.root)
        return None
    if name in _GRAPHS:
        parts.graph_index = layer
        return _plain_store(layer.storage, name, parts.root)
    if name == "IndexPreTransform":
        chain = [layer.chain.at(step) for step in range(layer.chain.size())]
        steps = parts.base_transforms if refined else parts.transforms
        steps.extend(map(faiss.downcast_VectorTransform, chain))
        return downcast(layer.index)
    if name in _ID_MAPS and parts.id_map is None and not refined:
        parts.id_map = layer
        return downcast(layer.index)
    if name in _REFINERS and not refined:
        parts.refine_store = _plain_store(layer.refine_index, name, parts.root)
        return downcast(layer.base_index)
    raise unsupported(" > ".join(map(name_of, parts.layers)), parts.root)


def _plain_store(index: Any, owner: str, root: Any) -> Any:
    store = downcast(index)
    if name_of(store) not in _STORES or is_ivf(store):
        raise unsupported(f"{owner} with its rows in an {name_of(store)}", root)
    return store


def _check_agreement(parts: Parts) -> None:
    for layer in (*parts.layers, parts.best_store):
        if not layer.is_trained:
            raise ValueError(f"The {name_of(layer)} is not trained. Call its train method first.")
        if not parts.is_binary and layer.metric_type not in METRICS:
            names = [name for name in dir(faiss) if name.startswith("METRIC_")]
            name = next((n for n in names if getattr(faiss, n) == layer.metric_type), "unknown")
            raise ValueError(f"The index's metric ({name}) is not supported. {advice_for(layer)}")
    counts = [layer.ntotal for layer in (*parts.layers, parts.best_store)]
    if len(set(counts)) > 1:
        raise ValueError(
            f"The parts of the index count different numbers of rows: {counts}. It is damaged, or "
            "rows were added to an inner index. Rebuild it, adding through the outermost one."
        )
    dim = _dim_after(parts.transforms, parts.root.d)
    agree = dim == parts.best_store.d and _dim_after(parts.base_transforms, dim) == parts.store.d
    require(agree, "the dimensions of its parts disagree")


def _dim_after(transforms: list[Any], dim: int) -> int:
    for transform in transforms:
        require(transform.d_in == dim and transform.is_trained, "its transforms do not fit")
        dim = transform.d_out
    return dim
