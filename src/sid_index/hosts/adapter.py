"""What a host adapter provides."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_floats
from sid_index.hosts.contents import Blueprint, Contents
from sid_index.search.vectors import Floats, Vectors

_FLOAT32 = np.dtype(np.float32)
_FEW_ROWS = 16  # for which a second check and an aligned copy would be most of the work


class Codec:
    """Between users' vectors and stored rows. This one is for hosts that store them as given."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.dim = blueprint.dim
        self._one_vector, self._one_row = (self.dim,), (1, self.dim)

    def to_stored(self, data: Any, name: str = "the vectors") -> Floats:
        """Check users' vectors or queries, and map them into the space of the stored rows."""
        return self.mapped(as_floats(data, name, self.dim))

    def to_queries(self, data: Any) -> Floats:
        """The same for a search, which itself refuses values that are not finite."""
        if type(data) is np.ndarray and data.dtype is _FLOAT32 and data.flags.c_contiguous:
            shape = data.shape
            if shape == self._one_row or shape[1:] == self._one_vector:
                return self.mapped(data)
            if shape == self._one_vector:
                return self.mapped(data[None])
        return self.to_stored(data, "the queries")

    def mapped(self, rows: Floats) -> Floats:
        """Contiguous rows in the stored space. They are left as they are, and may hold NaN."""
        return rows

    def encode(self, rows: Floats) -> Vectors:
        """Rows from `to_stored`, in a form that `Vectors.followed_by` joins to the stored ones."""
        if len(rows) > _FEW_ROWS:
            return Vectors.copy_of(rows)
        as_bytes = rows.astype(np.int64).astype(np.uint8)  # in one step, large values would warn
        return Vectors(rows.copy() if np.count_nonzero(as_bytes != rows) else as_bytes)

    def to_outside(self, rows: Floats) -> NDArray[Any]:
        """Stored rows, from `Vectors.take`, as the host would reconstruct them."""
        return rows


class Adapter(Protocol):
    """An object or a module with these functions. A source is a host or the `Path` of a file."""

    def recognises(self, source: Any) -> bool:
        """Whether the source is of this adapter's library, even if `read` will refuse it."""

    def read(self, source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Contents: ...

    def write(self, contents: Contents) -> Any: ...

    def codec(self, blueprint: Blueprint) -> Codec: ...


def require(holds: object, fault: str) -> None:
    """Refuse a host whose structure contradicts itself."""
    if not holds:
        raise damaged(fault)


def damaged(fault: str) -> ValueError:
    return ValueError(
        f"The index is truncated or damaged: {fault}. Copy its file again, or rebuild it."
    )


def check_metric(given: str | None, *actual: str) -> None:
    if given is not None and given not in actual:
        raise ValueError(
            f"metric={given!r} was given, but the index uses {actual[0]!r}. Leave metric= out: "
            "only an hnswlib file needs it."
        )
