"""What a host adapter provides."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_bytes, as_floats, as_matrix
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.search.vectors import Floats, Vectors

Searcher = Callable[[NDArray[Any], int], Labels]  # from queries and k to labels, padded with -1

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


class BitCodec(Codec):
    """Users pass packed bits; the stored space has a 0 or a 1 for each."""

    def to_stored(self, data: Any, name: str = "the vectors") -> Floats:
        return unpacked_bits(as_bytes(as_matrix(data, f"{name} (in bytes)", self.dim // 8), name))

    def to_queries(self, data: Any) -> Floats:
        return self.to_stored(data, "the queries")

    def encode(self, rows: Floats) -> Vectors:
        return self.holding(packed_bits(rows))

    def to_outside(self, rows: Floats) -> NDArray[Any]:
        return packed_bits(rows)

    @staticmethod
    def holding(packed: NDArray[np.uint8]) -> Vectors:
        bits = unpacked_bits(np.arange(256, dtype=np.uint8)[:, None])
        return Vectors(packed, np.tile(bits, (packed.shape[1], 1, 1)))


def unpacked_bits(packed: NDArray[np.uint8]) -> Floats:
    return np.unpackbits(packed, axis=1, bitorder="little").astype(np.float32)


def packed_bits(rows: Floats) -> NDArray[np.uint8]:
    return np.packbits(rows > 0.5, axis=1, bitorder="little")


class Adapter(Protocol):
    """An object or a module with these functions. A source is a host or the `Path` of a file."""

    def recognises(self, source: Any) -> bool:
        """Whether the source is of this adapter's library, even if `read` will refuse it."""

    def read(self, source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Contents: ...

    def write(self, contents: Contents) -> Any: ...

    def codec(self, blueprint: Blueprint) -> Codec: ...


class Keeping(NamedTuple):
    """How a host keeps the rows that it is given."""

    is_exact: bool
    is_in_order: bool  # or else it gives them back in ascending order of id


class MakingAdapter(Protocol):
    """An adapter with these functions too can be named as the `index` of `sid_index.build`."""

    def new_host(self, rows: NDArray[Any], index: str, metric: str, labels: Labels | None) -> Any:
        """An empty host that is ready for these rows."""

    def fill(self, host: Any, rows: NDArray[Any], metric: str, labels: Labels | None) -> None: ...

    def keeping(self, host: Any) -> Keeping | None:
        """None if the host takes no originals."""


class SearchingAdapter(Protocol):
    """With these functions too, a report can show how the host does without us."""

    def effort_setting(self, host: Any) -> str | None:
        """The name of the setting that trades its speed for recall, if it has one."""

    def searcher(self, host: Any, effort: int) -> Searcher:
        """The host's own search at that setting, on one thread. The host may be changed."""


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


def build_advice(metric: str) -> str:
    """The way out of a refusal: a call that keeps the host's metric, which may be "hamming"."""
    options = {"l2": "", "hamming": ", 'BHNSW16'"}.get(metric, f", metric={metric!r}")
    return (
        f"Pass the original vectors to sid_index.build(vectors{options}), with ids= if you chose "
        "the ids."
    )
