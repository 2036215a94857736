"""Which rows have been given a label, so that what is known of the others need not be redone."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.memory import extended

_LONGEST = 1 << 16  # beyond it, readers start afresh


class Origin:
    """Journals with the same origin extend one another."""


class Journal(NamedTuple):
    origin: Origin
    rows: NDArray[np.int32]

    def noting(self, rows: NDArray[Any]) -> "Journal":
        if len(self.rows) + len(rows) > _LONGEST:
            return new_journal()
        return Journal(self.origin, extended(self.rows, rows))


def new_journal() -> Journal:
    return Journal(Origin(), np.empty(0, np.int32))
