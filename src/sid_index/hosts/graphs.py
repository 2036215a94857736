"""An HNSW graph in a form that no host owns, and its compact form for blueprints."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import require
from sid_index.hosts.contents import Arrays, Blueprint, Links
from sid_index.kernels.memory import aligned_copy
from sid_index.search.vectors import Rows, block_slices

MAX_LEVEL = 255


@dataclass(frozen=True, eq=False)
class HostGraph:
    """Lists of links, each padded at its end with -1."""

    levels: NDArray[np.integer[Any]]  # (n,): the top level of each row, from 0
    base: Links  # (n, 2M)
    upper: Links  # (levels.sum(), M): levels 1 and up of the first row, then of the next
    entry: int  # -1 if there are no rows

    @classmethod
    def of_one_level(cls, links: Links, entry: int) -> Self:
        return cls(np.zeros(len(links), np.int32), links, np.empty((0, 1), np.int32), entry)

    def check(self) -> None:
        """Refuse links that would lead a search out of bounds."""
        count = len(self.levels)
        for links in (self.base, self.upper):
            in_range = links.min(initial=-1) >= -1 and links.max(initial=-1) < count
            require(in_range, f"a link points outside its {count:,} rows")
        _, level = upper_lists(self.levels)
        reaches = (self.upper < 0) | (self.levels[self.upper] >= level[:, None])
        require(reaches.all(), "a link points to a row that is not on its level")
        on_top = 0 <= self.entry < count and self.levels[self.entry] == self.levels.max()
        require(on_top or count == 0, "its entry point is not on the top level")

    @property
    def top_level(self) -> int:
        return int(self.levels[self.entry]) if len(self.levels) else -1

    def reordered(self, order: Rows) -> Self:
        """The same graph, with old row `order[i]` as row i."""
        new_row = np.full(len(order) + 1, -1, np.int32)  # the last entry keeps padding as it is
        new_row[order] = np.arange(len(order))
        owner, _ = upper_lists(self.levels)
        upper = self.upper[np.argsort(new_row[owner], kind="stable")]
        base = aligned_copy(new_row[self.base[order]])
        return type(self)(self.levels[order], base, new_row[upper], int(new_row[self.entry]))

    def packed(self) -> dict[str, NDArray[Any]]:
        """Without padding, and with as few bytes a link as the number of rows allows."""
        link_bytes = max(1, -(-len(self.levels).bit_length() // 8))
        arrays: dict[str, NDArray[Any]] = {
            "levels": self.levels.astype(np.uint8),
            "entry": np.array([self.entry], np.int64),
        }
        for name, links in (("base", self.base), ("upper", self.upper)):
            arrays[f"{name}_counts"], arrays[f"{name}_links"] = _pack(links, link_bytes)
        return arrays

    @classmethod
    def unpacked(cls, arrays: Arrays, base_width: int, upper_width: int) -> Self:
        base = _unpack(arrays["base_counts"], arrays["base_links"], base_width)
        upper = _unpack(arrays["upper_counts"], arrays["upper_links"], upper_width)
        return cls(arrays["levels"].astype(np.int32), base, upper, int(arrays["entry"][0]))


def graph_in(blueprint: Blueprint) -> HostGraph | None:
    """The host's own graph, if it has one, with lists just wide enough."""
    if "levels" not in (packed := blueprint.graph):
        return None
    widths = (int(packed[f"{name}_counts"].max(initial=1)) for name in ("base", "upper"))
    return HostGraph.unpacked(packed, *widths)


def upper_lists(levels: NDArray[Any]) -> tuple[Rows, Rows]:
    """The row and the level that each list of `HostGraph.upper` belongs to."""
    raised = np.flatnonzero(levels)
    owner = np.repeat(raised, levels[raised])
    return owner, np.arange(len(owner)) - np.searchsorted(owner, owner) + 1


def link_counts(links: Links) -> NDArray[Any]:
    counts = np.empty(len(links), np.min_scalar_type(links.shape[1]))
    for part in block_slices(*links.shape):
        counts[part] = np.einsum("ij->i", (links[part] >= 0).view(np.uint8), dtype=counts.dtype)
    return counts


def used_slots(counts: NDArray[Any], width: int) -> NDArray[np.bool_]:
    return np.arange(width, dtype=counts.dtype) < counts[:, None]


def counted(links: Links) -> Links:
    """Padded links as lists that start with their length."""
    return np.column_stack([link_counts(links).astype(np.int32), links.clip(min=0)])


def padded(lists: Links) -> Links:
    """The reverse of `counted`. Only the low 16 bits of a length count."""
    counts, slots = lists[:, 0].astype(np.uint16), lists[:, 1:]
    require(counts.max(initial=0) <= slots.shape[1], "a row counts more links than it has room for")
    used = used_slots(counts, slots.shape[1])
    require(not (used & (slots < 0)).any(), "a link points outside its rows")
    return slots | (used.view(np.int8) - 1)


def _pack(links: Links, link_bytes: int) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """The length of each list, and the bytes of all links, (link_bytes, links), lowest first."""
    counts = link_counts(links)
    planes, start = np.empty((link_bytes, int(counts.sum())), np.uint8), 0
    for part in block_slices(*links.shape):
        used = links[part][used_slots(counts[part], links.shape[1])]
        require(used.min(initial=0) >= 0, "a list of links has a gap")
        for plane in planes:
            plane[start : start + len(used)] = used
            used >>= 8
        start += len(used)
    return counts, planes


def _unpack(counts: NDArray[Any], planes: NDArray[np.uint8], width: int) -> Links:
    used = np.zeros(planes.shape[1], np.int32)
    for plane in planes[::-1]:
        used <<= 8
        used |= plane
    links = np.full((len(counts), width), -1, np.int32)
    links[used_slots(counts, width)] = used
    return links
