"""A filter in a form that can be sent to the parts."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sid_index.attributes.where import Where, condition_of
from sid_index.core.state import State
from sid_index.filters.filtering import Selection
from sid_index.hosts.contents import Labels
from sid_index.search.conditions import InRows, all_of


class PartFilter(NamedTuple):
    where: Where | None
    labels: Labels | None  # those that pass, each once

    def selection(self, state: State) -> Selection:
        """A part may lack an attribute that only other parts' rows have."""
        tests = []
        if self.where is not None:
            tests.append(condition_of(self.where, state.attributes, strict=False))
        if self.labels is not None:
            tests.append(InRows(np.sort(state.find(self.labels.copy())[1]).astype(np.int32)))
        return Selection(lambda _: all_of(tests))


Filters = Mapping[int, PartFilter]  # one for each part
