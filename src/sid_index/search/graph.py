"""Everything that a walk reads."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.memory import BYTES, FLOAT, FLOATS, INT, INT32S, UINT32S
from sid_index.kernels.structs import Struct, StructType
from sid_index.search.codes import Coder
from sid_index.search.entries import Entries
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.vectors import Floats, Vectors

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
    spreads=FLOATS,
    exact=INT,
    loose=INT32S,
    loose_count=INT,
)
graph_at = _GRAPH.view


@dataclass(frozen=True, eq=False)
class Graph:
    """A walk skips links to rows that it does not hold, so `links` may change under it.

    Rows of `vectors` beyond those of `codes` are not linked yet. Every walk scores them exactly,
    and also the `loose` rows.
    """

    vectors: Vectors
    coder: Coder
    codes: NDArray[np.uint8]
    links: NDArray[np.int32]  # (n, DEGREE), padded with -1
    entries: Entries
    form: int = EUCLIDEAN
    radius: float = 0.0  # the largest norm, for the forms that compare by product
    traits: NDArray[np.uint8] | None = None  # per row: its percentile of ID, and its radius
    duplicates: NDArray[np.int32] | None = None  # per row: the next row of its group, or -1
    spreads: Floats | None = None  # per node: a bound on the distance to any row of its group
    exact: bool = False  # walks read the vectors, since the codes cannot tell neighbours apart
    copy_radius: float = 0.0  # within which a new row is a near copy of a node
    loose: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))  # unlinked rows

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
            spreads=self.spreads,
            exact=self.exact,
            loose=self.loose,
            loose_count=len(self.loose),
        )
