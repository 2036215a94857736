"""The attributes of an index's rows. A change makes a new table, so readers need no lock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.column import Column
from sid_index.attributes.keys import KINDS
from sid_index.attributes.values import Values

_NO_ROW = (1 << 31) - 1


@dataclass(frozen=True, eq=False)
class Attributes:
    """A row that was never given a value has none, so the table needs no count of rows."""

    columns: Mapping[str, Column] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, str | None]:
        """Per name: "number", "string" or "boolean", or None until it gets its first value."""
        return {name: KINDS[column.form] for name, column in self.columns.items()}

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def __bool__(self) -> bool:
        return bool(self.columns)

    def with_values(
        self, rows: NDArray[Any], values: Mapping[str, Values], places: NDArray[Any] | None = None
    ) -> "Attributes":
        """Row rows[i] takes item places[i], by default item i. A row's last item wins."""
        if not values:
            return self
        rows, places = _last_for_each(rows, np.arange(len(rows)) if places is None else places)
        changed = {
            name: self.columns.get(name, Column()).with_values(name, rows, each.take(places))
            for name, each in values.items()
        }
        for column in changed.values():
            column.struct  # noqa: B018 (the writer pays for it, and not the next search)
        return Attributes({**self.columns, **changed})

    def with_copies(self, sources: NDArray[Any], targets: NDArray[Any]) -> "Attributes":
        """Row targets[i] takes all that row sources[i] has. A source of -1 has nothing."""
        if not self.columns:
            return self
        targets, sources = _last_for_each(targets, sources)
        sources = np.where(sources < 0, _NO_ROW, sources.astype(np.int64))
        return Attributes(
            {name: column.with_copies(sources, targets) for name, column in self.columns.items()}
        )

    def subset(self, kept: NDArray[Any]) -> "Attributes":
        """Row kept[i] becomes row i."""
        new_rows = np.full(kept.max(initial=-1) + 1, -1, np.int32)
        new_rows[kept] = np.arange(len(kept))
        return self._renumbered(new_rows)

    def without(self, rows: NDArray[Any]) -> "Attributes":
        """With no trace of these rows' values, nor of any value that has been replaced."""
        count = max((column.row_limit() for column in self.columns.values()), default=0)
        new_rows = np.arange(count, dtype=np.int32)
        new_rows[rows[rows < count]] = -1
        return self._renumbered(new_rows)

    def values_of(self, rows: NDArray[Any]) -> dict[str, list[Any]]:
        return {name: column.values_of(rows) for name, column in self.columns.items()}

    def is_valid(self, row_count: int) -> bool:
        return all(column.is_valid(row_count) for column in self.columns.values())

    def _renumbered(self, new_rows: NDArray[np.int32]) -> "Attributes":
        return Attributes({name: each.renumbered(new_rows) for name, each in self.columns.items()})


def _last_for_each(rows: NDArray[Any], places: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct rows, ascending, and the greatest place of each."""
    if len(rows) == 1:
        return rows, places
    order = np.lexsort((places, rows))
    rows, places = rows[order], places[order]
    is_last = np.ones(len(rows), np.bool_)
    is_last[:-1] = rows[1:] != rows[:-1]
    return rows[is_last], places[is_last]
