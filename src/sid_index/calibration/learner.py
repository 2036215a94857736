"""All that an index learns from its queries, whatever its engine."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.levels import Levels, Traffic
from sid_index.calibration.live import LiveCheck
from sid_index.calibration.traffic import FEWEST_TO_JUDGE, Comparison, TrafficWatch, traffic_of
from sid_index.calibration.tuning import DEEPEST_CUT, MOST_QUERIES, tuned_levels
from sid_index.search.vectors import Floats

# As `tuning.Trial`, after whether the queries are trusted.
SampleTrial = Callable[[bool, int, tuple[float, float]], tuple[NDArray[Any], NDArray[np.bool_]]]

MOST_COMPARED = 2000
_DEEPEST_CAREFUL_CUT = -12


class Learner:
    """The live check, the watch on the traffic, and a sample of real queries, never saved."""

    def __init__(
        self,
        partitions: int,
        adapt: bool,
        levels: Levels | None = None,
        clock: Callable[[], float] = time.thread_time,
    ) -> None:
        self.check = LiveCheck(partitions, adapt, levels, clock)
        self.watch = TrafficWatch(self.check) if adapt else None
        self.sample: Floats | None = None

    @property
    def on_probation(self) -> bool:
        return self.watch is not None and self.check.levels.traffic is None

    def would_trust(self, compare: Comparison, queries: Floats | None) -> bool:
        """Whether a stream of such queries comes to be trusted. None stands for stored points."""
        if self.watch is not None and queries is None:
            return True
        traffic = None if self.watch is None or queries is None else judged(compare, queries)
        return self.check.levels.trusts if traffic is None else traffic.trusted

    def keep_sample(self, queries: Floats, seed: int) -> Floats:
        self.sample = queries[np.random.default_rng(seed).permutation(len(queries))[:MOST_QUERIES]]
        return self.sample

    def tuned(
        self,
        compare: Comparison,
        trial: SampleTrial,
        recall: float,
        partitions: NDArray[Any],
        most_k: int,
    ) -> Levels:
        """The levels that the sample needs, given the partition of each of its queries."""
        assert self.sample is not None
        traffic = judged(compare, self.sample)
        trusted = traffic is not None and traffic.trusted
        cut = 0 if traffic is None else DEEPEST_CUT if trusted else _DEEPEST_CAREFUL_CUT
        levels = tuned_levels(partial(trial, trusted), recall, partitions, most_k, cut)
        return replace(levels, traffic=traffic, sampled=traffic)

    def start_from(self, tuned: Levels | None) -> None:
        """Replace all that was learnt."""
        if tuned is not None:
            self._revise(lambda _: tuned)

    def carry_over(self, tuned: Levels | None) -> None:
        """To a new table, on which the sample needs these levels. Raises stay, and cuts go."""

        def carried(levels: Levels) -> Levels:
            learnt = levels.without_cuts()
            if tuned is not None:
                return tuned.at_least(learnt)
            # A new fit gives other signals, and may serve the traffic less well.
            return learnt if self.watch is None else replace(learnt, traffic=None)

        self._revise(carried)

    def _revise(self, change: Callable[[Levels], Levels]) -> None:
        self.check.revise(change)
        if self.watch is not None:
            self.watch.forget()


def judged(compare: Comparison, queries: Floats) -> Traffic | None:
    if len(queries) < FEWEST_TO_JUDGE:
        return None
    return traffic_of(*compare(queries[:: -(-len(queries) // MOST_COMPARED)].copy()), errors=0)
