"""Searching a host with its own code, to see how it does without us."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import Searcher, SearchingAdapter
from sid_index.hosts.contents import Blueprint, Contents, Links
from sid_index.hosts.faiss_host.forks import one_thread
from sid_index.hosts.graphs import HostGraph, graph_in, upper_lists
from sid_index.hosts.reading import adapter_of, write_host
from sid_index.kernels.threads import serial_blas, using_threads
from sid_index.search.vectors import Vectors, block_slices


@dataclass(frozen=True, eq=False)
class HostSearch:
    """A host whose labels are row numbers. `knob` names what trades its speed for recall."""

    adapter: SearchingAdapter
    host: Any
    knob: str | None

    @classmethod
    def of(cls, contents: Contents) -> Self:
        adapter: Any = adapter_of(contents.blueprint)
        host = write_host(replace(contents, labels=np.arange(len(contents.labels))))
        return cls(adapter, host, adapter.effort_setting(host))

    def at(self, effort: int) -> Searcher:
        return self.adapter.searcher(self.host, effort)


def is_searchable(blueprint: Blueprint) -> bool:
    return hasattr(adapter_of(blueprint), "searcher")


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Run our kernels, BLAS and FAISS on the calling thread alone, whose CPU time is measured."""
    with using_threads(1), serial_blas(), one_thread():
        yield


def only_rows(contents: Contents, kept: NDArray[np.bool_]) -> Contents:
    """The host without the other rows, nearly as if it had never held them."""
    if kept.all():
        return contents
    rows, blueprint = np.flatnonzero(kept), contents.blueprint
    links = None
    if (graph := graph_in(blueprint)) is not None:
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


def _graph_among(graph: HostGraph, kept: NDArray[np.bool_]) -> HostGraph:
    levels, upper = graph.levels[kept], graph.upper[kept[upper_lists(graph.levels)[0]]]
    entry = kept[: graph.entry].sum() if kept[graph.entry] else levels.argmax()
    return HostGraph(
        levels, _renumbered(graph.base[kept], kept), _renumbered(upper, kept), int(entry)
    )


def _renumbered(links: Links, kept: NDArray[np.bool_]) -> Links:
    place = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)
    links = place[links]
    gaps = np.flatnonzero(((links[:, :-1] < 0) & (links[:, 1:] >= 0)).any(axis=1))
    order = np.argsort(links[gaps] < 0, axis=1, kind="stable")
    links[gaps] = np.take_along_axis(links[gaps], order, axis=1)
    return links
