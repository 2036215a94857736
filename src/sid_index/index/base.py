"""What every augmented index offers, whichever host's dialect it speaks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.checks import as_count, as_recall, check_finite
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.reading import codec_for
from sid_index.index.core import Core, Filter
from sid_index.index.explanation import Explanation
from sid_index.kernels.threads import using_threads
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors


class Index:
    def __init__(self, core: Core, blueprint: Blueprint) -> None:
        self._core, self._blueprint, self._codec = core, blueprint, codec_for(blueprint)

    @property
    def metric(self) -> str:
        return self._core.state.settings.metric

    @property
    def recall(self) -> float:
        """The recall that searches keep in every partition, unless a call asks for another."""
        return self._core.state.settings.recall

    @property
    def ids(self) -> NDArray[Any]:
        """The label of each live point."""
        state = self._core.settled()
        return state.labels[state.live_rows]

    @property
    def structural_id(self) -> Floats:
        """The intrinsic dimension of each live point, aligned with `ids`."""
        state = self._core.settled()
        return state.structural_id[state.live_rows]

    @property
    def partitions(self) -> NDArray[np.int64]:
        """The indexability partition of each live point, aligned with `ids`. 0 is the easiest."""
        state = self._core.settled()
        return state.partitions[state.live_rows]

    def live_vectors(self) -> Vectors:
        """The stored vectors, aligned with `ids`."""
        state = self._core.settled()
        return state.vectors if state.live is None else state.vectors.subset(state.live_rows)

    def calibrate(self, queries: Any) -> None:
        """Refit the stop ratios on a sample of real queries."""
        with using_threads(self._blueprint.threads):
            self._core.calibrate(checked_sample(self._codec, queries))

    def audit(self, queries: Any = None, k: int = 10, *, recall: float | None = None) -> Audit:
        """Measure recall against exact search. Without queries, stored points stand in."""
        sample = None if queries is None else checked_sample(self._codec, queries)
        with using_threads(self._blueprint.threads):
            return self._core.audit(sample, *_request(k, recall))

    def explain(self, queries: Any, k: int = 10, *, recall: float | None = None) -> Explanation:
        """Per query: its partition, its own ID, the work done, and why the search stopped."""
        with using_threads(self._blueprint.threads):
            return self._core.explain(checked_sample(self._codec, queries), *_request(k, recall))

    def _search(
        self, queries: Any, k: int, recall: float | None, admits: Filter | None = None
    ) -> Found:
        """Labels and costs for users' queries."""
        stored = self._codec.to_stored(queries, "the queries")
        return self._core.search(stored, *_request(k, recall), admits)


def checked_sample(codec: Any, queries: Any) -> Floats:
    sample: Floats = codec.to_stored(queries, "the queries")
    check_finite(sample, "the queries")
    if len(sample) == 0:
        raise ValueError(
            "The sample of queries is empty. Pass at least one; a few hundred is better."
        )
    return sample


def _request(k: Any, recall: Any) -> tuple[int, float | None]:
    return as_count(k, "k"), None if recall is None else as_recall(recall)
