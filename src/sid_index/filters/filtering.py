"""A user's filter, before it meets the rows of an index."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sid_index.attributes.where import Where, condition_of
from sid_index.filters.label_tests import BareLabels, Labelled
from sid_index.hosts.contents import Labels
from sid_index.search.conditions import Condition, InMask, Mask, all_of

OnLabels = Callable[[Labelled], Condition]


class Selection(NamedTuple):
    on_labels: OnLabels | None = None
    where: Where | None = None

    def admits(self, labels: Labels) -> Mask:
        """Which labels pass the filter on labels, if there is one."""
        if self.on_labels is None:
            return np.ones(len(labels), np.bool_)
        return self.on_labels(BareLabels(np.ascontiguousarray(labels))).mask(len(labels))

    def tests(self, state: Any, source: Labelled | None = None) -> list[Condition]:
        """What a live row must meet, with the costliest last. See `allowed_rows` for the state."""
        parts = [] if self.where is None else [condition_of(self.where, state.attributes)]
        if self.on_labels is not None:
            parts.append(self.on_labels(source or state))
        return parts

    def conditions(self, state: Any, source: Labelled | None = None) -> list[Condition]:
        """The same, and that the row is live."""
        parts = self.tests(state, source)
        if state.live is not None:
            parts.insert(len(parts) - parts[-1].is_costly, InMask(state.live))
        return parts


def selection_for(where: Where | None, only: Selection | None = None) -> Selection | None:
    """A filter on attributes, one on labels, or both at once."""
    if where is None:
        return only
    return Selection(None if only is None else only.on_labels, where)


def allowed_rows(state: Any, only: Selection) -> Mask:
    """Which rows are live and pass, for any state with `labels`, `live` and `attributes`."""
    source = BareLabels(np.ascontiguousarray(state.labels), state.live)
    return all_of(only.conditions(state, source)).mask(len(state.labels))
