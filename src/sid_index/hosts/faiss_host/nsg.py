"""FAISS's NSG graph: one level, with a list of equal length for each row."""

from typing import Any

import faiss
import numpy as np

from sid_index.hosts.adapter import require
from sid_index.hosts.faiss_host.buffers import at_pointer
from sid_index.hosts.faiss_host.empty import deserialised
from sid_index.hosts.graphs import HostGraph, used_slots
from sid_index.kernels.memory import aligned_copy


def read_graph(nsg: Any, count: int) -> HostGraph:
    if count == 0:
        return HostGraph.of_one_level(np.empty((0, max(nsg.R, 1)), np.int32), -1)
    require(nsg.is_built and nsg.ntotal == count, "its graph is not of its rows")
    lists = nsg.get_final_graph()
    require(count == lists.N and lists.K > 0, "its graph is not of its rows")
    links = aligned_copy(at_pointer(lists.data, count * lists.K, np.int32).reshape(count, -1))
    links[np.logical_or.accumulate(links < 0, axis=1)] = -1  # a list ends at its first gap
    graph = HostGraph.of_one_level(links, nsg.enterpoint)
    graph.check()
    return graph


def write_graph(index: Any, graph: HostGraph) -> None:
    """Give a graph to an index whose storage is filled.

    FAISS allocates one only by building or reading it, so it is spliced into the index's bytes,
    between the flag that says whether it is built and the storage.
    """
    index.ntotal = index.nsg.ntotal = len(graph.base)
    index.nsg.enterpoint = graph.entry
    unbuilt, storage = faiss.serialize_index(index), faiss.serialize_index(index.storage)
    counts = np.count_nonzero(graph.base >= 0, axis=1)
    ended = np.pad(graph.base, ((0, 0), (0, 1)), constant_values=-1)
    lists = ended[used_slots(counts + 1, ended.shape[1])].view(np.uint8)
    head = unbuilt[: -len(storage) - 1]
    built = deserialised(np.concatenate([head, np.ones(1, np.uint8), lists, storage]))
    index.nsg, index.is_built = built.nsg, True
