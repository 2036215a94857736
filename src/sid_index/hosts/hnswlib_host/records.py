"""hnswlib's memory layout, which its files and its pickled state share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Labels
from sid_index.hosts.graphs import HostGraph, padded
from sid_index.hosts.mapped import Release, keep, streamed
from sid_index.kernels.memory import aligned
from sid_index.search.vectors import Floats

Words = NDArray[np.int32]
LABEL_WORDS = 2
DELETED = 1 << 16  # in the first word of a list, above its length


@dataclass(frozen=True, eq=False)
class Records:
    """A record a row: a list of links (none in a BFIndex), the vector, then the label.

    A list is its length followed by its slots.
    """

    words: Words  # (n, record size)
    dim: int
    settings: dict[str, Any]
    levels: Words | None = None
    upper: Words | None = None  # the lists of levels 1 and up
    entry: int = -1
    release: Release = keep

    def vectors_in(self, block: Words) -> Floats:
        return block[:, -self.dim - LABEL_WORDS : -LABEL_WORDS].view(np.float32)

    def labels_in(self, block: Words) -> Labels:
        return block[:, -LABEL_WORDS:].view(np.int64)[:, 0]

    def lists_in(self, block: Words) -> Words:
        return block[:, : -self.dim - LABEL_WORDS]

    def labels_and_live(self) -> tuple[Labels, NDArray[np.bool_]]:
        labels, live = np.empty(len(self.words), np.int64), np.ones(len(self.words), bool)
        for part, block in streamed(self.words, self.release):
            labels[part] = self.labels_in(block)
            if self.levels is not None:
                live[part] = block[:, 0] & DELETED == 0
        return labels, live

    def graph(self) -> HostGraph | None:
        if self.levels is None or self.upper is None:
            return None
        base = aligned((len(self.words), 2 * self.settings["M"]), np.int32)
        for part, block in streamed(self.words, self.release):
            base[part] = padded(self.lists_in(block))
        graph = HostGraph(self.levels, base, padded(self.upper), self.entry if len(base) else -1)
        graph.check()
        return graph
