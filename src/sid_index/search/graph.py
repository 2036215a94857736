"""Everything that a walk reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.memory import BYTES, FLOAT, INT, INT32S, UINT32S
from sid_index.kernels.structs import Struct, StructType
from sid_index.search.codes import Coder
from sid_index.search.entries import Entries
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.vectors import Vectors

DEGREE = 32  # links per row: two cache lines
HARDNESS, RADIUS = range(2)  # the columns of `Graph.traits`
RADIUS_STEPS, RADIUS_ONE = 8, 224  # a radius trait is RADIUS_ONE + RADIUS_STEPS·log2(radius²)

_GRAPH = StructType(
    "Graph",
    count=INT,
    vectors=INT,
    coder=INT,
    codes=BYTES,
    links=UINT32S,
    depth=INT,
    entries=INT32S,
    entry_codes=BYTES,
    form=INT,
    radius=FLOAT,
    traits=BYTES,
    duplicates=INT32S,
)
graph_at = _GRAPH.view


@dataclass(frozen=True, eq=False)
class Graph:
    """A walk skips links to rows that it does not hold, so `links` may change under it.

    Rows of `vectors` beyond those of `codes` are not linked yet: every walk scores them exactly.
    """

    vectors: Vectors
    coder: Coder
    codes: NDArray[np.uint8]
    links: NDArray[np.int32]  # (n, DEGREE), padded with -1
    entries: Entries
    form: int = EUCLIDEAN
    radius: float = 0.0  # the largest norm, for the forms that compare by product
    traits: NDArray[np.uint8] | None = None  # per row: its percentile of ID, and its radius
    duplicates: NDArray[np.int32] | None = None  # per row: the next row with the same vector, or -1

    @cached_property
    def struct(self) -> Struct:
        return _GRAPH(
            count=len(self.codes),
            vectors=self.vectors.struct,
            coder=self.coder.struct,
            codes=self.codes,
            links=self.links,
            depth=self.entries.depth,
            entries=self.entries.rows,
            entry_codes=self.entries.codes,
            form=self.form,
            radius=self.radius,
            traits=self.traits,
            duplicates=self.duplicates,
        )
