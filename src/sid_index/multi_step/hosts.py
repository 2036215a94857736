"""Candidates for multi-step search, drawn from any index by asking it for ever more."""

import inspect
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_floats
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.index.faiss_dialect import FaissBinaryIndex

Floats = NDArray[np.floating[Any]]
Bound = Callable[[Floats], Floats]  # from the host's scores to lower bounds
Page = tuple[NDArray[Any], Floats]  # labels and scores, best first

_FIRST_PAGE = 256
_GROWTH = 4
_LOOKAHEAD = {False: 2, True: 8}  # by thoroughness: the tail of an approximate answer has gaps
_SCANNED_PER_RESULT = 16  # rows of inverted lists
_ROUNDING = 1e-5  # of float32 sums, in the host and in the user's projection


class CandidateSource:
    """Cheap vectors, a FAISS or hnswlib index, or an augmented one. It is never changed."""

    @fork_safe
    def __init__(self, cheap: Any, bound: Bound | None) -> None:
        if not hasattr(cheap, "knn_query") and not hasattr(cheap, "search"):
            vectors = as_floats(cheap, "the cheap vectors")
            cheap = faiss.IndexFlatL2(vectors.shape[1])
            cheap.add(vectors)
        self._host = _Hnswlib(cheap) if hasattr(cheap, "knn_query") else _Faiss(cheap)
        self._bound = bound or self._host.distance_from_score()

    def stream(self, cheap_query: Any, thorough: bool) -> Iterator[tuple[int, float]]:
        """Each label once, by rising bound, except for those that a smaller page had missed."""
        query = self._host.as_query(cheap_query)
        slack = _ROUNDING * self._host.scale(query)
        size, wanted, given = self._host.size(), _FIRST_PAGE, set()
        while size:
            count = min(wanted * _LOOKAHEAD[thorough], size)
            labels, scores = self._host.page(query, count, thorough)
            bounds = np.asarray(self._bound(scores.astype(np.float64)), np.float64)
            _check_rising(bounds)
            bounds = bounds - _ROUNDING * np.abs(bounds) - slack
            trusted = slice(None if count == size else wanted)
            for label, value in zip(labels[trusted].tolist(), bounds[trusted], strict=True):
                if label not in given:
                    given.add(label)
                    yield label, value
            if count == size:
                return
            wanted *= _GROWTH


def _check_rising(bounds: Floats) -> None:
    if np.isnan(bounds).any() or (len(bounds) and bounds[0] > bounds[-1]):
        raise ValueError(
            f"The lower bounds of the index's results run from {bounds[0]:.7g} to "
            f"{bounds[-1]:.7g}. `bound` must turn its scores into rising numbers, never NaN."
        )


def _takes_recall(method: Any) -> bool:
    """An augmented index speaks its host's dialect, and this sets it apart."""
    in_python = inspect.isfunction(getattr(method, "__func__", method))
    return in_python and "recall" in inspect.signature(method).parameters


def _recall_option(thorough: bool) -> dict[str, float]:
    return {"recall": 1.0 if thorough else 0.99}


def _root(squares: Floats) -> Floats:
    return np.sqrt(np.maximum(squares, 0))


def _no_distance(what: str) -> ValueError:
    return ValueError(
        f"{what}, so pass `bound`, a function from its scores to lower bounds: np.sqrt for squared "
        "L2, or lambda dot: np.sqrt(np.maximum(2 - 2 * dot, 0)) for products of unit vectors."
    )


def _one_vector(query: Any, dim: int | None) -> NDArray[np.float32]:
    return as_floats(np.reshape(query, (1, -1)), "the cheap queries", dim)


class _Faiss:
    def __init__(self, index: Any) -> None:
        self._index, self._augmented = index, _takes_recall(index.search)
        self._binary = isinstance(index, faiss.IndexBinary | FaissBinaryIndex)

    def size(self) -> int:
        return self._index.ntotal

    def as_query(self, query: Any) -> NDArray[Any]:
        if not self._binary:
            return _one_vector(query, self._index.d)
        return _one_vector(query, self._index.code_size).astype(np.uint8)

    def scale(self, query: NDArray[Any]) -> float:
        return 0.0 if self._binary else float(np.linalg.norm(query))

    def distance_from_score(self) -> Bound:
        if self._binary or self._index.metric_type in (faiss.METRIC_L1, faiss.METRIC_Linf):
            return lambda scores: scores
        if self._index.metric_type == faiss.METRIC_L2:
            return _root
        raise _no_distance("This index's metric is not L2, L1, L-infinity or Hamming")

    @fork_safe
    def page(self, query: NDArray[Any], count: int, thorough: bool) -> Page:
        options: dict[str, Any] = {}
        if self._augmented:
            options = _recall_option(thorough)
        elif (effort := _effort(self._index, count, thorough)) is not None:
            options = {"params": effort}
        # FAISS's PyTorch module replaces `search` by one that takes no parameters.
        search = getattr(self._index, "search_numpy", self._index.search)
        scores, labels = search(query, count, **options)
        found = labels[0] != -1
        return labels[0, found], scores[0, found]


def _effort(index: Any, count: int, thorough: bool) -> Any:
    """Search parameters under which the index can fill `count` places."""
    inner = index
    if isinstance(index, faiss.Index):
        inner = faiss.downcast_index(index)
    elif isinstance(index, faiss.IndexBinary):
        inner = faiss.downcast_IndexBinary(index)
    if isinstance(inner, faiss.IndexIDMap | faiss.IndexPreTransform | faiss.IndexBinaryIDMap):
        return _effort(inner.index, count, thorough)
    if isinstance(inner, faiss.IndexRefine):
        base = _effort(inner.base_index, int(count * inner.k_factor), thorough)
        return faiss.IndexRefineSearchParameters(k_factor=inner.k_factor, base_index_params=base)
    if isinstance(inner, faiss.IndexHNSW | faiss.IndexBinaryHNSW):
        return faiss.SearchParametersHNSW(efSearch=max(count, inner.hnsw.efSearch))
    if isinstance(inner, faiss.IndexIVF | faiss.IndexBinaryIVF):
        share = 1 if thorough else min(1, _SCANNED_PER_RESULT * count / inner.ntotal)
        lists = max(inner.nprobe, int(np.ceil(share * inner.nlist)))
        coarse = _effort(inner.quantizer, lists, thorough)
        return faiss.SearchParametersIVF(nprobe=lists, quantizer_params=coarse)
    return None


class _Hnswlib:
    def __init__(self, index: Any) -> None:
        self._index, self._augmented = index, _takes_recall(index.knn_query)

    def size(self) -> int:
        return self._index.get_current_count()

    def as_query(self, query: Any) -> NDArray[Any]:
        return _one_vector(query, getattr(self._index, "dim", None))

    def scale(self, query: NDArray[Any]) -> float:
        cosine = getattr(self._index, "space", None) == "cosine"
        return 1.0 if cosine else float(np.linalg.norm(query))

    def distance_from_score(self) -> Bound:
        space = getattr(self._index, "space", None)
        if space == "l2":
            return _root
        if space == "cosine":
            return lambda scores: _root(2 * scores - _ROUNDING)
        raise _no_distance("This index does not say that its space is l2 or cosine")

    def page(self, query: NDArray[Any], count: int, thorough: bool) -> Page:
        options = _recall_option(thorough) if self._augmented else {}

        def attempt(k: int) -> Page | None:
            try:
                labels, scores = self._index.knn_query(query, k=k, **options)
            except RuntimeError:  # its only way to say that fewer are live and reachable
                return None
            return labels[0], scores[0]

        if page := attempt(count):
            return page
        most = bisect_left(range(1, count), True, key=lambda k: attempt(k) is None)
        labels, scores = self._index.knn_query(query, k=most, **options)
        return labels[0], scores[0]
