"""What a host holds, as plain arrays, and what it takes to make the host again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.search.vectors import Vectors

Arrays = Mapping[str, NDArray[Any]]
Labels = NDArray[np.int64]
Links = NDArray[np.int32]

_TRUTHS = {
    "originals": "the original vectors",
    "transformed": "the vectors after the index's transform, since it keeps no originals",
    "decoded": "the decoded vectors, since the index keeps no originals",
}


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A host without its rows: JSON values and named arrays, so that saving needs no pickle."""

    adapter: str
    dialect: str  # "faiss", "faiss-binary", "hnswlib", or one of the adapter's own
    dim: int  # of the vectors that users pass; in bits for a binary host
    metric: str
    description: str
    truth: str = "originals"  # what recall refers to: a key of `_TRUTHS`
    renumbers: bool = False  # labels are row numbers, so they shift down after a removal
    requires_ids: bool = False  # the host refuses rows that come without labels
    threads: int | None = None  # None follows OpenMP, as FAISS does
    settings: Mapping[str, Any] = field(default_factory=dict)  # under the host's own names
    arrays: Arrays = field(default_factory=dict)
    graph: Arrays = field(default_factory=dict)  # the host's own, while the rows are unchanged

    @property
    def is_binary(self) -> bool:
        """Whether users pass packed bits, which are stored as zeros and ones."""
        return self.dialect.endswith("-binary")

    @property
    def columns(self) -> int:
        """The width of the arrays that users pass."""
        return self.dim // 8 if self.is_binary else self.dim

    @property
    def distance(self) -> str:
        """The metric as users know it. Hamming distance is searched as "l2"."""
        return "hamming" if self.is_binary else self.metric

    @property
    def accepts_ids(self) -> bool:
        """Whether users may choose labels, as with `add_with_ids`."""
        return not self.renumbers

    @property
    def truth_in_words(self) -> str:
        """What recall refers to, for reports."""
        return _TRUTHS[self.truth]

    def without_graph(self) -> Self:
        return replace(self, graph={})

    def with_settings(self, **changes: Any) -> Self:
        """With other values, such as `ef` or `max_elements`, for the next host that is written."""
        return replace(self, settings={**self.settings, **changes})


@dataclass(frozen=True, eq=False)
class Contents:
    """The rows of a host. They share no memory with it."""

    vectors: Vectors  # of unit length if the metric is "cosine"
    metric: str
    labels: Labels  # (n,); hnswlib's unsigned labels keep their bits
    live: NDArray[np.bool_] | None  # (n,); None if no row is marked as deleted
    links: Links | None  # (n, width): level 0 of the graph, padded with -1; free to overwrite
    blueprint: Blueprint
