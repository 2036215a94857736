"""Searching a host with its own code, to see how it does without us."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Arrays, Contents, Links
from sid_index.hosts.faiss_host.parts import layers_of
from sid_index.hosts.faiss_host.tuning import read_tuning, write_tuning
from sid_index.hosts.graphs import Graph, upper_lists
from sid_index.hosts.reading import write_host
from sid_index.kernels.threads import serial_blas, using_threads
from sid_index.search.vectors import Vectors, block_slices

SEARCHABLE = ("faiss", "hnswlib")  # a plugin's adapter only translates
_KNOBS = ("ef", "efSearch", "nprobe")


@dataclass(frozen=True, eq=False)
class HostSearch:
    """A host whose labels are row numbers. `knob` names what trades its speed for recall."""

    host: Any
    knob: str | None

    @classmethod
    def of(cls, contents: Contents) -> Self:
        host = write_host(replace(contents, labels=np.arange(len(contents.labels))))
        if hasattr(host, "knn_query"):
            host.set_num_threads(1)
            return cls(host, "ef" if hasattr(host, "set_ef") else None)
        tuning = read_tuning(layers_of(host))
        return cls(host, next((knob for knob in _KNOBS if knob in tuning), None))

    def turn_to(self, value: int) -> None:
        if self.knob == "ef":
            self.host.set_ef(value)
        elif self.knob is not None:
            parts = layers_of(self.host)
            write_tuning(parts, read_tuning(parts) | {self.knob: value})

    def search(self, queries: NDArray[Any], k: int) -> NDArray[np.int64]:
        """Rows (m, k), padded with -1."""
        if not hasattr(self.host, "knn_query"):
            return self.host.search(queries, k)[1]
        try:
            return self.host.knn_query(queries, k)[0].view(np.int64)
        except RuntimeError:  # hnswlib fails a whole batch if one query reaches too few rows
            if len(queries) == 1:
                return np.full((1, k), -1)
            return np.vstack([self.search(query[None], k) for query in queries])


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Run our kernels, BLAS and FAISS on the calling thread alone, whose CPU time is measured."""
    before = faiss.omp_get_max_threads()
    with using_threads(1), serial_blas():
        faiss.omp_set_num_threads(1)
        try:
            yield
        finally:
            faiss.omp_set_num_threads(before)


def graph_in(packed: Arrays) -> Graph:
    """A blueprint's graph, with lists just wide enough."""
    widths = (int(packed[f"{name}_counts"].max(initial=1)) for name in ("base", "upper"))
    return Graph.unpacked(packed, *widths)


def only_rows(contents: Contents, kept: NDArray[np.bool_]) -> Contents:
    """The host without the other rows, nearly as if it had never held them."""
    if kept.all():
        return contents
    rows, blueprint = np.flatnonzero(kept), contents.blueprint
    links = None
    if blueprint.graph:
        graph = graph_in(blueprint.graph)
        _bridge(graph.base, kept, contents.vectors)
        blueprint = replace(blueprint, graph=_graph_among(graph, kept).packed())
    elif contents.links is not None:
        links = contents.links.copy()
        _bridge(links, kept, contents.vectors)
        links = _renumbered(links[rows], kept)
    vectors, labels = contents.vectors.subset(rows), contents.labels[rows]
    live = None if contents.live is None else contents.live[rows]
    return Contents(vectors, contents.metric, labels, live, links, blueprint)


def _bridge(links: Links, kept: NDArray[np.bool_], vectors: Vectors) -> None:
    """Turn each link to a row that goes into one to the nearest of that row's links.

    The build left out the links that such a row made needless, so without it there would be a hole.
    """
    stays = np.append(kept, False)  # the last stands for the padding
    owners, slots = np.nonzero((links >= 0) & ~stays[links] & kept[:, None])
    for part in block_slices(len(owners), links.shape[1] * vectors.dim):
        rows = owners[part]
        offered = links[links[rows, slots[part]]]
        known = (offered[:, :, None] == links[rows][:, None]).any(axis=2)
        gaps = (
            vectors.take(offered.ravel()).reshape(*offered.shape, -1) - vectors.take(rows)[:, None]
        )
        useless = known | ~stays[offered] | (offered == rows[:, None])
        best = np.where(useless, np.inf, np.vecdot(gaps, gaps)).argmin(axis=1)
        chosen = np.where(useless, -1, offered)[np.arange(len(rows)), best]
        links[rows, slots[part]] = np.where(chosen < 0, links[rows, slots[part]], chosen)


def _graph_among(graph: Graph, kept: NDArray[np.bool_]) -> Graph:
    levels, upper = graph.levels[kept], graph.upper[kept[upper_lists(graph.levels)[0]]]
    entry = kept[: graph.entry].sum() if kept[graph.entry] else levels.argmax()
    return Graph(levels, _renumbered(graph.base[kept], kept), _renumbered(upper, kept), int(entry))


def _renumbered(links: Links, kept: NDArray[np.bool_]) -> Links:
    place = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)
    links = place[links]
    gaps = np.flatnonzero(((links[:, :-1] < 0) & (links[:, 1:] >= 0)).any(axis=1))
    order = np.argsort(links[gaps] < 0, axis=1, kind="stable")
    links[gaps] = np.take_along_axis(links[gaps], order, axis=1)
    return links
