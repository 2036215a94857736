"""One attribute of all rows: entries sorted by key, and a short list of the latest changes.

A change copies only that list. When it outgrows twice the root of the entries, the two are merged.
"""

import math
import sys
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.keys import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    KINDS,
    MOST,
    NO_TAGS,
    STRING,
    UNKNOWN,
    Keys,
    as_float_keys,
    floats_of,
    translated,
)
from sid_index.attributes.values import Values, spans
from sid_index.kernels.structs import Struct
from sid_index.search.conditions import InColumn
from sid_index.search.row_tests import COLUMN, MERGED, MISSING, hints_of

_LEAST_RECENT = 64


@dataclass(frozen=True, eq=False)
class Entries:
    """Pairs of a row and one of its keys, and the words that these keys brought in."""

    rows: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    keys: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    words: tuple[str, ...] = ()

    def __reduce__(self) -> Any:
        return type(self), (self.rows, self.keys, self.words)

    @cached_property
    def by_row(self) -> tuple[NDArray[np.int64] | None, Keys]:
        """Where each row's keys start, or None if no row has several, and those keys."""
        counts = np.bincount(self.rows)
        if counts.max(initial=0) > 1:
            starts = np.concatenate([[0], counts.cumsum()])
            return starts, self.keys[np.argsort(self.rows)]
        keys = np.full(len(counts), MISSING)
        keys[self.rows] = self.keys
        return None, keys

    @cached_property
    def struct(self) -> Struct:
        """For entries that are sorted by key."""
        starts, keys = self.by_row
        return MERGED(
            entries=len(self.keys),
            sorted_keys=self.keys,
            sorted_rows=self.rows,
            row_count=len(keys) if starts is None else len(starts) - 1,
            starts=starts,
            keys=keys,
        )

    @cached_property
    def word_places(self) -> dict[str, int]:
        return dict(zip(self.words, range(len(self.words)), strict=True))


@dataclass(frozen=True, eq=False)
class Column:
    form: str = UNKNOWN
    has_lists: bool = False
    merged: Entries = field(default_factory=Entries)  # by key; its words are sorted
    recent: Entries = field(default_factory=Entries)  # by row; they replace that row's merged ones

    def __reduce__(self) -> Any:
        return type(self), (self.form, self.has_lists, self.merged, self.recent)

    @cached_property
    def struct(self) -> Struct:
        rows, keys = self.recent.rows, self.recent.keys
        return COLUMN(
            merged=self.merged.struct,
            recent=len(rows),
            recent_rows=rows,
            recent_keys=keys,
            hints=hints_of(rows),
        )

    @property
    def nbytes(self) -> int:
        parts = *self.merged.struct.values.values(), self.recent.rows, self.recent.keys
        words = self.merged.words + self.recent.words
        return sum(getattr(part, "nbytes", 0) for part in parts) + sum(map(sys.getsizeof, words))

    def key_of_word(self, word: str) -> int | None:
        words = self.merged.words
        place = bisect_left(words, word)
        if place < len(words) and words[place] == word:
            return place
        later = self.recent.word_places.get(word)
        return None if later is None else len(words) + later

    def with_values(self, name: str, rows: NDArray[Any], values: Values) -> "Column":
        """Item i of the values goes to rows[i]. The rows ascend."""
        column, keys, words = self._fit_for(name, values), values.keys, self.recent.words
        if values.form == STRING:
            keys, words = self._keys_of_words(values)
        elif (values.form, column.form) == (INTEGER, FLOAT):
            keys = as_float_keys(keys, name)
        rows = rows if len(keys) == len(rows) else rows.repeat(np.diff(values.starts))
        return column._with_entries(rows, keys, words)

    def with_copies(self, sources: NDArray[Any], targets: NDArray[Any]) -> "Column":
        """The targets ascend."""
        if not (self._has_value(targets) or self._has_value(sources)):
            return self
        starts, keys = self._keys_of(sources)
        return self._with_entries(targets.repeat(np.diff(starts)), keys, self.recent.words)

    def renumbered(self, new_rows: NDArray[np.int32]) -> "Column":
        """Row i becomes new_rows[i]. Rows at -1, or past its end, leave no trace."""
        rows, keys = self._current_entries()
        rows = np.append(new_rows, np.int32(-1))[np.minimum(rows, len(new_rows))]
        return self._holding(rows[rows >= 0], keys[rows >= 0])

    def values_of(self, rows: NDArray[Any]) -> list[Any]:
        """None for a row without a value. Tags come sorted."""
        starts, keys = self._keys_of(rows)
        items = self._decoded(keys)
        if not self.has_lists:
            return items
        ends = zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True)
        return [
            None if keys[start] == MISSING else sorted(set(items[start:stop]) - {None})
            for start, stop in ends
        ]

    def row_limit(self) -> int:
        """One more than the last row with an entry."""
        return 1 + int(max(self.merged.rows.max(initial=-1), self.recent.rows.max(initial=-1)))

    def is_valid(self, row_count: int) -> bool:
        """Whether entries from a file are safe to follow, and sorted as searches assume."""
        merged, recent = self.merged, self.recent
        if self.form not in KINDS or any(
            each.rows.ndim != 1 or each.rows.shape != each.keys.shape for each in (merged, recent)
        ):
            return False
        rows, keys = np.append(merged.rows, recent.rows), np.append(merged.keys, recent.keys)
        words, values = len(merged.words) + len(recent.words), keys[keys > NO_TAGS]
        return bool(
            ((rows >= 0) & (rows < row_count)).all()
            and (merged.keys[1:] >= merged.keys[:-1]).all()
            and (recent.rows[1:] >= recent.rows[:-1]).all()
            and list(merged.words) == sorted(merged.words)
            and (self.form != STRING or ((values >= 0) & (values < words)).all())
        )

    def _has_value(self, rows: NDArray[Any]) -> bool:
        return len(InColumn(self.struct, (NO_TAGS, MOST), False).among(rows.astype(np.int32))) > 0

    def _fit_for(self, name: str, values: Values) -> "Column":
        """This column, in a form that also holds the values."""
        column = replace(self, has_lists=True) if values.has_lists > self.has_lists else self
        if values.form in (UNKNOWN, self.form) or (values.form, self.form) == (INTEGER, FLOAT):
            return column
        if self.form == UNKNOWN:
            return replace(column, form=values.form)
        if KINDS[values.form] != KINDS[self.form]:
            raise TypeError(
                f"The attribute {name!r} holds {KINDS[self.form]}s, so it cannot take "
                f"{KINDS[values.form]}s. Convert them, or use another name."
            )
        rows, keys = self._current_entries()
        return replace(column, form=FLOAT)._holding(rows, as_float_keys(keys, name))

    def _keys_of_words(self, values: Values) -> tuple[Keys, tuple[str, ...]]:
        """The keys of strings in this column, and its recent words with the new ones."""
        table, words = np.zeros(len(values.words), np.int64), list(self.recent.words)
        for place in sorted(set(values.keys[values.keys >= 0].tolist())):
            if (key := self.key_of_word(values.words[place])) is None:
                key = len(self.merged.words) + len(words)
                words.append(values.words[place])
            table[place] = key
        return translated(values.keys, table), tuple(words)

    def _with_entries(self, rows: NDArray[Any], keys: Keys, words: tuple[str, ...]) -> Self:
        if len(rows) == 0:
            return self
        old = self.recent
        stays = rows.take(rows.searchsorted(old.rows), mode="clip") != old.rows
        rows = np.concatenate([old.rows[stays], rows], dtype=np.int32)
        order = np.argsort(rows, kind="stable")
        recent = Entries(rows[order], np.concatenate([old.keys[stays], keys])[order], words)
        column = replace(self, recent=recent)
        if max(len(rows), len(words)) <= _LEAST_RECENT + 2 * math.isqrt(len(self.merged.keys)):
            return column
        return column._holding(*column._current_entries())

    def _current_entries(self) -> tuple[NDArray[np.int32], Keys]:
        merged, recent = self.merged, self.recent
        stays, has_value = ~np.isin(merged.rows, recent.rows), recent.keys != MISSING
        rows = np.concatenate([merged.rows[stays], recent.rows[has_value]])
        return rows, np.concatenate([merged.keys[stays], recent.keys[has_value]])

    def _holding(self, rows: NDArray[np.int32], keys: Keys) -> Self:
        """A column of just these entries, merged."""
        words: list[str] = []
        if self.form == STRING:
            known = self.merged.words + self.recent.words
            used = np.flatnonzero(np.bincount(keys[keys >= 0])).tolist()
            used.sort(key=known.__getitem__)
            table = np.zeros(len(known), np.int64)
            table[used] = np.arange(len(used))
            keys, words = translated(keys, table), [known[key] for key in used]
        order = np.argsort(keys, kind="stable")  # linear where all but the last few are in order
        merged = Entries(rows[order], keys[order], tuple(words))
        return replace(self, merged=merged, recent=Entries())

    def _keys_of(self, rows: NDArray[Any]) -> tuple[NDArray[Any], Keys]:
        """As in `Values`: where each row's keys start, and the keys."""
        starts, keys = self.merged.by_row
        if starts is None:
            firsts, stops = np.minimum(rows, len(keys)), np.minimum(rows + 1, len(keys))
        else:
            firsts, stops = starts.take(rows, mode="clip"), starts.take(rows + 1, mode="clip")
        # Recent entries are numbered after the merged ones, and one for MISSING after those.
        later = np.append(self.recent.keys, MISSING)
        left, right = (self.recent.rows.searchsorted(rows, side) for side in ("left", "right"))
        firsts = np.where(left < right, len(keys) + left, firsts)
        stops = np.where(left < right, len(keys) + right, stops)
        lacking = firsts == stops
        firsts[lacking], stops[lacking] = len(keys) + len(later) - 1, len(keys) + len(later)
        starts, entries = spans(firsts, stops)
        picked = later.take(entries - len(keys), mode="clip")
        picked[entries < len(keys)] = keys[entries[entries < len(keys)]]
        return starts, picked

    def _decoded(self, keys: Keys) -> list[Any]:
        items = keys.tolist()
        if self.form == STRING:
            merged, recent = self.merged.words, self.recent.words
            items = [
                None if key < 0 else merged[key] if key < len(merged) else recent[key - len(merged)]
                for key in items
            ]
        elif self.form in (FLOAT, BOOLEAN):
            items = (floats_of(keys) if self.form == FLOAT else keys != 0).tolist()
        return [item if real else None for item, real in zip(items, keys > NO_TAGS, strict=True)]
